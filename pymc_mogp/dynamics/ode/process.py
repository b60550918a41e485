"""An ODE tied to its training data."""

import warnings
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.evaluate import At, current_value
from pymc_mogp.backends.native import Native
from pymc_mogp.backends.ops import log_density
from pymc_mogp.dynamics.ode.density import density
from pymc_mogp.dynamics.ode.problem import Problem, Series, Solution, SolverError, times_of
from pymc_mogp.models.data import Data
from pymc_mogp.models.process import State
from pymc_mogp.models.variables import Bind, Law
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.points import Points, arrange


def queries(points: Points, outputs: int) -> Series:
    """Return the series that asks for the solution at `points`."""
    return Series(times_of(points), points.output + outputs, np.zeros(len(points)), np.zeros(len(points)))


def undefined(error: SolverError, count: int) -> np.ndarray:
    """Return the draw for parameters without a solution. One such draw must not end a predictive run."""
    warnings.warn(f"Some draws are NaN. {type(error).__doc__} `predict` says where.", RuntimeWarning, stacklevel=1)
    return np.full(count, np.nan)


class Trajectory(Law):
    """The law of ``data.y``: the solution of `problem`, plus noise with the `variances`, ``(p,)``."""

    def __init__(self, problem: Problem, data: Data, variances: Variable) -> None:
        self.problem, self.data, self.variances = problem, data, variances
        self.form, self.X, self.trailing = data.form, data.X, data.form.shape(0)[1:]
        self.errors = [] if data.yerr is None else [data.yerr]
        self.graphs = [data.X, variances, *problem.graphs, *self.errors]
        self.routine = Native(density, problem.field.compiled, problem.order)
        self._points = Memo(data.arrange)

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        problem, field, tensors = self.problem, self.problem.field, [bind(self.X), value, *map(bind, self.errors)]
        X, y, *errors = map(current_value, tensors)
        if X is None:
            raise ValueError("`t` must be an array or `pm.Data`; it may not depend on random variables.")
        points = self.data.arrange(X, np.zeros(self.form.shape(len(X))) if y is None else y, *errors)
        settings, positions, output, cell = Layout(self.data.arrange, tensors, points).derive(problem.grid)
        variances = self.variances[output] + sum(error.ravel()[cell] ** 2 for error in tensors[2:])
        rate = problem.rate(problem.diffusion, settings)
        return log_density(
            self.routine,
            [field.u0, field.theta, rate, variances, value.ravel()[cell]],
            [field.fixed, settings, positions, output],
        )

    def observed(self, at: At) -> tuple[Points, np.ndarray, Series]:
        """Return the training points, the settings of their grid, and their series."""
        y, errors = at.value(self.data.y), [at.value(error) for error in self.errors]
        points = self._points(at.value(self.X), y, *errors)
        series = Series(times_of(points), points.output, y.ravel()[points.cell], self._noise(at, points))
        return points, self.problem.settings(points.inputs[:, 0]), series

    def state(self, at: At) -> State:
        """Return the training problem, as `LeaveOut` reads it."""
        points, settings, series = self.observed(at)
        return State(_Linearised(points, Solution(self.problem, at, settings, series)), series.values, series.variances)  # type: ignore[arg-type]

    def draw(self, at: At, rng: np.random.Generator) -> np.ndarray:
        points = arrange(self.form, "t", at.value(self.X))
        try:
            draw = self._solution(at, points).draw(rng)
        except SolverError as error:
            return undefined(error, len(points))
        return points.in_cell_order(draw + np.sqrt(self._noise(at, points)) * rng.standard_normal(len(points)))

    def centre(self, at: At) -> np.ndarray:
        points = arrange(self.form, "t", at.value(self.X))
        return points.in_cell_order(self._solution(at, points).smooth(np.full(len(points), -1))[0])

    def _solution(self, at: At, points: Points) -> Solution:
        """Solve on the training grid, unless new times have been set without new values."""
        fits = at.value(self.data.y).size == len(points)
        settings = self.observed(at)[1] if fits else self.problem.settings(points.inputs[:, 0])
        return Solution(self.problem, at, settings, queries(points, self.form.outputs))

    def _noise(self, at: At, points: Points) -> np.ndarray:
        errors = [at.value(error).ravel()[points.cell] ** 2 for error in self.errors]
        return at.value(self.variances)[points.output] + sum(errors)


class _Linearised:
    """The data as a Gaussian vector, with the field linearised along `solution`."""

    def __init__(self, points: Points, solution: Solution) -> None:
        self.points, self.solution = points, solution

    def condition(self, *_: Any) -> "_Linearised":
        return self

    def leave_out(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `Conditioned.leave_out`."""
        alpha, seconds = self.solution.smooth(np.nonzero(members >= 0)[1])
        upper = seconds[members]
        return alpha, np.triu(upper) + np.triu(upper, 1).mT
