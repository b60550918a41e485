"""Predictions from a GP and its training data."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import At, shape_of
from pymc_mogp.models.noise import Noise
from pymc_mogp.models.predictive import Query
from pymc_mogp.models.process import Process
from pymc_mogp.models.variables import Bind
from pymc_mogp.solvers.base import add_noise, draw_noise, reserve
from pymc_mogp.solvers.conditioned import Wanted
from pymc_mogp.structure.linear import LEVELS
from pymc_mogp.structure.points import Points, arrange
from pymc_mogp.structure.system import System, covariance, covariance_at, group_terms, output_of, variance, variance_at


class Forecast(Query):
    """The whole function with its mean, or one `component` without it.

    White terms, and the noise if `pred_noise`, are independent of the data. They make up `fresh`.
    """

    def __init__(self, process: Process, pred_noise: bool, component: int | None) -> None:
        self.process, self.form, self.whole = process, process.form, component is None
        self.graphs = [*process.graphs, process.data.y]
        terms = [term for term in process.terms if component in (None, term.component)]
        self.components = frozenset(term.component for term in terms)
        noise = process.noise if pred_noise else Noise()
        fresh = [*(term for term in terms if term.white), *noise.terms]
        self.fresh = System(fresh, self.form.outputs, process.data.centre, noise.variances, noise.covariance)
        self.noisy = pred_noise or bool(fresh)
        self._new = Memo(self._arrange)

    def moments(self, at: At, X: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, Any]:
        (solver, residual, extra), (new, rows), fresh = self.process.state(at), self._new(X), self.fresh
        mean, spread = solver.condition(at, residual, extra).predict(self.components, new, wanted)
        mean = new.in_cell_order(mean) + self._mean(at, rows)
        if wanted == "mean":
            return mean, None
        diagonal = spread if wanted == "variance" else np.einsum("ii->i", spread)
        np.maximum(diagonal, 0.0, out=diagonal)  # rounding, where the data leave no doubt
        if self.noisy and wanted == "variance":
            spread += variance_at(at, fresh.kernels, new) + at.value(fresh.noise).diagonal()[new.output]
            spread += self._extra(at, new)
        elif self.noisy:
            spread += add_noise(covariance_at(at, fresh.kernels, new), at, fresh, new, self._extra(at, new))
        return mean, new.in_cell_order(spread)

    def draw(self, at: At, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (solver, residual, extra), (new, rows) = self.process.state(at), self._new(X)
        values = solver.conditional_draw(at, residual, extra, self.components, new, rng)
        if self.noisy:
            values += solver.draw_components(at, self.fresh, self.fresh.components, new, rng)
            values += draw_noise(at, self.fresh, new, self._extra(at, new), rng)
        return new.in_cell_order(values) + self._mean(at, rows)

    def symbolic_moments(self, X: Variable, bind: Bind) -> tuple[Variable, Variable, Variable]:
        process, form, fresh = self.process, self.form, self.fresh
        if not isinstance(process.request, str):
            return super().symbolic_moments(X, bind)
        y, system, new = bind(process.data.y), process.system, form.symbolic_rows(X, "Xnew")
        layout = process.layout(y, bind)
        N, M = len(layout.points), int(np.prod(form.shape(shape_of(X)[0])))
        way_out = "Call `conditional` after `pm.sample`, or use `predict_posterior`."
        reserve(48.0 * (N + M) ** 2, f"The log density of a conditional at {M:,} values, given {N:,},", way_out)
        rows, residual, extra = process.training(y, layout)
        [site] = layout.derive(lambda points: [points.site])
        L = pt.linalg.cholesky(covariance(system.kernels, rows) + _noise(system, rows, site, extra))
        terms = [term for term in process.terms if term.component in self.components and not term.white]
        groups = group_terms(terms, form.outputs)
        V = pt.linalg.solve_triangular(L, covariance(groups, rows, new), lower=True)
        mean = V.T @ pt.linalg.solve_triangular(L, residual, lower=True)
        [new_site] = derive(self._sites, [X])
        prior = covariance([*groups, *fresh.kernels], new) + _noise(fresh, new, new_site, fresh.extra(new))
        levels = variance(group_terms((term for term in terms if term.component == LEVELS), form.outputs), new)
        return mean + process.mean(new) if self.whole else mean, prior - V.T @ V, pt.diag(prior) - levels

    def _arrange(self, X: np.ndarray) -> tuple[Points, np.ndarray]:
        return arrange(self.form, "Xnew", X), self.form.rows(X, "Xnew")

    def _sites(self, X: np.ndarray) -> list[np.ndarray]:
        new = arrange(self.form, "Xnew", X)
        return [new.in_cell_order(new.site)]

    def _mean(self, at: At, rows: np.ndarray) -> Any:
        return self.process.mean.at(at, rows) if self.whole else 0.0

    def _extra(self, at: At, new: Points) -> Any:
        return at(self.fresh.extra, new.rows) if self.fresh.uneven_white else 0.0


def _noise(system: System, rows: Variable, site: Variable, extra: Variable) -> Variable:
    output = output_of(rows)
    return system.noise[output][:, output] * pt.eq(site[:, None], site) + pt.diag(extra)
