"""`FitSpec`: all that `fit` decided, as plain values, and the model that they describe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from operator import add
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from pymc.gp import cov
from scipy.spatial import KDTree

from pymc_mogp.data.columns import DAY, Axis
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.data.table import Schema, Table
from pymc_mogp.models.coregion import LCM
from pymc_mogp.models.priors import POOLED
from pymc_mogp.solvers.choice import AUTO
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.ordering import ordered_log_normal

type Method = Literal["nuts", "laplace", "map"]

KERNELS = {kind.__name__.lower(): kind for kind in (cov.Matern12, cov.Matern32, cov.Matern52, cov.ExpQuad)}
_ALIASES = {"rbf": "expquad"}
_HARMONICS = 4
_SEASONS = {"day": 1.0, "week": 7.0, "year": 365.2425}


def read_kernels(kernel: Any) -> tuple[str, ...] | None:
    """Return the names of the terms that `kernel` asks for, or None for ``"auto"``."""
    parts = kernel.split("+") if isinstance(kernel, str) else kernel if isinstance(kernel, list | tuple) else [kernel]
    names = [str(getattr(part, "__name__", part)).strip().lower() for part in parts]
    names = [_ALIASES.get(name, name) for name in names]
    if names == ["auto"]:
        return None
    if not names or not set(names) <= set(KERNELS):
        raise ValueError(
            f"`kernel` must be 'auto', one of {list(KERNELS)} or a list of them, not {kernel!r}. "
            "For any other kernel, write a model block with `ICM` or `LCM`."
        )
    return tuple(names)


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


def _period(value: Any, axis: Axis, gaps: np.ndarray) -> float:
    """Return a period as a number, given the `gaps` between the inputs."""
    plain = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    if axis.kind == "number" and not plain:
        raise ValueError(f"Column {axis.name!r} holds numbers, so `period` must be one too, not {value!r}.")
    example = f"one of {list(_SEASONS)}, text such as '12h' or '29.5D', or a `pd.Timedelta`"
    if axis.kind != "number" and plain and len(gaps) and abs(np.median(gaps) - 1) > 0.05:
        raise ValueError(f"period={value!r} could count days or rows of {axis.name!r}. Give {example}.")
    try:
        period = float(value if plain else _SEASONS.get(value) or pd.Timedelta(value) / DAY)
    except TypeError, ValueError:
        raise ValueError(f"`period` must be {example}, not {value!r}.") from None
    if not 0 < period < np.inf:
        raise ValueError(f"`period` must be positive and finite, not {value!r}.")
    if len(gaps) and period < 1.9 * (gap := np.quantile(gaps, 0.05)):
        raise ValueError(f"A period of {axis.describe(period)} cannot be seen in inputs {axis.describe(gap)} apart.")
    return period


@dataclass(frozen=True)
class ComponentSpec:
    """One term of the model, with its own ``B``, and the normal prior of its log length scale along each input."""

    kernel: str
    log_ls_mean: tuple[float, ...]
    log_ls_sd: tuple[float, ...]
    pooled: bool = False
    """Its ``B`` is shrunk towards the first term's."""
    period: float | None = None
    harmonics: int = 0
    """A season is `kernel` times so many cosines of `period`, whose amplitudes and phases therefore drift."""


@dataclass(frozen=True)
class FitSpec:
    """The model of a fit, and how it was run. A file stores each field, so a new option is one more."""

    schema: Schema
    shortest: tuple[float, ...]
    longest: tuple[float, ...]
    """Along each input, the range that the priors of the length scales cover."""
    scales: tuple[ComponentSpec, ...] = ()
    """Shortest first."""
    seasons: tuple[ComponentSpec, ...] = ()
    seasonal_axis: int = 0
    order: tuple[tuple[int, ...], ...] = ()
    """If the prior keeps the scales in order: for each input, their numbers from the shortest to the longest."""
    priors: DefaultPriors | None = None
    """Until the fit is final they follow whichever table it is tried on."""
    known_levels: bool = False
    """The means are the centres of `priors`."""
    solver: Request = AUTO
    method: Method = "nuts"
    progressbar: bool = False
    choice: str = "as requested"
    """How the kernels were chosen, in words."""

    @classmethod
    def for_table(cls, table: Table, period: Any) -> FitSpec:
        """Return the spec, without scales, whose priors follow the spacing and the span of the inputs."""
        axes = table.schema.axes
        spacing, span = spacing_and_span(table.inputs)
        spec = cls(table.schema, tuple(spacing.tolist()), tuple((2 * np.sqrt(len(axes)) * span).tolist()))
        if period is None:
            return spec
        timed = [k for k, axis in enumerate(axes) if axis.kind != "number" or len(axes) == 1]
        if len(timed) != 1:
            raise ValueError("`period` needs one input column, or exactly one that holds dates.")
        [k] = timed
        gaps = np.diff(np.unique(table.inputs[:, k]))
        listed = period if isinstance(period, list | tuple) else [period]
        seasons = tuple(spec._season(_period(value, axes[k], gaps), k) for value in listed)
        return replace(spec, seasons=seasons, seasonal_axis=k)

    @property
    def components(self) -> tuple[ComponentSpec, ...]:
        """All terms, in the model's order."""
        return self.scales + self.seasons

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kernel of each scale."""
        return tuple(scale.kernel for scale in self.scales)

    def with_kernels(self, kernels: Sequence[str]) -> FitSpec:
        """Return the spec with a scale for each of `kernels`, spread evenly over the range.

        A long scale has too few independent values to settle its own ``B``, so that is shrunk towards the shortest's.
        """
        scales = []
        for q, kernel in enumerate(kernels):
            mean, sd = self._log_ls_prior((q + 1) / (len(kernels) + 1))
            scales.append(ComponentSpec(kernel, tuple(mean), tuple(sd), pooled=q > 0))
        return replace(self, scales=tuple(scales))

    def log_ls_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of each term's log length scales, ``(Q, d)``."""
        return np.array([c.log_ls_mean for c in self.components]), np.array([c.log_ls_sd for c in self.components])

    def build(self, table: Table) -> LCM:
        """Return the GP of `table`, in a new model."""
        axes = self.schema.axes
        mean, sd = self.log_ls_prior()
        coords = {"component": range(len(mean)), "input": [str(axis.name) for axis in axes]}
        with pm.Model(coords=coords, model=None):
            if self.order:
                ls = ordered_log_normal("ls", mean, sd, np.transpose(self.order), tuple(coords))
            else:
                ls = pm.LogNormal("ls", mean, sd, shape=mean.shape, dims=tuple(coords))
            kernels = [KERNELS[part.kernel](len(axes), ls=ls[q]) for q, part in enumerate(self.components)]
            for k, season in enumerate(self.seasons):
                kernels[len(self.scales) + k] *= self._harmonics(k, season)
            B = [POOLED if part.pooled else None for part in self.components]
            means = self.priors.level if self.priors and self.known_levels else None
            gp = LCM(kernels, self.schema.labels, means=means, B=B, solver=self.solver)
            gp._priors = self.priors
            gp.marginal_likelihood("y", *table.data)
        return gp

    def _log_ls_prior(self, place: float) -> tuple[list[float], list[float]]:
        low, high = np.log(self.shortest), np.log(self.longest)
        return (low + place * (high - low)).tolist(), np.maximum((high - low) / 4, 1.0).tolist()

    def _season(self, period: float, axis: int) -> ComponentSpec:
        """Return a term with the harmonics that the spacing resolves. It keeps its shape for many periods."""
        mean, sd = self._log_ls_prior(0.5)
        mean[axis], sd[axis] = math.log(30 * period), 1.5
        harmonics = int(np.clip(period / (2.2 * self.shortest[axis]), 1, _HARMONICS))
        return ComponentSpec("matern12", tuple(mean), tuple(sd), period=period, harmonics=harmonics)

    def _harmonics(self, k: int, season: ComponentSpec) -> cov.Covariance:
        assert season.period
        count, d = season.harmonics, len(self.shortest)
        shares = pm.Dirichlet(f"season_{k}_shares", np.ones(count)) if count > 1 else [1.0]
        waves = [cov.Cosine(d, ls=season.period / (h + 1), active_dims=[self.seasonal_axis]) for h in range(count)]
        return reduce(add, (shares[h] * wave for h, wave in enumerate(waves)))
