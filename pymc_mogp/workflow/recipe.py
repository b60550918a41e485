"""The model that `fit` builds, as plain values: its terms and their priors."""

from dataclasses import dataclass
from functools import reduce
from numbers import Real
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.spatial import KDTree

from pymc_mogp.models.coregion import LCM
from pymc_mogp.models.priors import POOLED
from pymc_mogp.workflow.columns import DAY, Axis
from pymc_mogp.workflow.table import Table

KERNELS = {
    "matern12": pm.gp.cov.Matern12,
    "matern32": pm.gp.cov.Matern32,
    "matern52": pm.gp.cov.Matern52,
    "expquad": pm.gp.cov.ExpQuad,
}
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
    except (TypeError, ValueError):
        raise ValueError(f"`period` must be {example}, not {value!r}.") from None
    if not 0 < period < np.inf:
        raise ValueError(f"`period` must be positive and finite, not {value!r}.")
    if len(gaps) and period < 1.9 * (gap := np.quantile(gaps, 0.05)):
        raise ValueError(f"A period of {axis.describe(period)} cannot be seen in inputs {axis.describe(gap)} apart.")
    return period


@dataclass(frozen=True)
class Recipe:
    """One term for each of `kernels`, shortest first, then one for each of `periods`. Each has its own ``B``.

    A long scale has too few independent values to settle its own ``B``, so that is shrunk towards the shortest's.
    """

    kernels: tuple[str, ...]
    shortest: tuple[float, ...]
    longest: tuple[float, ...]
    """Along each input, the range that the priors of the length scales cover."""
    periods: tuple[float, ...] = ()
    seasonal_axis: int = 0
    pooled: bool = True
    """If not, each scale's ``B`` is free of the others'."""
    known_levels: bool = False
    """The means are the sample means."""

    @classmethod
    def for_table(cls, table: Table, kernels: tuple[str, ...], period: Any) -> "Recipe":
        """Return the recipe whose priors follow the spacing and the span of the inputs."""
        (spacing, span), axes = spacing_and_span(table.inputs), table.schema.axes
        ranges = tuple(spacing.tolist()), tuple((2 * np.sqrt(len(axes)) * span).tolist())
        if period is None:
            return cls(kernels, *ranges)
        timed = [k for k, axis in enumerate(axes) if axis.kind != "number" or len(axes) == 1]
        if len(timed) != 1:
            raise ValueError("`period` needs one input column, or exactly one that holds dates.")
        listed = period if isinstance(period, list | tuple) else [period]
        gaps = np.diff(np.unique(table.inputs[:, timed[0]]))
        return cls(kernels, *ranges, tuple(_period(value, axes[timed[0]], gaps) for value in listed), timed[0])

    def log_length_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and sd of each term's log length scale along each input, ``(Q, d)``."""
        low, high, count = np.log(self.shortest), np.log(self.longest), len(self.kernels)
        place = np.arange(1, count + 1) / (count + 1)
        mean = low + np.append(place, [0.5] * len(self.periods))[:, None] * (high - low)
        sd = np.broadcast_to(np.maximum((high - low) / 4, 1.0), mean.shape).copy()
        # A season keeps its shape for many periods.
        mean[count:, self.seasonal_axis], sd[count:, self.seasonal_axis] = np.log(30 * np.array(self.periods)), 1.5
        return mean, sd

    def build(self, table: Table, solver: Any) -> LCM:
        """Return the GP of `table`, in a new model."""
        axes, (mean, sd) = table.schema.axes, self.log_length_prior()
        coords = {"component": range(len(mean)), "input": [str(axis.name) for axis in axes]}
        with pm.Model(coords=coords, model=None):
            ls = pm.LogNormal("ls", mean, sd, shape=mean.shape, dims=("component", "input"))
            kernels = [KERNELS[name](len(axes), ls=ls[q]) for q, name in enumerate(self.kernels)]
            kernels += [self._season(k, ls[len(self.kernels) + k]) for k in range(len(self.periods))]
            B = [POOLED if self.pooled and 0 < q < len(self.kernels) else None for q in range(len(kernels))]
            gp = LCM(kernels, table.schema.labels, means=table.means if self.known_levels else None, B=B, solver=solver)
            gp.marginal_likelihood("y", *table.data)
        return gp

    def _season(self, k: int, ls: Any) -> pm.gp.cov.Covariance:
        """The harmonics that the spacing resolves, whose amplitudes and phases drift over `ls`."""
        period, d = self.periods[k], len(self.shortest)
        count = int(np.clip(period / (2.2 * self.shortest[self.seasonal_axis]), 1, _HARMONICS))
        shares = pm.Dirichlet(f"season_{k}_shares", np.ones(count)) if count > 1 else [1.0]
        waves = [pm.gp.cov.Cosine(d, ls=period / (h + 1), active_dims=[self.seasonal_axis]) for h in range(count)]
        return pm.gp.cov.Matern12(d, ls=ls) * reduce(add, (shares[h] * wave for h, wave in enumerate(waves)))
