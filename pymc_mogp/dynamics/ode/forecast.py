"""Predictions from an ODE, with or without data."""

from typing import Any

import numpy as np

from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.evaluate import At
from pymc_mogp.dynamics.ode.problem import Problem, Series, Solution, SolverError
from pymc_mogp.dynamics.ode.process import Trajectory, queries, undefined
from pymc_mogp.models.predictive import Query
from pymc_mogp.solvers.conditioned import Wanted
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.points import Points, arrange

_MOST = 1000  # wanted times that count towards the grid when there are no data: more only read it more densely


class Forecast(Query):
    """The solution given the data of `process`, if there is one, with fresh noise if `pred_noise`."""

    def __init__(self, problem: Problem, process: Trajectory | None, pred_noise: bool) -> None:
        self.problem, self.process, self.pred_noise = problem, process, pred_noise
        self.form = Form(problem.field.outputs, 1, wide=True) if process is None else process.form
        self.graphs = problem.graphs if process is None else [*process.graphs, process.data.y]
        self._new = Memo(self._arrange)

    def moments(self, at: At, X: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, Any]:
        new = self._new(X)
        solution, asked = self._solve(at, new)
        rank = np.full(len(asked), -1)
        rank[asked] = {"mean": -1, "variance": 0, "covariance": np.arange(len(new))}[wanted]
        firsts, seconds = solution.smooth(rank)
        mean = new.in_cell_order(firsts[asked])
        if wanted == "mean":
            return mean, None
        spread = seconds[:, 0] if wanted == "variance" else seconds + np.triu(seconds, 1).T
        diagonal = spread if wanted == "variance" else np.einsum("ii->i", spread)
        diagonal[:] = np.maximum(diagonal, 0.0) + self._noise(at, new)
        return mean, new.in_cell_order(spread)

    def draw(self, at: At, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        new = self._new(X)
        try:
            solution, asked = self._solve(at, new)
        except SolverError as error:
            return undefined(error, len(new))
        noise = np.sqrt(self._noise(at, new)) * rng.standard_normal(len(new))
        return new.in_cell_order(solution.draw(rng)[asked] + noise)

    def _solve(self, at: At, new: Points) -> tuple[Solution, np.ndarray]:
        """Return the solution over the data and `new`, merged by time, and which of its points are `new`."""
        series = queries(new, self.form.outputs)
        if self.process is None:
            settings = self.problem.settings(new.inputs[:, 0], _MOST)
        else:
            _, settings, observed = self.process.observed(at)
            order = np.argsort(np.concatenate([observed.times, series.times]), kind="stable")
            series = Series(*(np.concatenate(parts)[order] for parts in zip(observed, series, strict=True)))
        return Solution(self.problem, at, settings, series), series.output >= self.form.outputs

    def _arrange(self, X: np.ndarray) -> Points:
        return arrange(self.form, "Xnew", X)

    def _noise(self, at: At, new: Points) -> Any:
        return at.value(self.process.variances)[new.output] if self.process and self.pred_noise else 0.0
