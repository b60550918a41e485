"""The result of `solve_pde`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_mogp.dynamics.pde.plot import draw
from pymc_mogp.dynamics.pde.points import read_points
from pymc_mogp.dynamics.pde.problem import PDESystem
from pymc_mogp.dynamics.pde.search import Outcome
from pymc_mogp.dynamics.pde.terms import PointwiseFunction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARGIN = 0.1  # of the points' extent: how far outside them a solution may be read


class PDESolution:
    """The unknowns as smooth functions, and the evidence that they solve the equations.

    Attributes
    ----------
    converged : bool
        Whether the residuals at fresh points are small, a second solution on twice the points agrees within
        ``tol``, and the steady state is stable.
    message : str
        The verdict in words, with the check that failed.
    error : float
        Twice the largest relative difference from the second solution: an estimate, not a bound.
        NaN if the residuals were too large for the comparison to be made.
    history : xarray.Dataset
        Over ``step``: the largest relative change of each unknown and tracked quantity, and the coordinates
        ``run``, ``points``, ``dt`` and ``residual``.
    run : int
        The run of `history` that the solution comes from.
    X : (n, d) array
        The collocation points, with any that refinement added.
    """

    def __init__(self, problem: PDESystem, outcome: Outcome, history: xr.Dataset) -> None:
        self._problem, self._outcome, self.history = problem, outcome, history
        verdict = outcome.verdict
        self.converged, self.error = not verdict.failure, float(verdict.error)
        self.X, self.run = outcome.X, outcome.run
        cut = "" if outcome.finished else " within `max_steps`"
        self.message = (
            f"Converged: the relative error is about {self.error:.0e}."
            if self.converged
            else f"Not converged{cut}: {verdict.failure}."
        )

    def __repr__(self) -> str:
        return (
            f"PDESolution of {', '.join(map(str, self._problem.outputs))} on {len(self.X)} points, after "
            f"{self.history.sizes['step']} steps. {self.message}"
        )

    def predict(self, X: ArrayLike, derivative: int | Sequence[int] = ()) -> xr.Dataset:
        """Each unknown at the points `X`, ``(m, d)``, as a variable over ``point``.

        `derivative` lists the columns to differentiate along, as in ``u["V"].d``: ``(0, 0)`` gives the second
        derivative along column 0.

        Examples
        --------
        >>> solution.predict([0.5])["w"].round(3).item()
        1.0
        """
        columns = np.atleast_1d(derivative).tolist()
        return self.evaluate(lambda u, x: {name: u[name].d(*columns) for name in u}, X)

    def residual(self, X: ArrayLike) -> xr.Dataset:
        """Each equation's residual at `X`, in its own units. An inequality's is 0 where it holds.

        Examples
        --------
        >>> misfit = solution.residual([0.25, 0.75])["poisson"]
        """
        terms = self._problem.equations
        residual = self._dataset(terms, X)
        return residual.assign({name: residual[name].clip(max=0.0) for name in terms.inequalities})

    def evaluate(self, function: Callable, X: ArrayLike) -> xr.Dataset:
        """The quantities that ``function(u, x)`` returns, written like ``equations``, at `X`.

        Examples
        --------
        >>> flux = solution.evaluate(lambda u, x: {"flux": -u["w"].d(0)}, [0.0, 1.0])
        """
        return self._dataset(self._problem.trace(function, "`function`"), X)

    def plot(self) -> Figure:
        """Draw the unknowns, the tracked quantities, the residuals and the history.

        Examples
        --------
        >>> figure = solution.plot()
        """
        quantities = [self.predict, *(lambda X, t=t: self._dataset(t, X) for t in self._problem.tracked)]
        return draw(quantities, self.residual, self._outcome.field.points, self.history, self.converged)

    def _dataset(self, terms: PointwiseFunction, X: ArrayLike) -> xr.Dataset:
        field, columns = self._outcome.field, self._problem.columns
        points = read_points(X, "`X`", columns)
        low, high = field.points.min(axis=0), field.points.max(axis=0)
        beyond = np.maximum(low - points, points - high) > MARGIN * (high - low)
        if beyond.any():
            row, column = np.argwhere(beyond)[0]
            raise ValueError(
                f"Row {row} of `X` has {columns[column]} = {points[row, column]:g}, but the equations were "
                f"solved only from {low[column]:g} to {high[column]:g}."
            )
        values = terms.values(points, field.at(points, terms.slots))
        return xr.Dataset(
            {name: ("point", value) for name, value in values.items()},
            {name: ("point", column) for name, column in zip(columns, points.T, strict=True)},
        )
