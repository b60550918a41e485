"""For a linear equation `ODEGP` is an ordinary GP. Here it is written out densely, in unscaled derivatives."""

import numpy as np
from scipy.special import factorial

from pymc_mogp.dynamics.ode.problem import ODESolution, TimePoints
from pymc_mogp.dynamics.ode.tape import POSITION, SHARE, STEP, columns
from pymc_mogp.models.trace import at_point
from tests.dynamics.ode_problems import Case


def forced(u, t, params):
    return [u[1] + np.sin(t), -params[0] * u[0] - params[1] * u[1]]


LINEAR = Case(forced, np.array([1.0, 0.5]), np.array([1.3, 0.2]), np.array([0.3, 0.35, 1.0, 1.0, 1.9, 2.4]), 1e-4)


def chosen_grid(gp, end):
    """The times, steps and variance factors that the solver chooses for its data and a query at `end`."""
    at = at_point([], None, None)
    _, settings, series = gp._likelihood.observed(at)
    nodes = ODESolution(
        gp._problem, at, settings, TimePoints(*map(np.append, series, [end, 2, 0, 0], strict=True))
    ).nodes
    return nodes[:, POSITION] * settings[STEP], nodes[:, SHARE] * settings[STEP], nodes[:, columns(2, 4).w :][:, :2]


def moments(gp, times, q=4):
    """The mean and covariance of the solution of `LINEAR` at `times`, given only the equation at each node.

    The state at every time is a linear map of one vector of white noise, from which each node projects two directions.
    """
    grid, steps, w = chosen_grid(gp, times.max())
    kappa, j, D = w / steps[:, None] ** (2 * q + 1), np.arange(q + 1), 2 * (q + 1)
    stops, lag = np.unique(np.r_[grid, times].round(12)), np.abs(j - j[:, None])
    means, roots = np.zeros((len(stops), D)), np.zeros((len(stops), D, len(stops) * D))
    wide = np.where(j < 2, 0.0, 1e4 ** ((q + 1 - j) / (q - 1))) * (factorial(j) / steps[0] ** j) ** 2
    means[0, :4], roots[0, :, :D] = (
        np.r_[LINEAR.u0, forced(LINEAR.u0, 0, LINEAR.truth)],
        np.diag(np.kron(wide, w[0]) ** 0.5),
    )
    equation = np.c_[-np.array([[0, 1], -LINEAR.truth]), np.eye(2), np.zeros((2, D - 4))]
    for k, dt in enumerate(np.diff(stops), 1):
        A = np.kron(np.triu(dt**lag / factorial(lag)), np.eye(2))
        L = (dt ** (q + 0.5 - j) / factorial(q - j))[:, None] * np.linalg.cholesky(1 / (2 * q + 1 - j - j[:, None]))
        means[k], roots[k] = A @ means[k - 1], A @ roots[k - 1]
        roots[k, :, k * D : (k + 1) * D] = np.kron(L, np.diag(kappa[np.searchsorted(grid, stops[k] - 1e-9)] ** 0.5))
        if stops[k] in grid.round(12):
            for row, value in zip(equation, [np.sin(stops[k]), 0.0], strict=True):
                direction = row @ roots[k]
                gain = roots @ direction / (direction @ direction)
                means, roots = means + gain * (value - row @ means[k]), roots - gain[..., None] * direction
    wanted = np.searchsorted(stops, times.round(12))
    root = np.vstack(roots[wanted, :2])
    return means[wanted, :2].ravel(), root @ root.T
