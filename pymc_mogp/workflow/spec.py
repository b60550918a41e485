"""`FitSpec`: all that `fit` decided, as plain values, and the model that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np
import pymc as pm
from pymc.gp import cov

from pymc_mogp.cov.groups import SameGroup
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.data.schema import Schema
from pymc_mogp.data.table import Table
from pymc_mogp.models.coregion import ICM, LCM
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.models.noise import PooledNoise
from pymc_mogp.models.priors import Pooling
from pymc_mogp.solvers.choice import AUTO
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.ordering import ordered_log_normal

type Method = Literal["nuts", "laplace", "map"]

KERNELS = {kind.__name__.lower(): kind for kind in (cov.Matern12, cov.Matern32, cov.Matern52, cov.ExpQuad)}
_ALIASES = {"rbf": "expquad"}
ROUGH, MIDDLE, SMOOTH = "matern12", "matern32", "matern52"
_LONGER = Pooling(size=2.0, tilt=0.15, shift=0.15, gain=0.5)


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


@dataclass(frozen=True)
class ComponentSpec:
    """One term of the model, with its own ``B``, and the normal prior of its log length scale along each input."""

    kernel: str
    log_ls_mean: tuple[float, ...]
    log_ls_sd: tuple[float, ...]
    pooling: Pooling | None = None
    """How its ``B`` is shrunk towards the first term's."""
    period: float | None = None
    harmonics: tuple[int, ...] = ()
    """A season is `kernel` times these cosines of `period`, whose amplitudes and phases therefore drift."""


@dataclass(frozen=True)
class LinearSpec:
    """Slopes along some `columns` of the predictors, each of which is measured from a `centre` in a `unit`."""

    columns: tuple[int, ...]
    centre: tuple[float, ...]
    unit: tuple[float, ...]
    pooling: Pooling
    log_weight_sd: float = 1.0
    """Of the log-normal factor that each column has on the term's size, unless it is the only part."""


@dataclass(frozen=True)
class BendSpec:
    """A kernel whose length scale is `shortest` plus a log-normal excess, so that it cannot stand in for a scale."""

    kernel: str
    shortest: float
    log_excess_mean: float
    log_excess_sd: float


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
    trend: LinearSpec | None = None
    bend: BendSpec | None = None
    """The part of the trend that is no straight line."""
    effects: LinearSpec | None = None
    """Those of the covariates."""
    noise: Pooling | None = None
    nugget: bool = False
    """Outputs that are measured at one input share a part of their noise."""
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
    added: int = 0
    """How many of the values came after the fit."""

    @property
    def components(self) -> tuple[ComponentSpec, ...]:
        """The terms that have a row of `ls`. In the model, any trend and any covariates follow them."""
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
            mean, sd = self.log_ls_at((q + 1) / (len(kernels) + 1))
            scales.append(ComponentSpec(kernel, tuple(mean), tuple(sd), _LONGER if q else None))
        return replace(self, scales=tuple(scales))

    def log_ls_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of each term's log length scales, ``(Q, d)``."""
        return np.array([c.log_ls_mean for c in self.components]), np.array([c.log_ls_sd for c in self.components])

    def log_ls_at(self, place: float) -> tuple[list[float], list[float]]:
        """Return the prior of log length scales whose centre is at `place`, between 0 and 1, in the range."""
        low, high = np.log(self.shortest), np.log(self.longest)
        return (low + place * (high - low)).tolist(), np.maximum((high - low) / 4, 1.0).tolist()

    def build(self, table: Table) -> MultiOutputGP:
        """Return the GP of `table`, in a new model."""
        axes, labels = self.schema.axes, self.schema.labels
        mean, sd = self.log_ls_prior()
        coords = {"component": range(len(mean)), "input": [str(axis.name) for axis in axes]}
        places = self._places()
        width, inputs = sum(map(len, places)), list(range(len(axes)))
        with pm.Model(coords=coords, model=None):
            if self.order:
                ls = ordered_log_normal("ls", mean, sd, np.transpose(self.order), tuple(coords))
            else:
                ls = pm.LogNormal("ls", mean, sd, shape=mean.shape, dims=tuple(coords))
            kernels = [KERNELS[part.kernel](width, ls[q], active_dims=inputs) for q, part in enumerate(self.components)]
            for k, season in enumerate(self.seasons):
                kernels[len(self.scales) + k] *= self._harmonics(k, season, width)
            means = self.priors.level if self.priors and self.known_levels else None
            gp: MultiOutputGP = LCM(
                kernels, labels, means=means, B=[c.pooling for c in self.components], solver=self.solver
            )
            for name, linear, bend in [("trend", self.trend, self.bend), ("covariates", self.effects, None)]:
                if linear:
                    kernel = self._linear(name, linear, bend, places)
                    gp += ICM([kernel], labels, B=linear.pooling, name=name)
            gp._priors = self.priors
            noise = PooledNoise(self.noise, SameGroup(width, inputs) if self.nugget else None)
            gp.marginal_likelihood("y", noise=noise, **table.data)
        return gp

    def _places(self) -> list[list[int]]:
        """Return the columns of the design that belong to each predictor."""
        widths = [1] * len(self.schema.axes) + [covariate.width for covariate in self.schema.covariates]
        return [part.tolist() for part in np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])]

    def _linear(self, name: str, term: LinearSpec, bend: BendSpec | None, places: list[list[int]]) -> cov.Covariance:
        count, width = len(term.columns), sum(map(len, places))
        weights = pm.LogNormal(f"{name}_weight", 0.0, term.log_weight_sd, shape=count) if count > 1 or bend else [1.0]
        parts = []
        for k, column in enumerate(term.columns):
            centre, unit = (term.centre[k], term.unit[k]) if len(places[column]) == 1 else (0.0, 1.0)  # categories
            parts.append((weights[k] / unit) ** 2 * cov.Linear(width, centre, places[column]))
        if bend:
            excess = pm.LogNormal(f"{name}_excess", bend.log_excess_mean, bend.log_excess_sd)
            ls = pm.Deterministic(f"{name}_ls", bend.shortest + excess)
            parts.append(KERNELS[bend.kernel](width, ls, active_dims=list(term.columns)))
        return reduce(add, parts)

    def _harmonics(self, k: int, season: ComponentSpec, width: int) -> cov.Covariance:
        assert season.period
        count = len(season.harmonics)
        shares = pm.Dirichlet(f"season_{k}_shares", np.ones(count)) if count > 1 else [1.0]
        waves = [cov.Cosine(width, season.period / h, active_dims=[self.seasonal_axis]) for h in season.harmonics]
        return reduce(add, (shares[h] * wave for h, wave in enumerate(waves)))
