"""Predictions from an ODE, with or without data."""

from typing import Any

import numpy as np

from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.points import Points, arrange
from pymc_mogp.dynamics.ode.problem import InitialValueProblem, ODESolution, SolverError, TimePoints
from pymc_mogp.dynamics.ode.trajectory import Trajectory, queries, undefined
from pymc_mogp.models.predict import Conditional
from pymc_mogp.solvers.posterior import Wanted

_MOST = 1000  # wanted times that count towards the grid when there are no data: more only read it more densely


class TrajectoryConditional(Conditional):
    """The solution given the data of `trajectory`, if there is one, with fresh noise if `pred_noise`."""

    def __init__(self, problem: InitialValueProblem, trajectory: Trajectory | None, pred_noise: bool) -> None:
        self.problem, self.trajectory, self.pred_noise = problem, trajectory, pred_noise
        self.form = InputFormat(problem.field.outputs, 1, wide=True) if trajectory is None else trajectory.form
        self.graphs = problem.graphs if trajectory is None else [*trajectory.graphs, trajectory.observations.y]
        self._new = Memo(self._arrange)

    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, Any]:
        new = self._new(X)
        solution, asked = self._solve(hyper, new)
        rank = np.full(len(asked), -1)
        rank[asked] = {"mean": -1, "variance": 0, "covariance": np.arange(len(new))}[wanted]
        firsts, seconds = solution.smooth(rank)
        mean = new.in_cell_order(firsts[asked])
        if wanted == "mean":
            return mean, None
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
