"""Predictions along one input: a panel for each output."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_mogp.data.labels import places
from pymc_mogp.workflow.plots import canvas
from pymc_mogp.workflow.view import DRAWS, PosteriorView

_STEPS = 400


class _Curves:
    """The panels and the line of inputs."""

    def __init__(self, posterior: PosteriorView, x: Any, outputs: Any, along: Any, at: Mapping | None, ax: Any) -> None:
        self.chosen = places(outputs, posterior.labels, "outputs")
        [self.column], point, self.within = canvas.section(posterior, along, 1, at)
        self.axis, seen = posterior.axes[self.column], posterior.observed[0][:, self.column]
        if x is not None:
            line = np.unique(canvas.encoded(self.axis, x))
            self.within &= (line[0] <= seen) & (seen <= line[-1])
        else:  # the bands pinch at the data, so the line goes through them if they are few
            distinct, line = np.unique(seen), np.linspace(seen.min(), seen.max(), _STEPS)
            line = np.union1d(line, distinct) if len(distinct) <= _STEPS else line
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
    outputs : label or list of labels, optional
        By default, all.
    along : label, optional
        The input column on the horizontal axis; by default the first that `at` leaves free.
    at : dict, optional
        Values of other input columns; by default their medians. Only data at those values are drawn.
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
    curves = _Curves(posterior, x, outputs, along, at, ax)
    noisy = not np.isnan(y).all() if pred_noise is None else pred_noise
    summary = posterior.summarise(curves.inputs, noisy, None, prob, draws, progressbar)
    for panel, j in zip(curves.axes, curves.chosen, strict=True):
        if count := (own := curves.within & (output == j) & ~np.isnan(y)).sum():
            style = {"markersize": np.clip(40 / np.sqrt(count), 1, 5), "rasterized": count > canvas.MOST_MARKS}
            panel.plot(canvas.shown(curves.axis, inputs[own, curves.column]), y[own], "k.", label="data", **style)
    curves.draw(summary, "C0", "median", f"{100 * prob:g}% interval")
    return curves.finish()


def plot_components(
    source: Any,
    idata: Any = None,
    *,
    x: Any = None,
    outputs: Any = None,
    along: Any = None,
    at: Mapping | None = None,
    prob: float = 0.9,
    draws: int | None = DRAWS,
    progressbar: bool = False,
    ax: Any = None,
) -> np.ndarray:
    """Draw a panel for each output, with each component's part of it and a band.

    The parts add up to the output less its level or mean, on the log scale after ``transform="log"``. The arguments and
    the result are as for `plot_outputs`.

    Examples
    --------
    >>> axes = plot_components(result)
    """
    posterior = canvas.read_source(source, idata)
    curves = _Curves(posterior, x, outputs, along, at, ax)
    for q, name in enumerate(posterior.components):
        curves.draw(posterior.summarise(curves.inputs, False, q, prob, draws, progressbar), f"C{q}", name, None)
    return curves.finish()
