"""The picture of a PDE solution."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pymc_mogp.dynamics.pde.points import between

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KernelReader = Callable[[np.ndarray], xr.Dataset]


def draw(
    quantities: Sequence[KernelReader], residual: KernelReader, points: np.ndarray, history: xr.Dataset, converged: bool
) -> Figure:
    """A panel for each quantity and each residual, at and between `points`, and one for the history."""
    import matplotlib.pyplot as plt

    while len(points) < 500:
        points = np.vstack([points, between(points)])
    points = np.unique(points, axis=0)
    panels = [(str(name), values) for read in quantities for name, values in read(points).items()]
    panels += [(f"residual of {name}", values) for name, values in residual(points).items()]
    height = len(panels) // 3 + 1
    with plt.rc_context({"text.parse_math": False}):
        figure, grid = plt.subplots(height, 3, figsize=(11, 3 * height), layout="constrained")
        axes = grid.ravel()
        for ax, (title, values) in zip(axes, panels, strict=False):
            draw_values(ax, points, values)
            ax.set_title(title)
        draw_history(axes[len(panels)], history)
        axes[len(panels)].set_title("converged" if converged else "NOT converged")
    for ax in axes[len(panels) + 1 :]:
        ax.remove()
    return figure


def draw_values(ax: Axes, points: np.ndarray, values: xr.DataArray) -> None:
    """A curve over one column, a map over two, and over more a scatter that projects on the first two."""
    if points.shape[1] == 1:
        ax.plot(points[:, 0], values)
    elif points.shape[1] == 2:
        ax.figure.colorbar(ax.tripcolor(points[:, 0], points[:, 1], values, shading="gouraud", rasterized=True))
    else:
        ax.figure.colorbar(ax.scatter(points[:, 0], points[:, 1], c=values, s=8))
    ax.set(**dict(zip(["xlabel", "ylabel"], values.coords, strict=False)))


def draw_history(ax: Axes, history: xr.Dataset) -> None:
    curves = {f"change of {name}": values for name, values in history.items()}
    for label, values in (curves | {"residual": history["residual"]}).items():
        ax.plot(history["step"], np.log10(values.where(values > 0)), label=label)
    for step in history["step"][1:][np.diff(history["run"]) > 0]:
        ax.axvline(step - 0.5, color="0.8", zorder=0)
    ax.set(xlabel="step", ylabel="log₁₀ of the relative size")
    ax.legend(fontsize="small")
