"""The default model: which terms a table gets besides its scales, and the numbers of their priors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pymc_mogp.data.columns import DAY, Axis, warn
from pymc_mogp.data.table import Table
from pymc_mogp.models.priors import Pooling
from pymc_mogp.solvers.choice import AUTO
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow import budget, seasons
from pymc_mogp.workflow.approximate import needs_approximation
from pymc_mogp.workflow.seasons import CALENDAR, Wave
from pymc_mogp.workflow.spec import MIDDLE, ROUGH, BendSpec, ComponentSpec, FitSpec, LinearSpec

_TREND = Pooling(size=1.0, tilt=0.4, follows=0.25, rigid=True, squarings=2, common=(2.0, 2.0))
_SEASON = Pooling(size=1.0, tilt=0.4, follows=0.5, common=(0.0, 1.5))
_EFFECTS = Pooling(size=0.5, tilt=0.4, follows=0.0, common=(0.0, 1.5))
_NOISE = Pooling(size=1.0, tilt=0.4, follows=0.5, shift=0.05, common=(-1.0, 1.5))
_BEND = 0.05, 0.2  # of the span: the trend's shortest length scale, and the median of what it has beyond that
_KEPT = 30  # periods, for which a season is expected to keep its shape
_WAVES = 24, 16, 12, 8, 6, 4, 2, 0  # the most harmonics of all seasons together, as far as the budget allows


def spacing_and_span(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the typical distance to the nearest other input, and the range, along each column."""
    span = np.ptp(inputs, axis=0)
    span[span == 0] = 1.0
    scaled = (inputs - inputs.min(axis=0)) / span
    gaps = [np.median(np.diff(values)) if len(values := np.unique(x)) > 1 else 1.0 for x in scaled.T]
    if inputs.shape[1] == 1 or len(distinct := np.unique(scaled, axis=0)) == 1:
        return np.array(gaps) * span, span
    nearest = KDTree(distinct).query(distinct[:: 1 + len(distinct) // 2000], k=2)[0][:, 1]
    return np.maximum(gaps, np.median(nearest)) * span, span


def default_spec(table: Table, kernels: Sequence[str] | None, trend: Any, period: Any, solver: Request) -> FitSpec:
    """Return the model for those arguments of `fit`. If `kernels` is None, it has no scales yet."""
    if not (trend is None or isinstance(trend, bool | np.bool_) or _is_auto(trend)):
        raise ValueError(f"`trend` must be 'auto', True or False, not {trend!r}.")
    axes, auto = table.schema.axes, kernels is None
    exact = solver.exact and not table.outside
    whole, table = table, table if len(axes) == 1 and exact else table.sample  # a sample would hide the spacing
    spacing, span = spacing_and_span(table.inputs)
    longest = 2 * np.sqrt(len(axes)) * span
    spec = FitSpec(table.schema, tuple(spacing.tolist()), tuple(longest.tolist()), solver=solver)
    spec = spec.with_kernels(kernels or (MIDDLE,))
    timed = [k for k, axis in enumerate(axes) if axis.kind != "number" or len(axes) == 1]
    if table.schema.covariates:
        spec = replace(spec, effects=_effects(table))
    if (auto and len(timed) == 1) if _is_auto(trend) else trend:
        spec = replace(spec, trend=_linear(table.inputs, timed if len(timed) == 1 else range(len(axes)), _TREND))
    if auto and len(table.schema.labels) > 1:
        spec = replace(spec, noise=_NOISE)
    if _is_auto(period):
        spec = _with_calendar(table, spec) if auto and exact and budget.may_couple(spec) else spec
    elif period is not None and period is not False:
        if len(timed) != 1:
            raise ValueError("`period` needs one input column, or exactly one that holds dates.")
        gaps = np.diff(np.unique(table.inputs[:, timed[0]]))
        listed = period if isinstance(period, list | tuple) else [period]
        periods = [_period(value, axes[timed[0]], gaps) for value in listed]
        spec = _with_seasons(table, replace(spec, seasonal_axis=timed[0]), periods, required=True)
    if not exact or (solver == AUTO and needs_approximation(whole, spec)):
        return spec.with_kernels(kernels or ())
    if spec.trend and len(axes) == 1:
        bend = BendSpec(MIDDLE, float(_BEND[0] * span[0]), math.log(_BEND[1] * span[0]), 1.0)
        spec = bent if budget.affords(whole, spec, bent := replace(spec, bend=bend), budget.SCALE) else spec
    if spec.noise and _measured_together(table):
        spec = shared if budget.affords(whole, spec, shared := replace(spec, nugget=True), budget.NUGGET) else spec
    return spec.with_kernels(kernels or ())


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _measured_together(table: Table) -> bool:
    rows = pd.DataFrame(np.column_stack([table.inputs, table.rows[:, -2]])).drop_duplicates()
    return bool(rows.iloc[:, :-1].duplicated().any())


def _linear(values: np.ndarray, columns: Sequence[int], pooling: Pooling) -> LinearSpec:
    """Return slopes along `columns`, each in units of its column's sd. A constant column takes its size."""
    chosen = values[:, columns]
    centre = chosen.mean(axis=0)
    unit = np.where(np.ptp(chosen, axis=0) > 1e-13 * np.abs(centre), chosen.std(axis=0), np.abs(centre) + (centre == 0))
    return LinearSpec(tuple(columns), tuple(centre.tolist()), tuple(unit.tolist()), pooling)


def _effects(table: Table) -> LinearSpec:
    d = len(table.schema.axes)
    return _linear(table.predictors, range(d, table.schema.width), _EFFECTS)


def _period(value: Any, axis: Axis, gaps: np.ndarray) -> float:
    """Return a period as a number, given the `gaps` between the inputs."""
    if isinstance(value, bool | np.bool_):
        raise ValueError(f"`period` must be 'auto', None or the length of a season, not {value!r}.")
    plain = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    if axis.kind == "number" and not plain:
        raise ValueError(f"Column {axis.name!r} holds numbers, so `period` must be one too, not {value!r}.")
    example = f"one of {list(CALENDAR)}, text such as '12h' or '29.5D', or a `pd.Timedelta`"
    if axis.kind != "number" and plain and len(gaps) and abs(np.median(gaps) - 1) > 0.05:
        raise ValueError(f"period={value!r} could count days or rows of {axis.name!r}. Give {example}.")
    try:
        period = float(value if plain else CALENDAR.get(value) or pd.Timedelta(value) / DAY)
    except TypeError, ValueError:
        raise ValueError(f"`period` must be {example}, not {value!r}.") from None
    if not 0 < period < np.inf:
        raise ValueError(f"`period` must be positive and finite, not {value!r}.")
    if len(gaps) and period < 1.9 * (gap := np.quantile(gaps, 0.05)):
        raise ValueError(f"A period of {axis.describe(period)} cannot be seen in inputs {axis.describe(gap)} apart.")
    return period


def _with_calendar(table: Table, spec: FitSpec) -> FitSpec:
    """Add those of the day, the week and the year that the dates cover twice, and that the values show."""
    [axis, *others], [spacing, *_] = table.schema.axes, spec.shortest
    if others or axis.origin is None:
        return spec
    covered = np.ptp(table.inputs) + 2 * spacing
    periods = [period for period in CALENDAR.values() if 1.9 * spacing < period <= covered / 2]
    seasonal = _with_seasons(table, spec, periods, required=False) if periods else spec
    if not seasonal.seasons or budget.affords(table, spec, seasonal, budget.ANY_SEASON):
        return seasonal
    names = [name for name, period in CALENDAR.items() if period in [season.period for season in seasonal.seasons]]
    warn(f"The values show seasons that would take very long with so many outputs. To fit them, pass period={names}.")
    return spec


def _with_seasons(table: Table, spec: FitSpec, periods: Sequence[float], required: bool) -> FitSpec:
    """Add the harmonics that the values show: all of them, or the clearest if the budget is short."""
    axis, output = spec.seasonal_axis, table.rows[:, -2]
    rows = (table.rows[output == j] for j in range(len(table.schema.labels)))
    series = [(own[order := np.argsort(own[:, axis], kind="stable"), axis], own[order, -1]) for own in rows]
    waves = seasons.supported(series, seasons.resolved(periods, spec.shortest[axis]), required)
    for count in dict.fromkeys(min(max(most, len({wave.period for wave in waves})), len(waves)) for most in _WAVES):
        kept = waves[:count]
        own = [[wave for wave in kept if wave.period == period] for period in dict.fromkeys(periods)]
        seasonal = replace(spec, seasons=tuple(_season(spec, members) for members in own if members))
        limit = budget.HARMONICS if count > seasons.FEW else budget.ANY_SEASON
        if not count or not spec.solver.exact or budget.within(table, spec, seasonal, limit):
            break
    return seasonal


def _season(spec: FitSpec, waves: Sequence[Wave]) -> ComponentSpec:
    period, (mean, sd) = waves[0].period, spec.log_ls_at(0.5)
    mean[spec.seasonal_axis], sd[spec.seasonal_axis] = math.log(_KEPT * period), 1.5
    return ComponentSpec(ROUGH, tuple(mean), tuple(sd), _SEASON, period, tuple(sorted(w.harmonic for w in waves)))
