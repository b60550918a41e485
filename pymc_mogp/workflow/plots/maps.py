"""Predictions over two inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_mogp.data.labels import places
from pymc_mogp.workflow.plots import canvas


def plot_maps(
    source: Any,
    idata: Any = None,
    *,
    outputs: Any = None,
    along: Any = None,
    at: Mapping | None = None,
    component: int | None = None,
    pred_noise: bool = False,
    resolution: int = 60,
    draws: int | None = 50,
    progressbar: bool = False,
    ax: Any = None,
) -> np.ndarray:
    """Draw maps of each output's mean and standard deviation, with the places of its data.

    Parameters
    ----------
    along : list of two labels, optional
        The input columns on the horizontal and the vertical axis; by default the coordinates, or else
        the first two that `at` leaves free.
    component : int, optional
        Only this term, without the mean.
    pred_noise : bool
        Count the noise of a new measurement in the standard deviation.
    resolution : int
        Cells along each side.
    source, idata, outputs, at, draws, progressbar, ax
        As for `plot_outputs`.

    Returns
    -------
    ndarray of matplotlib axes, (outputs, 2)

    Examples
    --------
    >>> field = fit(frame, inputs=["t", "a"], kernel="matern32", method="map", progressbar=False)
    >>> axes = plot_maps(field, resolution=20)
    """
    posterior = canvas.read_source(source, idata)
    chosen = places(outputs, posterior.labels, "outputs")
    inputs, output, y = posterior.observed
    free, point, within = canvas.section(posterior, along, 2, at)
    if resolution < 2:
        raise ValueError(f"`resolution` must be at least 2, not {resolution}.")
    lines = [np.linspace(inputs[:, k].min(), inputs[:, k].max(), resolution) for k in free]
    grid = np.tile(point, (resolution**2, 1))
    grid[:, free] = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    summary = posterior.summarise(grid, pred_noise, component, 0.9, draws, progressbar)

    columns = 2 if len(chosen) <= 4 else 4 if len(chosen) <= 8 else 6
    size = (4.2, 3.2) if columns == 2 else (3.0, 2.3)
    axes = canvas.panels(ax, 2 * len(chosen), columns, size, sharex=True, sharey=True)
    sides, held = [posterior.axes[k] for k in free], canvas.caption(posterior, free, point)
    spans = np.ptp(lines, axis=1)
    to_scale = all(side.kind == "number" for side in sides) and spans.max() < 3 * spans.min()
    for k, panel in enumerate(axes):
        j = chosen[k // 2]
        name, colours = [("mean", "viridis"), ("sd", "magma")][k % 2]
        values = summary[name][:, j].reshape(resolution, resolution)
        mesh = panel.pcolormesh(*map(canvas.shown, sides, lines, strict=True), values, cmap=colours, rasterized=True)
        panel.figure.colorbar(mesh, cax=panel.inset_axes([1.03, 0.0, 0.045, 1.0]))
        own = within & (output == j) & (~np.isnan(y) | np.isnan(y).all())
        if 0 < own.sum() <= canvas.MOST_MARKS:
            spots = map(canvas.shown, sides, inputs[own][:, free].T, strict=True)
            panel.scatter(*spots, s=min(12, 1200 / own.sum()), c="white", edgecolors="black", linewidths=0.3)
        panel.set_title(f"{canvas.text(posterior.labels[j])}: {name}" + (f"  ({held})" if held else ""), fontsize=10)
        canvas.label_axis(panel.xaxis, sides[0], named=ax is not None or k >= len(axes) - columns)
        canvas.label_axis(panel.yaxis, sides[1], named=ax is not None or k % columns == 0)
        if to_scale:
            panel.set_aspect("equal")
    return axes.reshape(-1, 2)
