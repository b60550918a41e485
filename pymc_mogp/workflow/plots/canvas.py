"""What the plots share: their source, their panels, and the inputs at which they predict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.data.columns import Axis
from pymc_mogp.data.labels import places
from pymc_mogp.models.gp import GaussianProcess
from pymc_mogp.workflow.view import PosteriorView

MOST_MARKS = 5000
"""Above this many, data points are drawn as an image within vector formats."""


def read_source(source: Any, idata: Any) -> PosteriorView:
    """Return the posterior of a `FitResult`, or of a model with its trace."""
    if isinstance(source, GaussianProcess):
        if idata is None:
            raise TypeError("To plot a GP, pass its trace too, as in `plot_outputs(gp, idata)`.")
        return PosteriorView.of(source, idata)
    if not isinstance(getattr(source, "posterior", None), PosteriorView):
        raise TypeError(f"Expected the result of `fit`, or a GP and its trace, not a {type(source).__name__}.")
    if idata is not None:
        raise TypeError("The result of `fit` holds its own trace: pass the other arguments by keyword.")
    return source.posterior


def text(label: Any) -> str:
    """Return a label that matplotlib shows as it is, rather than as mathematics."""
    return str(label).replace("$", r"\$")


def panels(ax: Any, count: int, columns: int, size: tuple[float, float], **shared: Any) -> np.ndarray:
    """Return `count` axes, in a row-major list: those given, or those of a new figure."""
    if ax is not None:
        if len(given := np.ravel(ax)) < count:
            raise ValueError(f"This plot has {count} panel(s), but `ax` holds {len(given)}.")
        return given[:count]
    from matplotlib import pyplot as plt  # which takes a while, and picks a back end

    rows = -(-count // columns)
    figsize = size[0] * columns, size[1] * rows + 0.5
    axes = plt.subplots(rows, columns, figsize=figsize, squeeze=False, layout="constrained", **shared)[1].ravel()
    for k in range(count, len(axes)):
        axes[k].remove()
        axes[k - columns].tick_params(labelbottom=True)
    return axes[:count]


def label_axis(drawn: Any, axis: Axis, named: bool = True) -> None:
    """Set up the matplotlib axis `drawn` for an input column, with dates that do not collide."""
    if axis.origin is not None:
        from matplotlib import dates

        locator = dates.AutoDateLocator(axis.origin.tz, minticks=3, maxticks=8)
        drawn.set_major_locator(locator)
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator, axis.origin.tz))
    if named:
        drawn.set_label_text(text(axis.name) + (" (days)" if axis.kind == "duration" else ""))


def shown(axis: Axis, x: np.ndarray) -> Any:
    """Return numbers along `axis` as matplotlib should get them."""
    return x if axis.origin is None else axis.decode(x).tz_convert(None) if axis.origin.tz else axis.decode(x)


def encoded(axis: Axis, values: Any) -> np.ndarray:
    """Return the user's values along `axis` as numbers."""
    values = np.ravel(values) if np.ndim(values) == 2 and np.shape(values)[1] == 1 else values
    return axis.encode(pd.Series(values, name=axis.name))


def section(posterior: PosteriorView, along: Any, count: int, at: Mapping | None) -> tuple[list[int], np.ndarray, Any]:
    """Return the `count` columns that vary, a point that fixes the rest, and which data lie in that section.

    A column that `at` leaves out is fixed at its median among the training inputs.
    """
    names, inputs = [axis.name for axis in posterior.axes], posterior.observed[0]
    fixed = places(list(at), names, "at") if at else []
    free = [k for k in range(len(names)) if k not in fixed][:count] if along is None else places(along, names, "along")
    if len(set(free) - set(fixed)) != count or len(free) != count:
        raise ValueError(f"This plot runs along {count} input column(s) that `at` does not fix, among {names}.")
    point = np.quantile(inputs, 0.5, axis=0, method="nearest")
    for k, value in zip(fixed, (at or {}).values(), strict=True):
        point[k] = encoded(posterior.axes[k], [value])[0]
    return free, point, np.delete(inputs == point, free, axis=1).all(axis=1)


def caption(posterior: PosteriorView, free: list[int], point: np.ndarray) -> str:
    """Say where the columns that do not vary are fixed."""
    held = [(axis, axis.decode(point[k : k + 1])[0]) for k, axis in enumerate(posterior.axes) if k not in free]
    return ", ".join(f"{text(a.name)} = {format(x, '.3g') if a.kind == 'number' else x}" for a, x in held)
