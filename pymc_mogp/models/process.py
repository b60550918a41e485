"""A GP tied to its training data."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.evaluate import At, current_value
from pymc_mogp.backends.interpret import fill_masks
from pymc_mogp.models.data import Data
from pymc_mogp.models.means import Mean
from pymc_mogp.models.noise import Noise
from pymc_mogp.models.variables import Bind, Law
from pymc_mogp.solvers.base import Solver, draw_noise
from pymc_mogp.solvers.choice import Request, choose
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.linear import LEVELS, MOST_COEFFICIENTS
from pymc_mogp.structure.matrices import log_indicator
from pymc_mogp.structure.points import arrange
from pymc_mogp.structure.system import System, covariance
from pymc_mogp.structure.terms import Term

INVALID = "`B` or `noise_cov` is not symmetric and positive semi-definite at these parameter values."


def validity(system: System) -> Variable:
    """Return 0 where every matrix among the outputs is a covariance, and else −inf."""
    matrices = [term.B for term in system.terms] + [system.noise_cov]
    return log_indicator([matrix for matrix in dict.fromkeys(matrices) if matrix is not None])


class State(NamedTuple):
    """The training problem at one value of the hyperparameters."""

    solver: Solver
    residual: Any
    """One for each point; or their sums, for the low-rank solver."""
    extra: Any


class Process(Law):
    """The law of ``data.y``: `mean`, plus `terms`, plus `noise`, plus the variance `jitter`."""

    def __init__(
        self, data: Data, mean: Mean, terms: Sequence[Term], noise: Noise, jitter: Any, request: Request
    ) -> None:
        self.data, self.mean, self.terms, self.noise, self.request = data, mean, terms, noise, request
        self.form, self.X, self.trailing = data.form, data.X, data.form.shape(0)[1:]
        self.jitter, variances = jitter, jitter + (0.0 if noise.variances is None else noise.variances)
        everything, known = [*terms, *noise.terms], data.yerr is not None
        build = partial(System, everything, self.form.outputs, data.centre, variances, noise.covariance, known)
        self.system = build()
        # On few values a polynomial can be what gives the covariance its rank, so it may not be taken out.
        if request in ("auto", "dense") and self.system.linear.components - {LEVELS}:
            few = 2 * (MOST_COEFFICIENTS if self.system.noise_is_singular and not known else self.system.linear.size)
            if len(data.points) <= few:
                self.system = build(polynomials=False)
        row, groups = (
            pt.constant(np.zeros((1, self.form.columns + 1))),
            self.system.kernels + self.system.uneven_white,
        )
        self.graphs = [
            data.X,
            self.system.noise,
            mean(pt.constant(np.zeros((self.form.outputs, self.form.columns + 1)))),
            covariance(groups, row),
        ]
        self.graphs += [data.yerr] if known else []
        self.validity = validity(self.system)
        self._prepare, self._cells = Memo(self._solver), Memo(self._all_cells)

    def require_valid(self, at: At) -> None:
        """Raise unless every matrix among the outputs is a covariance."""
        if at.value(self.validity) != 0:
            raise ValueError(INVALID)

    def tensors(self, y: Variable, bind: Bind = lambda graph: graph) -> list[Variable]:
        """Return the bound `X`, then `y`, then any bound `yerr`."""
        return [bind(self.X), y, *([] if self.data.yerr is None else [bind(self.data.yerr)])]

    def layout(self, y: Variable, bind: Bind) -> Layout:
        """Return the points for the bound data, with `y` in place of the observed values."""
        latent = current_value(self.data.y) is None  # and so without gaps, even where it is NaN
        tensors = self.tensors(pt.zeros(self.form.shape(bind(self.X).shape[0])) if latent else y, bind)
        fill_masks(tensors)
        X, values, *errors = map(current_value, tensors)
        if X is None:
            raise ValueError("`X` must be an array or `pm.Data`; it may not depend on random variables.")
        points = self.data.arrange(X, np.zeros(self.form.shape(len(X))) if values is None else values, *errors)
        return Layout(self.data.arrange, tensors, points, self.system.noise_can_vanish(bind))

    def training(self, y: Variable, layout: Layout) -> tuple[Variable, Variable, Variable]:
        """Return the points' rows, residuals and extra noise as graphs."""
        X, _, *errors = layout.data
        rows, [cell] = self.form.symbolic_rows(X, "X"), layout.derive(lambda points: [points.cell])
        extra = self.system.extra(rows[cell]) + sum(error.ravel()[cell] ** 2 for error in errors)
        return rows[cell], (y.ravel() - self.mean(rows))[cell], extra

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        layout = self.layout(value, bind)
        solver = choose(self.system, layout.points, self.request).solver
        return solver.log_density(layout, *self.training(value, layout)[1:]) + self.validity

    def state(self, at: At) -> State:
        """Return the solver and the numbers that it conditions on."""
        self.require_valid(at)
        y, errors = at.value(self.data.y), [] if self.data.yerr is None else [at.value(self.data.yerr)]
        singular = np.array(self.system.noise_is_singular)  # which bears on the choice, and may follow `pm.Data`
        solver, rows = self._prepare(singular, at.value(self.X), np.where(np.isfinite(y), 0.0, y), *errors)
        cell = solver.points.cell
        return State(solver, (y.ravel() - self.mean.at(at, rows))[cell], self._extra(at, rows[cell], cell))

    def draw(self, at: At, rng: np.random.Generator) -> np.ndarray:
        self.require_valid(at)
        solver, rows = self._cells(at.value(self.X))
        points = solver.points
        # Where a value is missing its error bar may be too, and then the draw is NaN.
        noise = draw_noise(at, self.system, points, self._extra(at, points.rows, points.cell), rng)
        signal = solver.draw_components(at, self.system, self.system.components, points, rng)
        return self.mean.at(at, rows) + points.in_cell_order(signal + noise)

    def centre(self, at: At) -> np.ndarray:
        return self.mean.at(at, self.form.rows(at.value(self.X), "X"))

    def _extra(self, at: At, rows: np.ndarray, cell: np.ndarray) -> np.ndarray:
        extra = at(self.system.extra, rows) if self.system.uneven_white else np.zeros(len(cell))
        if self.data.yerr is None:
            return extra
        errors = at.value(self.data.yerr).ravel()
        if len(errors) != np.prod(self.form.shape(len(at.value(self.X)))):
            raise ValueError("`yerr` no longer fits `X`: make it `pm.Data`, and set the two together.")
        return extra + errors[cell] ** 2

    def _solver(self, _: np.ndarray, X: np.ndarray, *observed: np.ndarray) -> tuple[Solver, np.ndarray]:
        return choose(self.system, self.data.arrange(X, *observed), self.request).solver, self.form.rows(X, "X")

    def _all_cells(self, X: np.ndarray) -> tuple[Solver, np.ndarray]:
        latent = isinstance(self.request, str) and all(group.delays is None for group in self.system.groups)
        return choose(self.system, arrange(self.form, "X", X), self.request, latent).solver, self.form.rows(X, "X")
