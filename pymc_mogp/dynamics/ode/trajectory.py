"""An ODE tied to its training data, and predictions with or without them."""

import warnings

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.evaluate import Bind, Hyperparameters
from pymc_mogp.backends.ops import log_density
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, arrange
from pymc_mogp.dynamics.ode.density import density
from pymc_mogp.dynamics.ode.problem import InitialValueProblem, ODESolution, SolverError, TimePoints, times_of
from pymc_mogp.models.likelihood import MarginalLikelihood
from pymc_mogp.models.predict import Conditional
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Wanted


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
        self.errors = observations.errors
        self.graphs = [self.X, variances, *problem.graphs, *self.errors]
        self.routine = NumbaRoutine(density, problem.field.compiled, problem.order)

    def with_observations(self, observations: Observations) -> Trajectory:
        return Trajectory(self.problem, observations, self.variances)

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        problem, field = self.problem, self.problem.field
        data = self.observations.bound(value, bind)
        settings, positions, output, cell = data.derive(problem.grid)
        variances = self.variances[output] + sum(error.ravel()[cell] ** 2 for error in data.errors)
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


_MOST = 1000  # wanted times that count towards the grid when there are no data: more only read it more densely


class TrajectoryConditional(Conditional):
    """The solution given the data of `trajectory`, if there is one, with fresh noise if `pred_noise`."""

    def __init__(self, problem: InitialValueProblem, trajectory: Trajectory | None, pred_noise: bool) -> None:
        self.problem, self.trajectory, self.pred_noise = problem, trajectory, pred_noise
        self.form = InputFormat(problem.field.outputs, 1, wide=True) if trajectory is None else trajectory.form
        self.graphs = problem.graphs if trajectory is None else [*trajectory.graphs, trajectory.observations.y]
        self._new = Memo(self._arrange)

    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> MeanAndSpread:
        new = self._new(X)
        solution, asked = self._solve(hyper, new)
        rank = np.full(len(asked), -1)
        rank[asked] = {"mean": -1, "variance": 0, "covariance": np.arange(len(new))}[wanted]
        firsts, seconds = solution.smooth(rank)
        mean = new.in_cell_order(firsts[asked])
        if wanted == "mean":
            return mean, NO_SPREAD
        spread = seconds[:, 0] if wanted == "variance" else seconds + np.triu(seconds, 1).T
        diagonal = spread if wanted == "variance" else np.einsum("ii->i", spread)
        diagonal[:] = np.maximum(diagonal, 0.0) + self._noise(hyper, new)
        return mean, new.in_cell_order(spread)

    def draw(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        new = self._new(X)
        try:
            solution, asked = self._solve(hyper, new)
        except SolverError as error:
            return undefined(error, len(new))
        noise = np.sqrt(self._noise(hyper, new)) * rng.standard_normal(len(new))
        return new.in_cell_order(solution.draw(rng)[asked] + noise)

    def _solve(self, hyper: Hyperparameters, new: Points) -> tuple[ODESolution, np.ndarray]:
        """Return the solution over the data and `new`, merged by time, and which of its points are `new`."""
        series = queries(new, self.form.outputs)
        if self.trajectory is None:
            settings = self.problem.settings(new.inputs[:, 0], _MOST)
        else:
            _, settings, observed = self.trajectory.observed(hyper)
            order = np.argsort(np.concatenate([observed.times, series.times]), kind="stable")
            series = TimePoints(*(np.concatenate(parts)[order] for parts in zip(observed, series, strict=True)))
        return ODESolution(self.problem, hyper, settings, series), series.output >= self.form.outputs

    def _arrange(self, X: np.ndarray) -> Points:
        return arrange(self.form, "Xnew", X)

    def _noise(self, hyper: Hyperparameters, new: Points) -> np.ndarray | float:
        return hyper.value(self.trajectory.variances)[new.output] if self.trajectory and self.pred_noise else 0.0
