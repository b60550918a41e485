"""Predictions from a GP and its training data."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import Bind, Hyperparameters, shape_of
from pymc_mogp.backends.machine import reserve
from pymc_mogp.cov.linear import LEVELS
from pymc_mogp.cov.structure import GPStructure, covariance, covariance_at, group_terms, variance, variance_at
from pymc_mogp.data.format import output_of
from pymc_mogp.data.points import Points, arrange
from pymc_mogp.models.marginal import MarginalGP
from pymc_mogp.models.noise import Noise
from pymc_mogp.models.predict import Conditional
from pymc_mogp.models.trace import Draws
from pymc_mogp.solvers.base import add_noise, draw_noise
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.posterior import Wanted


class MarginalConditional(Conditional):
    """The whole function with its mean, or one `component` without it.

    White terms, and the noise if `pred_noise`, are independent of the data. They make up `fresh`.
    """

    def __init__(self, likelihood: MarginalGP, pred_noise: bool, component: int | None) -> None:
        self.likelihood, self.form = likelihood, likelihood.form
        self.whole = component is None
        self.graphs = [*likelihood.graphs, likelihood.observations.y]
        self.terms = [term for term in likelihood.terms if component in (None, term.component)]
        self.components = frozenset(term.component for term in self.terms)
        noise = likelihood.noise if pred_noise else Noise()
        fresh = [*(term for term in self.terms if term.white), *noise.terms]
        origin = likelihood.structure.linear.origin
        self.fresh = GPStructure(fresh, self.form.outputs, origin, noise.variances, noise.covariance)
        self.noisy = pred_noise or bool(fresh)
        self._new = Memo(self._arrange)

    def review(self, draws: Draws | list[Hyperparameters], X: np.ndarray) -> None:
        self.likelihood.review(draws, X)

    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, Any]:
        new, rows = self._new(X)
        fresh = self.fresh
        mean, spread = self.likelihood.solver(hyper).posterior(hyper).predict(self.components, new, wanted)
        mean = new.in_cell_order(mean) + self._mean(hyper, rows)
        if wanted == "mean":
            return mean, None
        diagonal = spread if wanted == "variance" else np.einsum("ii->i", spread)
        np.maximum(diagonal, 0.0, out=diagonal)  # rounding, where the data leave no doubt
        if self.noisy and wanted == "variance":
            spread += variance_at(hyper, fresh.kernels, new) + hyper.value(fresh.noise).diagonal()[new.output]
            spread += self._noise_per_value(hyper, new)
        elif self.noisy:
            spread += add_noise(
                covariance_at(hyper, fresh.kernels, new), hyper, fresh, new, self._noise_per_value(hyper, new)
            )
        return mean, new.in_cell_order(spread)

    def draw(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        new, rows = self._new(X)
        solver = self.likelihood.solver(hyper)
        values = solver.conditional_draw(hyper, self.components, new, rng)
        if self.noisy:
            values += solver.draw_components(hyper, self.fresh, self.fresh.components, new, rng)
            values += draw_noise(hyper, self.fresh, new, self._noise_per_value(hyper, new), rng)
        return new.in_cell_order(values) + self._mean(hyper, rows)

    def symbolic_moments(self, X: Variable, bind: Bind) -> tuple[Variable, Variable, Variable]:
        likelihood, form, fresh = self.likelihood, self.form, self.fresh
        if not likelihood.request.exact:
            return super().symbolic_moments(X, bind)
        structure, data = likelihood.structure, likelihood.observations
        training = Dense(structure, data.bound(bind(data.y), bind))
        N, M = len(training.points), int(np.prod(form.shape(shape_of(X)[0])))
        way_out = "Call `conditional` after `pm.sample`, or use `predict_posterior`."
        reserve(48.0 * (N + M) ** 2, f"The log density of a conditional at {M:,} values, given {N:,},", way_out)
        residual, noise_per_value = training.residuals
        [site] = training.observations.derive(lambda points: [points.site])
        rows, new = training.rows, form.symbolic_rows(X, "Xnew")
        L = pt.linalg.cholesky(covariance(structure.kernels, rows) + _noise(structure, rows, site, noise_per_value))
        terms = [term for term in self.terms if not term.white]
        groups = group_terms(terms, form.outputs)
        V = pt.linalg.solve_triangular(L, covariance(groups, rows, new), lower=True)
        mean = V.T @ pt.linalg.solve_triangular(L, residual, lower=True)
        [new_site] = derive(self._sites, [X])
        prior = covariance([*groups, *fresh.kernels], new) + _noise(fresh, new, new_site, fresh.noise_per_value(new))
        levels = variance(group_terms((term for term in terms if term.component == LEVELS), form.outputs), new)
        return mean + likelihood.mean(new) if self.whole else mean, prior - V.T @ V, pt.diag(prior) - levels

    def _arrange(self, X: np.ndarray) -> tuple[Points, np.ndarray]:
        return arrange(self.form, "Xnew", X), self.form.rows(X, "Xnew")

    def _sites(self, X: np.ndarray) -> list[np.ndarray]:
        new = arrange(self.form, "Xnew", X)
        return [new.in_cell_order(new.site)]

    def _mean(self, hyper: Hyperparameters, rows: np.ndarray) -> np.ndarray | float:
        return self.likelihood.mean.at(hyper, rows) if self.whole else 0.0

    def _noise_per_value(self, hyper: Hyperparameters, new: Points) -> np.ndarray | float:
        return hyper(self.fresh.noise_per_value, new.rows) if self.fresh.white_groups else 0.0


def _noise(structure: GPStructure, rows: Variable, site: Variable, noise_per_value: Variable) -> Variable:
    output = output_of(rows)
    return structure.noise[output][:, output] * pt.eq(site[:, None], site) + pt.diag(noise_per_value)
