"""The trend and the covariates' effects: differences of some components between two rows."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_mogp.data.columns import Axis
from pymc_mogp.data.covariates import Covariate
from pymc_mogp.data.labels import label_array
from pymc_mogp.data.table import Table
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.models.marginal import MarginalConditional
from pymc_mogp.models.mixture import levels, summarise
from pymc_mogp.workflow.seasons import CALENDAR
from pymc_mogp.workflow.spec import ROUGH, FitSpec
from pymc_mogp.workflow.view import PosteriorView


class _Change(NamedTuple):
    """An effect is the change from moving `column` from `start` to `end`, divided by `per`."""

    name: str
    column: int
    start: float
    end: float
    per: float


def _of_trend(axis: Axis, column: int, x: np.ndarray) -> _Change:
    """The mean slope from the first input to the last."""
    unit, length = {"number": (axis.name, 1.0), "duration": ("day", 1.0)}.get(axis.kind, ("year", CALENDAR["year"]))
    span = np.ptp(x) or 1.0
    return _Change(f"trend per {unit}", column, x.min(), x.min() + span, span / length)


def _of_covariate(covariate: Covariate, column: int, centre: float, unit: float) -> list[_Change]:
    if not covariate.categories:
        return [_Change(str(covariate.name), column, centre, centre + unit, unit)]
    return [_Change(f"{covariate.name}={label}", column, np.nan, k, 1) for k, label in enumerate(covariate.categories)]


def _slow(posterior: PosteriorView, spec: FitSpec, table: Table) -> list[int]:
    """Return the smooth scales of a series that are over half its record long, and so pass for a trend."""
    lengths = posterior.idata["posterior"]["ls"].median(["chain", "draw"]).to_numpy()
    long = (lengths > np.ptp(table.inputs, axis=0) / 2).all(axis=1) & (len(spec.schema.axes) == 1)
    return [q for q, kernel in enumerate(spec.kernels) if kernel != ROUGH and long[q]]


def effects(posterior: PosteriorView, spec: FitSpec, table: Table, prob: float, draws: int | None) -> xr.Dataset:
    """Return the summaries of every effect on every output."""
    levels(prob)
    schema = spec.schema
    changes: dict[tuple[int, ...], list[_Change]] = {}
    if spec.trend:
        along = [_of_trend(schema.axes[k], k, table.inputs[:, k]) for k in spec.trend.columns]
        changes[*_slow(posterior, spec, table), len(spec.components)] = along
    if spec.effects:
        each = zip(schema.covariates, spec.effects.columns, spec.effects.centre, spec.effects.unit, strict=True)
        changes[(posterior.gp.num_components - 1,)] = [change for parts in each for change in _of_covariate(*parts)]
    if not changes:
        raise ValueError("This fit has neither a trend nor covariates. Pass `trend=True` or `covariates=` to `fit`.")
    moments = [_moments(posterior, table, components, own, draws) for components, own in changes.items()]
    means, variances = np.concatenate(moments, axis=-1)
    found = summarise(means, variances, prob, median=True)
    coords = {
        "effect": [change.name for own in changes.values() for change in own],
        "output": label_array(schema.labels),
        "transform": ("output", [name or "none" for name in schema.transforms]),
    }
    variables = {name: (("effect", "output"), x.reshape(-1, len(schema.labels))) for name, x in found.items()}
    return xr.Dataset(variables, coords, {"prob": prob})


def _moments(
    posterior: PosteriorView, table: Table, components: tuple[int, ...], changes: list[_Change], draws: int | None
) -> np.ndarray:
    """Return the means and the variances, ``(2, draws, changes × outputs)``."""
    rows = np.tile(table.predictors[0], (len(changes), 2, 1))
    for pair, change in zip(rows, changes, strict=True):
        pair[:, change.column] = change.start, change.end
    steps = np.kron(np.diag([1 / change.per for change in changes]), [-1.0, 1.0])
    contrasts = np.kron(steps, np.eye(len(posterior.labels)))
    _, X, thinned = posterior.ask(rows.reshape(2 * len(changes), -1), False, None, draws)
    assert isinstance(posterior.gp, MultiOutputGP)
    conditional = MarginalConditional(posterior.gp._observed, False, components)
    each = (conditional.moments(thinned[k], X, "covariance") for k in range(len(thinned)))
    found = [(contrasts @ mean, np.maximum(np.sum(contrasts @ C * contrasts, axis=1), 0)) for mean, C in each]
    return np.swapaxes(found, 0, 1)
