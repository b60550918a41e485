"""Collocation points: making them, checking them, and finding new ones between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from pymc_mogp.data.arrays import as_numbers
from pymc_mogp.data.labels import as_pandas, find, names_of


class Box:
    """A rectangular domain, as a source of points for `solve_pde`.

    Parameters
    ----------
    *limits : (low, high)
        One pair for each input column.

    Examples
    --------
    >>> Box((0, 1), (0, 2)).grid(3).shape
    (9, 2)
    """

    def __init__(self, *limits: Sequence[float]) -> None:
        if not limits or any(np.shape(pair) != (2,) or not -np.inf < pair[0] < pair[1] < np.inf for pair in limits):
            raise ValueError(
                "Box takes one finite (low, high) pair a column, with low < high, as in "
                f"Box((0, 1), (0, 2)); got {limits}."
            )
        self.low, self.high = np.array(limits, dtype=float).T

    def grid(self, n: int | Sequence[int]) -> np.ndarray:
        """An even grid, ``(points, d)``, with `n` points along each column, the ends included."""
        counts = np.array(n)
        if counts.shape not in ((), self.low.shape) or counts.dtype.kind != "i" or (counts < 2).any():
            raise ValueError(f"`n` must be a whole number of at least 2, or one for each column; got {n!r}.")
        axes = map(np.linspace, self.low, self.high, np.broadcast_to(counts, self.low.shape), strict=True)
        return np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])

    def boundary(self, n: int | Sequence[int]) -> np.ndarray:
        """The points of ``grid(n)`` that lie on a face."""
        grid = self.grid(n)
        return grid[((grid == self.low) | (grid == self.high)).any(axis=1)]

    def random(self, n: int, random_seed: Any = None) -> np.ndarray:
        """`n` random points, ``(n, d)``, from a scrambled Halton sequence, which leaves no large gaps."""
        return scipy.stats.qmc.scale(
            scipy.stats.qmc.Halton(len(self.low), rng=random_seed).random(n), self.low, self.high
        )


def read_points(X: ArrayLike, label: str, columns: Sequence[str] | None = None) -> np.ndarray:
    """`X` as finite floats, ``(n, d)``. With `columns`, it must have those, and one point may be a vector."""
    table, name = as_pandas(X), label.strip("`")
    if columns and min(order := find(columns, names_of(table, 1) or ())) >= 0:
        table = table.iloc[:, order]
    points = as_numbers(table, name)
    shape = points.shape
    if points.ndim < 2:
        points = points.reshape((1, -1) if columns and len(columns) > 1 else (-1, 1))
    if points.ndim != 2 or not points.size or (columns and points.shape[1] != len(columns)):
        width = len(columns) if columns else "columns"
        raise ValueError(f"{label} must have shape (points, {width}) and at least one point, not {shape}.")
    if (bad := np.flatnonzero(~np.isfinite(points).all(axis=1))).size:
        raise ValueError(f"{label} must be finite, but row {bad[0]} is {points[bad[0]]}.")
    return points


def between(points: np.ndarray) -> np.ndarray:
    """Midpoints of neighbouring `points`, in a fixed random order. They follow any domain and density."""
    points = np.unique(points, axis=0)
    spacing = np.ptp(points, axis=0) / [len(np.unique(column)) for column in points.T]
    scaled = (points - points.min(axis=0)) / spacing
    tree = KDTree(scaled)
    distance, near = tree.query(scaled, np.arange(2, min(len(points), 8 * points.shape[1]) + 1))
    middle = (scaled[:, None] + scaled[near]) / 2
    # Two points are neighbours if no third is nearer to their midpoint.
    neighbours = (tree.query(middle)[0] > 0.499 * distance) & (distance > 1e-6)
    _, distinct = np.unique(middle[neighbours].round(6), axis=0, return_index=True)
    return np.random.default_rng(0).permutation(((points[:, None] + points[near]) / 2)[neighbours][distinct])
