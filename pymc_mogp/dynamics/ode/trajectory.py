"""An ODE tied to its training data."""

import warnings

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Bind, Hyperparameters
from pymc_mogp.backends.ops import log_density
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, arrange
from pymc_mogp.dynamics.ode.density import density
from pymc_mogp.dynamics.ode.problem import InitialValueProblem, ODESolution, SolverError, TimePoints, times_of
from pymc_mogp.models.likelihood import MarginalLikelihood


def queries(points: Points, outputs: int) -> TimePoints:
    """Return the series that asks for the solution at `points`."""
    return TimePoints(times_of(points), points.output + outputs, np.zeros(len(points)), np.zeros(len(points)))


def undefined(error: SolverError, count: int) -> np.ndarray:
    """Return the draw for parameters without a solution. One such draw must not end a predictive run."""
    warnings.warn(f"Some draws are NaN. {type(error).__doc__} `predict` says where.", RuntimeWarning, stacklevel=1)
    return np.full(count, np.nan)


class Trajectory(MarginalLikelihood):
    """The values are the solution of `problem`, plus noise with the `variances`, ``(p,)``."""

    def __init__(self, problem: InitialValueProblem, observations: Observations, variances: Variable) -> None:
        super().__init__(observations)
        self.problem, self.variances = problem, variances
        self.errors = observations.tensors[2:]
        self.graphs = [self.X, variances, *problem.graphs, *self.errors]
        self.routine = NumbaRoutine(density, problem.field.compiled, problem.order)

    def with_observations(self, observations: Observations) -> "Trajectory":
        return Trajectory(self.problem, observations, self.variances)

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        problem, field = self.problem, self.problem.field
        data = self.observations.bound(value, bind)
        settings, positions, output, cell = data.derive(problem.grid)
        variances = self.variances[output] + sum(error.ravel()[cell] ** 2 for error in data.tensors[2:])
        rate = problem.rate(problem.diffusion, settings)
        return log_density(
            self.routine,
            [field.u0, field.theta, rate, variances, value.ravel()[cell]],
            [field.fixed, settings, positions, output],
        )

    def observed(self, hyper: Hyperparameters) -> tuple[Points, np.ndarray, TimePoints]:
        """Return the training points, the settings of their grid, and their series."""
        points = self.observations.at(hyper).points
        values = hyper.value(self.observations.y).ravel()[points.cell]
        series = TimePoints(times_of(points), points.output, values, self._noise(hyper, points))
        return points, self.problem.settings(points.inputs[:, 0]), series

    def leave_out(self, hyper: Hyperparameters, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The data count as a Gaussian vector, with the field linearised along the solution."""
        _, settings, series = self.observed(hyper)
        alpha, seconds = ODESolution(self.problem, hyper, settings, series).smooth(np.nonzero(members >= 0)[1])
        upper = seconds[members]
        return alpha, np.triu(upper) + np.triu(upper, 1).mT

    def draw(self, hyper: Hyperparameters, rng: np.random.Generator) -> np.ndarray:
        points = arrange(self.form, "t", hyper.value(self.X))
        try:
            draw = self._solution(hyper, points).draw(rng)
        except SolverError as error:
            return undefined(error, len(points))
        return points.in_cell_order(draw + np.sqrt(self._noise(hyper, points)) * rng.standard_normal(len(points)))

    def centre(self, hyper: Hyperparameters) -> np.ndarray:
        points = arrange(self.form, "t", hyper.value(self.X))
        return points.in_cell_order(self._solution(hyper, points).smooth(np.full(len(points), -1))[0])

    def _solution(self, hyper: Hyperparameters, points: Points) -> ODESolution:
        """Solve on the training grid, unless new times have been set without new values."""
        fits = hyper.value(self.observations.y).size == len(points)
        settings = self.observed(hyper)[1] if fits else self.problem.settings(points.inputs[:, 0])
        return ODESolution(self.problem, hyper, settings, queries(points, self.form.outputs))

    def _noise(self, hyper: Hyperparameters, points: Points) -> np.ndarray:
        errors = [hyper.value(error).ravel()[points.cell] ** 2 for error in self.errors]
        return hyper.value(self.variances)[points.output] + sum(errors)
