"""Checked measurements, and the box that they lie in.

Axes in this package: ``T`` snapshots, ``n`` points, ``p`` fields, ``d`` columns, ``M`` basis functions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_mogp.data.arrays import as_numbers, refuse
from pymc_mogp.dynamics.pde.points import read_points

FEWEST_POINTS = 5  # in a snapshot, for each column
MOST_POINTS = 100_000
OVERHANG = 0.02  # of the box's width: how far outside it a point may lie


@dataclass(frozen=True)
class Run:
    """Rising times from 0, ``(T,)``; points, ``(n, d)``; and values or NaN, ``(T, p, n)``."""

    t: np.ndarray
    X: np.ndarray
    Y: np.ndarray


@dataclass(frozen=True)
class Domain:
    """A box, with one entry of each attribute for each column."""

    low: np.ndarray
    high: np.ndarray
    periodic: np.ndarray
    columns: Sequence[str]

    @property
    def width(self) -> np.ndarray:
        return self.high - self.low

    def measured(self, X: ArrayLike) -> np.ndarray:
        """`X` as the points of one run."""
        if len(points := self.read(X, "`X`")) > MOST_POINTS:
            raise ValueError(f"`X` has {len(points):,} points, but the limit is {MOST_POINTS:,}. Thin or average them.")
        return points

    def read(self, X: ArrayLike, label: str) -> np.ndarray:
        """`X` as points of the box, ``(n, d)``. A periodic column may hold any value."""
        points = read_points(X, label, self.columns)
        outside = (np.maximum(self.low - points, points - self.high) > OVERHANG * self.width) & ~self.periodic
        if outside.any():
            row, c = np.argwhere(outside)[0]
            raise ValueError(
                f"Row {row} of {label} has {self.columns[c]} = {points[row, c]:g}, but the domain runs from "
                f"{self.low[c]:g} to {self.high[c]:g}."
            )
        return points


def read_domain(domain: Any, periodic: Any, points: np.ndarray, columns: Sequence[str]) -> Domain:
    """The box that `domain` gives, or else the one around `points`."""
    d = len(columns)
    if np.shape(periodic) not in [(), (d,)] or np.asarray(periodic).dtype != bool:
        raise ValueError(f"`periodic` must be True or False, or one of those for each of {d} columns; got {periodic}.")
    if (flat := np.flatnonzero(np.ptp(points, axis=0) == 0)).size:
        raise ValueError(f"The points must span a domain, but column {columns[flat[0]]} holds a single value.")
    if domain is None and np.any(periodic):
        raise ValueError("A periodic column needs `domain`, since the points do not show the period.")
    limits = np.c_[points.min(axis=0), points.max(axis=0)] if domain is None else as_numbers(domain, "domain")
    limits = np.atleast_2d(limits)
    if limits.shape != (d, 2) or not (np.isfinite(limits).all() and (limits[:, 0] < limits[:, 1]).all()):
        raise ValueError(f"`domain` needs a finite (low, high), low < high, for each of {d} columns; got {domain}.")
    box = Domain(limits[:, 0], limits[:, 1], np.broadcast_to(periodic, d), columns)
    if (short := np.flatnonzero(np.ptp(points, axis=0) < 0.75 * box.width)).size:
        c = short[0]
        raise ValueError(
            f"`domain` runs from {box.low[c]:g} to {box.high[c]:g} in {columns[c]}, but the points cover only "
            f"{points[:, c].min():g} to {points[:, c].max():g}."
        )
    return box


def read_times(t: ArrayLike, label: str) -> np.ndarray:
    """`t` as finite floats, ``(T,)``. Durations become seconds."""
    times = np.atleast_1d(t)
    times = times / np.timedelta64(1, "s") if times.dtype.kind == "m" else as_numbers(times, label)
    if times.ndim != 1 or not times.size:
        raise ValueError(f"`{label}` must be a vector of times, but has shape {times.shape}.")
    refuse(~np.isfinite(times), times, f"`{label}` must be finite")
    return times


def read_values(Y: ArrayLike, label: str, axes: dict[str, int]) -> np.ndarray:
    """`Y`, which has the `axes` and perhaps one for the fields, with the fields before the points."""
    values, shape = as_numbers(Y, label), tuple(axes.values())
    if values.shape[: len(shape)] != shape or values.ndim > len(shape) + 1 or not values.size:
        raise ValueError(
            f"`{label}` has shape {values.shape}, but needs ({', '.join(axes)}) = {shape}, and a last axis if "
            "there are several fields."
        )
    refuse(np.isinf(values), values, f"`{label}` must be finite, or NaN where it is missing")
    return values.reshape(*shape, -1).swapaxes(-1, -2)


def read_runs(simulations: Iterable[Any], domain: Any, periodic: Any) -> tuple[list[Run], Domain]:
    """The runs and their box."""
    triples = list(simulations)
    if not triples or any(not isinstance(triple, tuple | list) or len(triple) != 3 for triple in triples):
        raise TypeError("`simulations` must be a list of (t, X, Y) triples, also if there is only one.")
    first = triples[0][1]
    d = read_points(first, "`X` of run 0").shape[1]
    if d > 3:
        raise ValueError(f"`X` must have shape (points, columns) with at most 3 columns, but has {d}.")
    columns = [str(c) for c in getattr(first, "columns", "xyz"[:d])]
    points = np.vstack([read_points(X, f"`X` of run {k}", columns) for k, (_, X, _) in enumerate(triples)])
    box = read_domain(domain, periodic, points, columns)
    runs = []
    for k, (t, X, Y) in enumerate(triples):
        try:
            runs.append(read_run(t, X, Y, box))
        except (ValueError, TypeError) as error:
            raise type(error)(f"In run {k}: {error}") from None
        if runs[k].Y.shape[1] != runs[0].Y.shape[1]:
            raise ValueError(f"Run {k} has {runs[k].Y.shape[1]} fields, but run 0 has {runs[0].Y.shape[1]}.")
    return runs, box


def read_run(t: Any, X: ArrayLike, Y: ArrayLike, domain: Domain) -> Run:
    """One run in the order of time, with repeats averaged and nearly empty snapshots left out."""
    t = np.atleast_1d(t)
    t, points = read_times(t - t[0] if t.dtype.kind == "M" else t, "t"), domain.measured(X)
    values = read_values(Y, "Y", {"times": len(t), "points": len(points)})
    times, which = np.unique(t, return_inverse=True)
    total, count = np.zeros((2, len(times), *values.shape[1:]))
    np.add.at(total, which, np.nan_to_num(values))
    np.add.at(count, which, ~np.isnan(values))
    seen = np.count_nonzero(count, axis=-1)
    needed = np.maximum(seen.max(axis=0) // 4, FEWEST_POINTS * points.shape[1])
    if (kept := (seen >= needed).all(axis=1)).sum() < 2:
        raise ValueError(
            f"at least 2 distinct times must each have {needed.max()} or more values of every field, but "
            f"{kept.sum()} of {len(times)} do."
        )
    return Run(times[kept] - times[kept][0], points, (total / np.where(count > 0, count, np.nan))[kept])
