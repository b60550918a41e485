"""A model with its trace, read by output and in the user's units. Results and plots are built on this."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from scipy.special import logsumexp, ndtr

from pymc_mogp.backends.evaluate import current_value, known_value
from pymc_mogp.backends.interpret import BUILDING
from pymc_mogp.cov.linear import LEVELS
from pymc_mogp.cov.structure import covariance, group_terms
from pymc_mogp.data.columns import Axis, Label
from pymc_mogp.data.labels import label_array
from pymc_mogp.models.gp import GaussianProcess, MultiOutputGP
from pymc_mogp.models.mixture import SUMMARIES, levels, summarise
from pymc_mogp.models.predict import summarise_over_draws
from pymc_mogp.models.trace import group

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
    log: bool = False
    """The model is of the outputs' logarithms."""
    rows: np.ndarray | None = None
    """The training rows, if the model does not hold them."""

    @classmethod
    def of(cls, gp: GaussianProcess, idata: Any) -> PosteriorView:
        """Return the posterior of a model block."""
        form = gp._observed.form
        numbered = ["x"] if form.columns == 1 else [f"x{k}" for k in range(form.columns)]
        components = tuple(f"component {q}" for q in range(gp.num_components))
        return cls(gp, idata, tuple(map(Axis, form.input_names or numbered)), gp.labels, components)

    @cached_property
    def observed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inputs, ``(N, d)``, output and value of each training cell. A latent function's values are NaN."""
        if (rows := self.rows) is None:
            data = self.gp._observed.observations
            cells, y = data.form.rows(known_value(data.X), "X"), current_value(data.y)
            rows = np.column_stack([cells, np.full(len(cells), np.nan) if y is None else y.ravel()])
        return rows[:, :-2], rows[:, -2].astype(int), np.exp(rows[:, -1]) if self.log else rows[:, -1]

    def summarise(
        self,
        inputs: np.ndarray,
        pred_noise: bool,
        component: int | None,
        prob: float,
        draws: int | None,
        progressbar: bool,
    ) -> dict[str, np.ndarray]:
        """Return each of `SUMMARIES` for every output at `inputs`, ``(m, p)``. A component stays on the log scale."""
        levels(prob)
        form, p = self.gp._observed.form, len(self.labels)
        X = inputs
        if form.indexed:
            X = np.column_stack([np.repeat(inputs, p, axis=0), np.tile(np.arange(p), len(inputs))])[:, form.order]
        conditional, X = self.gp._ask(X, pred_noise, component)
        thinned = self.gp._draws(conditional.graphs, thin(self.idata, draws))
        summary = partial(summarise, prob=prob, median=True, log=self.log and component is None)
        found = summarise_over_draws(conditional, thinned, X, summary, progressbar)
        return {name: values.reshape(-1, p) for name, values in found.items()}

    def correlation(self, component: int | None, prob: float) -> xr.Dataset:
        """Return `SUMMARIES` of the correlations among the outputs at one input, without noise."""
        if not isinstance(self.gp, MultiOutputGP):
            raise TypeError(f"A {type(self.gp).__name__} has no fixed correlation among its outputs.")
        p = len(self.labels)
        terms = [t for t in self.gp._conditional(False, component).terms if t.component != LEVELS and not t.white]
        rows = np.column_stack([np.tile(np.median(self.observed[0], axis=0), (p, 1)), np.arange(p)])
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
