"""A model with its trace, read by output and in the user's units. Results and plots are built on this."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from scipy.special import logsumexp, ndtr

from pymc_mogp.backends.evaluate import current_value, known_value
from pymc_mogp.backends.interpret import BUILDING
from pymc_mogp.backends.machine import reserve
from pymc_mogp.backends.progress import track
from pymc_mogp.cov.linear import LEVELS
from pymc_mogp.cov.structure import covariance, group_terms
from pymc_mogp.data.columns import Axis, Label
from pymc_mogp.data.covariates import Covariate
from pymc_mogp.data.labels import label_array
from pymc_mogp.data.table import Table
from pymc_mogp.data.transforms import by_output
from pymc_mogp.models.gp import GaussianProcess, MultiOutputGP
from pymc_mogp.models.mixture import SUMMARIES, levels, summarise
from pymc_mogp.models.predict import Conditional, summarise_over_draws
from pymc_mogp.models.trace import Draws, group

DRAWS = 200
"""How many posterior draws a prediction averages over, by default."""


def coordinate_name(column: Label) -> str:
    """Return what an input column is called among predictions, whose own names it may not take."""
    return f"{column}_input" if column in ("point", "output", "row_output", *SUMMARIES) else str(column)


def thin(idata: Any, draws: int | None) -> xr.DataTree:
    """Return a trace with about `draws` evenly spaced posterior draws, or all for None, and the data of `idata`.

    ArviZ's `thin` takes a whole factor, and so cannot come near a wanted count.
    """
    posterior = group(idata, "posterior")
    if draws is not None and draws < 1:
        raise ValueError(f"`draws` must be positive, or None for all, not {draws}.")
    dim = "draw" if "draw" in posterior.dims else "sample"
    if draws is not None and dim in posterior.dims:
        count = min(-(-draws // posterior.sizes.get("chain", 1)), posterior.sizes[dim])
        posterior = posterior.isel({dim: np.linspace(0, posterior.sizes[dim] - 1, count).round().astype(int)})
    data = {name: group(idata, name) for name in ("observed_data", "constant_data")}
    return xr.DataTree.from_dict({"posterior": posterior, **data})


@dataclass(frozen=True, eq=False)
class PosteriorView:
    """A GP that has data, and its trace."""

    gp: GaussianProcess
    idata: xr.DataTree
    axes: tuple[Axis, ...]
    labels: tuple
    components: tuple[str, ...]
    """The components' names."""
    table: Table | None = None
    """The data of a fit, with their transforms and covariates."""
    nugget: bool = False

    @classmethod
    def of(cls, gp: GaussianProcess, idata: Any) -> PosteriorView:
        """Return the posterior of a model block."""
        form = gp._observed.form
        numbered = ["x"] if form.columns == 1 else [f"x{k}" for k in range(form.columns)]
        components = tuple(f"component {q}" for q in range(gp.num_components))
        return cls(gp, idata, tuple(map(Axis, form.input_names or numbered)), gp.labels, components)

    @property
    def predictors(self) -> tuple[Axis | Covariate, ...]:
        """The inputs, and then any covariates."""
        return self.axes + (self.table.schema.covariates if self.table else ())

    @property
    def transforms(self) -> tuple[str | None, ...]:
        """The scale on which each output is modelled."""
        return self.table.schema.transforms if self.table else (None,) * len(self.labels)

    @cached_property
    def observed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inputs, ``(N, d)``, output and value of each training cell. A latent function's values are NaN."""
        if self.table:
            rows = self.table.rows
        else:
            data = self.gp._observed.observations
            cells, y = data.form.rows(known_value(data.X), "X"), current_value(data.y)
            rows = np.column_stack([cells, np.full(len(cells), np.nan) if y is None else y.ravel()])
        output = rows[:, -2].astype(int)
        return rows[:, : len(self.axes)], output, by_output(self.transforms, "inverse", output, rows[:, -1])

    def apart(self, x: np.ndarray) -> np.ndarray:
        """Return values of the first input that are the same but for rounding, and so have a nugget of their own."""
        return x + 64 * np.spacing(np.abs(self.observed[0][:, 0]).max() or 1.0) * self.nugget

    def ask(
        self, predictors: np.ndarray, pred_noise: bool, component: int | None, draws: int | None
    ) -> tuple[Conditional, np.ndarray, Draws]:
        """Return the conditional, its `X` for every output at `predictors`, and the draws of its hyperparameters.

        A value that is missing beside others shares their nugget. One that was measured, with the same covariates, is
        measured anew.
        """
        form, p = self.gp._observed.form, len(self.labels)
        X = self.table.schema.design(predictors) if self.table else predictors
        if form.indexed:
            X = np.column_stack([np.repeat(X, p, axis=0), np.tile(np.arange(p), len(X))])[:, form.order]
        if self.table and self.nugget and pred_noise:
            known = self.table.schema.stacked(self.table.rows[np.isin(self.table.inputs[:, 0], X[:, 0])])
            measured = pd.DataFrame(np.vstack([known, X])).groupby(list(range(X.shape[1]))).ngroup().to_numpy()
            measured = np.isin(measured[len(known) :], measured[: len(known)])
            X[measured, 0] = self.apart(X[measured, 0])
        conditional, X = self.gp._ask(X, pred_noise, component)
        return conditional, X, self.gp._draws(conditional.graphs, thin(self.idata, draws))

    def summarise(
        self,
        predictors: np.ndarray,
        pred_noise: bool,
        component: int | None,
        prob: float,
        draws: int | None,
        progressbar: bool,
    ) -> dict[str, np.ndarray]:
        """Return each of `SUMMARIES` for every output, ``(m, p)``. A component stays on the model's scale."""
        levels(prob)
        conditional, X, thinned = self.ask(predictors, pred_noise, component, draws)
        transforms = self.transforms if component is None else (None,) * len(self.labels)
        found = {name: np.empty((len(predictors), len(transforms))) for name in SUMMARIES}
        for transform in dict.fromkeys(transforms):
            own = np.array([other == transform for other in transforms])
            summary = partial(summarise, prob=prob, median=True, transform=transform)
            cells = X if own.all() else X[np.tile(own, len(predictors))]
            for name, values in summarise_over_draws(conditional, thinned, cells, summary, progressbar).items():
                found[name][:, own] = values.reshape(len(predictors), -1)
        return found

    def sample(self, predictors: np.ndarray, pred_noise: bool, count: int, seed: Any, progressbar: bool) -> np.ndarray:
        """Return joint draws of every output, ``(count, m, p)``, from the hyperparameters that `summarise` uses."""
        shape = count, len(predictors), len(self.labels)
        reserve(32.0 * np.prod(shape, dtype=float), f"{count:,} draws at {shape[1]:,} rows", "Ask for fewer `draws`.")
        conditional, X, thinned = self.ask(predictors, pred_noise, None, DRAWS)
        conditional.review(thinned, X)
        rng = np.random.default_rng(seed)
        shares = list(zip(*np.unique(np.resize(rng.permutation(len(thinned)), count), return_counts=True), strict=True))
        parts = [
            conditional.draws(thinned[k], X, rng, n) for k, n in track(shares, "Drawing", progressbar, len(shares))
        ]
        values = rng.permutation(np.concatenate(parts)).reshape(shape)
        return by_output(self.transforms, "inverse", np.arange(shape[2]), values)

    def correlation(self, component: int | None, prob: float) -> xr.Dataset:
        """Return `SUMMARIES` of the correlations among the outputs at one input, without noise."""
        if not isinstance(self.gp, MultiOutputGP):
            raise TypeError(f"A {type(self.gp).__name__} has no fixed correlation among its outputs.")
        p = len(self.labels)
        effects = self.components.index("covariates") if component is None and "covariates" in self.components else None
        terms = self.gp._conditional(False, component).terms
        terms = [term for term in terms if term.component not in (LEVELS, effects) and not term.white]
        typical = np.median(self.observed[0], axis=0)
        if self.table:  # one sd from the centre, where a line has its average variance
            X = self.table.schema.design(self.table.sample.predictors)
            typical = X.mean(axis=0) + X.std(axis=0)
        rows = np.column_stack([np.tile(typical, (p, 1)), np.arange(p)])
        with BUILDING:
            graph = covariance(group_terms(terms, p), pt.constant(rows))
        draws = self.gp._draws([graph], self.idata)
        B = np.array([draws[k].value(graph) for k in range(len(draws))])
        sd = np.sqrt(B.diagonal(axis1=1, axis2=2))
        with np.errstate(invalid="ignore"):  # an output that the component leaves out has no correlation
            values = B / sd[:, :, None] / sd[:, None, :]
        median, lower, upper = np.quantile(values, list(levels(prob).values()), axis=0)
        spread = [values.std(axis=0), lower, upper] if len(draws) > 1 else [np.full((p, p), np.nan)] * 3
        labels, dims = label_array(self.labels), ("output", "output_2")
        summaries = zip(SUMMARIES, [values.mean(axis=0), median, *spread], strict=True)
        return xr.Dataset({name: (dims, x) for name, x in summaries}, dict.fromkeys(dims, labels), {"prob": prob})

    def leave_one_out(self, draws: int | None, progressbar: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's output, and the probability of a lower value given all the others.

        ArviZ's `loo_pit` estimates this from predictive draws. Here each draw's term is exact, and none are needed.
        """
        if self.gp._observed.observations.latent:
            raise ValueError("After `prior` the likelihood is your own: use ArviZ's `plot_loo_pit`.")
        leave_out = self.gp._leave_out(thin(self.idata, draws), "cell")
        density, errors = map(np.array, zip(*leave_out.terms(progressbar), strict=True))
        weights = np.exp(-density - logsumexp(-density, axis=0))  # from the posterior to that without the value
        return self.observed[1][leave_out.labels], (weights * ndtr(errors[..., 0])).sum(axis=0)
