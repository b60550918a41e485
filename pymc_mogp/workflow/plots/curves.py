"""Predictions along one input: a panel for each output."""

import re
from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.data.columns import Axis
from pymc_mogp.data.labels import places
from pymc_mogp.data.transforms import by_output
from pymc_mogp.workflow.plots import canvas
from pymc_mogp.workflow.view import DRAWS, PosteriorView

_STEPS, _MOST_STEPS = 400, 10_000
_LONG = {"week": 7, "month": 365.25 / 12, "year": 365.25}  # days
_DENSE = 100  # distinct inputs, from which a line through them alone looks smooth


def _horizon(axis: Axis, last: float, horizon: Any) -> float:
    """Return the end of a forecast, given its length or, for dates, its last date."""
    plain = isinstance(horizon, Real) and not isinstance(horizon, np.timedelta64)
    wanted = "a number" if axis.kind == "number" else "a length such as '90D' or '2 years', or the last date"
    refusal = ValueError(f"Along {axis.name!r}, `horizon` must be {wanted}, not {horizon!r}.")
    if plain != (axis.kind == "number"):
        raise refusal
    length = isinstance(horizon, str) and re.fullmatch(r"\s*([\d.]+)\s*([A-Za-z]+)\s*", horizon)
    try:
        if plain:
            end = last + horizon
        elif length and (days := _LONG.get(length[2].removesuffix("s"))):
            end = last + float(length[1]) * days
        elif length or isinstance(horizon, timedelta | np.timedelta64 | pd.DateOffset):
            end = canvas.at_value(
                axis, axis.decode(np.array([last]))[0] + (pd.Timedelta(horizon) if length else horizon)
            )
        else:
            end = canvas.at_value(axis, horizon)
    except ValueError:
        raise refusal from None
    if not last < end < np.inf:
        raise ValueError(f"`horizon` must reach beyond the last input, but it is {horizon!r}.")
    return end


def _line(posterior: PosteriorView, column: int, end: float | None) -> np.ndarray:
    """Return inputs that include those of the data, where the bands pinch, and keep their spacing in holes and ahead.

    Among few data the line is finer, unless a season makes up shapes between them.
    """
    known = np.unique(posterior.observed[0][:, column])
    last = known[-1] if end is None else end
    if not 1 < len(known) <= _MOST_STEPS:
        return np.linspace(known[0], last, _STEPS if len(known) < 2 else _MOST_STEPS)
    span, gaps = last - known[0], np.diff(known)
    usual = np.quantile(gaps, 0.5, method="lower")
    step = max(gaps[abs(gaps / usual - 1) < 0.15].mean(), span / _MOST_STEPS)  # months differ in length
    if len(known) < _DENSE and not any(name.startswith("season") for name in posterior.components):
        step = span / _STEPS
    elif end is not None:
        end = known[-1] + step * max(np.rint((end - known[-1]) / step), 1)
    stops = np.append(known, [] if end is None else end)
    counts = np.maximum(np.rint(np.diff(stops) / step), 1).astype(int)
    pieces = (np.linspace(a, b, n, endpoint=False) for a, b, n in zip(stops, stops[1:], counts, strict=False))
    line = np.concatenate([*pieces, stops[-1:]])
    mixed = np.mean(counts[: len(known) - 1] > 1) > 0.1  # a shared nugget would make a spike at each of the data
    return posterior.apart(line) if mixed and column == 0 else line


def _adjusted(posterior: PosteriorView, point: np.ndarray, draws: int | None) -> np.ndarray:
    """Return the training values as they would be with the covariates of `point`."""
    table, (_, output, y) = posterior.table, posterior.observed
    if not (table and table.schema.covariates):
        return y
    distinct, place = np.unique(table.predictors, axis=0, return_inverse=True)
    effect = posterior.summarise(np.vstack([distinct, point]), False, -1, 0.9, draws, False)["mean"]
    return by_output(posterior.transforms, "inverse", output, table.rows[:, -1] + (effect[-1] - effect)[place, output])


class _Curves:
    """The panels and the line of inputs."""

    def __init__(
        self, posterior: PosteriorView, x: Any, horizon: Any, outputs: Any, along: Any, at: Mapping | None, ax: Any
    ) -> None:
        self.chosen = places(outputs, posterior.labels, "outputs")
        dated = [axis.name for axis in posterior.axes if axis.kind != "number"]
        along = dated[0] if along is None and horizon is not None and dated else along
        [self.column], point, self.within = canvas.section(posterior, along, 1, at)
        self.axis, seen = posterior.axes[self.column], posterior.observed[0][:, self.column]
        if x is not None and horizon is not None:
            raise ValueError("Give either `x` or `horizon`, not both.")
        if x is not None:
            line = np.unique(canvas.encoded(self.axis, x))
            self.within &= (line[0] <= seen) & (seen <= line[-1])
        else:
            line = _line(posterior, self.column, None if horizon is None else _horizon(self.axis, seen.max(), horizon))
        self.inputs, self.x = np.tile(point, (len(line), 1)), canvas.shown(self.axis, line)
        self.inputs[:, self.column] = line
        count, self.fresh = len(self.chosen), ax is None
        columns = 1 if count <= 4 else 2 if count <= 8 else 3 if count <= 15 else 4
        size = (8.0, 3.2 if count == 1 else 1.9) if columns == 1 else (4.4, 1.8)
        self.axes = canvas.panels(ax, count, columns, size, sharex=True)
        held = canvas.caption(posterior, [self.column], point)
        for k, (panel, j) in enumerate(zip(self.axes, self.chosen, strict=True)):
            panel.set_title(canvas.text(posterior.labels[j]) + (f"  ({held})" if held else ""), loc="left", fontsize=10)
            canvas.label_axis(panel.xaxis, self.axis, named=not self.fresh or k >= count - columns)
            panel.margins(x=0.01)

    def draw(self, summary: dict[str, np.ndarray], colour: str, line: str, band: str | None) -> None:
        for panel, j in zip(self.axes, self.chosen, strict=True):
            panel.plot(self.x, summary["median"][:, j], color=colour, linewidth=1.2, label=line, zorder=3)
            ends = summary["lower"][:, j], summary["upper"][:, j]
            panel.fill_between(self.x, *ends, color=colour, alpha=0.25, linewidth=0, label=band)

    def finish(self) -> np.ndarray:
        if self.fresh:
            entries = self.axes[0].get_legend_handles_labels()
            self.axes[0].figure.legend(*entries, loc="outside upper right", ncols=4, frameon=False)
        return self.axes


def plot_outputs(
    source: Any,
    idata: Any = None,
    *,
    x: Any = None,
    horizon: Any = None,
    outputs: Any = None,
    along: Any = None,
    at: Mapping | None = None,
    pred_noise: bool | None = None,
    prob: float = 0.9,
    draws: int | None = DRAWS,
    progressbar: bool = False,
    ax: Any = None,
) -> np.ndarray:
    """Draw a panel for each output, with its data, the median prediction and a band.

    Parameters
    ----------
    source : FitResult or model
        The result of `fit`, or a GP from a model block.
    idata : xarray.DataTree, optional
        The trace that goes with a GP.
    x : array_like, optional
        Where to predict, as numbers or dates. By default, across the training inputs.
    horizon : number, str, Timedelta or date, optional
        How far to go on beyond the last input: a number or, for dates, such as ``"90D"``, ``"2 years"`` or a date.
    outputs : label or list of labels, optional
        By default, all.
    along : label, optional
        The input column on the horizontal axis; by default the first that `at` leaves free.
    at : dict, optional
        Values of other inputs, by default their medians, and of covariates, by default their averages. Only data at
        those inputs are drawn, adjusted to those covariates.
    pred_noise : bool, optional
        Whether the band is for a new measurement. By default it is, if the GP has noise.
    prob : float
        The mass of the band.
    draws : int or None
        How many posterior draws to average over; None for all.
    progressbar : bool
    ax : array of matplotlib axes, optional
        At least one for each panel. By default, those of a new figure.

    Returns
    -------
    ndarray of matplotlib axes, one for each output

    Examples
    --------
    >>> axes = plot_outputs(result, x=np.arange(40), outputs="b")
    """
    posterior = canvas.read_source(source, idata)
    inputs, output, y = posterior.observed
    curves = _Curves(posterior, x, horizon, outputs, along, at, ax)
    noisy = not np.isnan(y).all() if pred_noise is None else pred_noise
    summary = posterior.summarise(curves.inputs, noisy, None, prob, draws, progressbar)
    y = _adjusted(posterior, curves.inputs[0], draws)
    label = "data" if posterior.predictors == posterior.axes else "data, adjusted"
    for panel, j in zip(curves.axes, curves.chosen, strict=True):
        if count := (own := curves.within & (output == j) & ~np.isnan(y)).sum():
            style = {"markersize": np.clip(40 / np.sqrt(count), 1, 5), "rasterized": count > canvas.MOST_MARKS}
            panel.plot(canvas.shown(curves.axis, inputs[own, curves.column]), y[own], "k.", label=label, **style)
    curves.draw(summary, "C0", "median", f"{100 * prob:g}% interval")
    return curves.finish()


def plot_components(
    source: Any,
    idata: Any = None,
    *,
    x: Any = None,
    horizon: Any = None,
    outputs: Any = None,
    along: Any = None,
    at: Mapping | None = None,
    prob: float = 0.9,
    draws: int | None = DRAWS,
    progressbar: bool = False,
    ax: Any = None,
) -> np.ndarray:
    """Draw a panel for each output, with each component's part of it and a band.

    The parts add up to the output less its level or mean, on the scale of any `transform`. The arguments and
    the result are as for `plot_outputs`.

    Examples
    --------
    >>> axes = plot_components(result)
    """
    posterior = canvas.read_source(source, idata)
    curves = _Curves(posterior, x, horizon, outputs, along, at, ax)
    for q, name in enumerate(posterior.components):
        curves.draw(posterior.summarise(curves.inputs, False, q, prob, draws, progressbar), f"C{q}", name, None)
    return curves.finish()
