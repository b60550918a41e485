"""What the plots share: their source, their panels, and the inputs at which they predict."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.data.columns import Axis
from pymc_mogp.data.covariates import Covariate
from pymc_mogp.data.labels import places
from pymc_mogp.models.gp import GaussianProcess
from pymc_mogp.workflow.view import PosteriorView

MOST_MARKS = 5000
"""Above this many, data points are drawn as an image within vector formats."""
_COORDINATES = (
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
    ("longitude", "latitude"),
    ("x", "y"),
    ("east", "north"),
    ("easting", "northing"),
)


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


def encoded(axis: Axis | Covariate, values: Any) -> np.ndarray:
    """Return the user's values along `axis` as numbers."""
    values = np.ravel(values) if np.ndim(values) == 2 and np.shape(values)[1] == 1 else values
    return axis.encode(pd.Series(values, name=axis.name))


def at_value(part: Axis | Covariate, value: Any) -> float:
    """Return one value as a number. A date may be ISO text, and without a time zone it is in that of the data."""
    if isinstance(part, Axis) and part.origin is not None and isinstance(value, str | date | np.datetime64):
        value = pd.to_datetime(value, format="ISO8601") if isinstance(value, str) else pd.Timestamp(value)
        value = value if value.tz else value.tz_localize(part.origin.tz)
    return encoded(part, [value])[0]


def coordinates(axes: Sequence[Axis]) -> list[int]:
    """Return the two inputs that are places on a map, by their names or as the only numbers, or else none."""
    numeric = [k for k, axis in enumerate(axes) if axis.kind == "number"]
    stems = {re.split(r"[\W_]", str(axes[k].name).lower())[0]: k for k in numeric}
    named = ([stems[name] for name in pair] for pair in _COORDINATES if set(pair) <= set(stems))
    return next(named, numeric if len(numeric) == 2 < len(axes) else [])


def section(posterior: PosteriorView, along: Any, count: int, at: Mapping | None) -> tuple[list[int], np.ndarray, Any]:
    """Return the `count` inputs that vary, a row of predictors that fixes the rest, and which data lie in that section.

    An input that `at` leaves out is fixed at its median among the training values, and a covariate at its average.
    """
    parts, inputs, d = posterior.predictors, posterior.observed[0], len(posterior.axes)
    names = [part.name for part in parts]
    fixed = places(list(at), names, "at") if at else []
    usual = dict.fromkeys([*(coordinates(posterior.axes) if count == 2 < d else []), *range(d)])
    free = [k for k in usual if k not in fixed][:count] if along is None else places(along, names[:d], "along")
    if len(set(free) - set(fixed)) != count or len(free) != count:
        raise ValueError(f"This plot runs along {count} input column(s) that `at` does not fix, among {names[:d]}.")
    point = np.quantile(inputs, 0.5, axis=0, method="nearest")
    if posterior.table:
        means = zip(posterior.table.schema.covariates, posterior.table.predictors[:, d:].mean(axis=0), strict=True)
        point = np.append(point, [np.nan if covariate.categories else mean for covariate, mean in means])
    for k, value in zip(fixed, (at or {}).values(), strict=True):
        point[k] = at_value(parts[k], value)
    return free, point, np.delete(inputs == point[:d], free, axis=1).all(axis=1)


def caption(posterior: PosteriorView, free: list[int], point: np.ndarray) -> str:
    """Say where the columns that do not vary are fixed."""

    def value(part: Axis | Covariate, x: float) -> str:
        if np.isnan(x) or (isinstance(part, Covariate) and x == len(part.categories) > 0):
            return "average" if np.isnan(x) else "unseen"
        decoded = part.decode(np.array([x]))[0]
        return format(decoded, ".3g") if isinstance(decoded, float) else text(decoded)

    held = [(part, point[k]) for k, part in enumerate(posterior.predictors) if k not in free]
    return ", ".join(f"{text(part.name)} = {value(part, x)}" for part, x in held[:4]) + ", …" * (len(held) > 4)
