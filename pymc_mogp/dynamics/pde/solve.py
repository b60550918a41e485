"""`solve_pde`: reading its arguments, and assembling its result."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from pymc.gp.cov import Covariance
from pytensor.graph import Variable

from pymc_mogp.backends import progress
from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.cov.matern import Matern92
from pymc_mogp.dynamics.pde.points import read_points
from pymc_mogp.dynamics.pde.problem import PDESystem, require_known
from pymc_mogp.dynamics.pde.rows import Rows
from pymc_mogp.dynamics.pde.search import RECORDED, SteadyStateSearch, nearest, too_large
from pymc_mogp.dynamics.pde.solution import PDESolution


def solve_pde(
    equations: Callable[..., Mapping[str, Any]],
    X: ArrayLike,
    outputs: str | Sequence[str],
    cov_func: Any = None,
    guess: Any = None,
    conditions: Sequence[tuple[ArrayLike, Callable[..., Mapping[str, Any]]]] = (),
    evolve: Mapping[str, str] | None = None,
    dt: float = 1.0,
    tol: float = 1e-4,
    max_steps: int = 100,
    track: Callable[..., Mapping[str, Any]] | None = None,
    *,
    positive: str | Sequence[str] = (),
    refine: int = 0,
    progressbar: bool = True,
) -> PDESolution:
    """Find a steady state of a system of nonlinear PDEs, by GP collocation and pseudo-time stepping.

    Parameters
    ----------
    equations : callable
        ``equations(u, x)`` returns a dict of PyTensor residuals, one value a point. ``x`` is ``(n, d)``,
        ``u["V"]`` an unknown, ``u["V"].d(0, 1)`` its derivative along columns 0 and 1, and
        ``u.d(expression, 0)`` that of any expression. A comparison, such as ``u["V"].d(0) >= 0``, is an
        inequality constraint.
    X : array_like, (n, d) or (n,)
        The points at which the equations hold. `Box` makes grids and random points. A DataFrame's column
        names label the results.
    outputs : list of str
        The unknowns' names.
    cov_func : pm.gp.cov.Covariance or dict, optional
        A kernel that `cov.Derivatives` accepts, or one an unknown. By default, Matérn 9/2 with the domain's
        extent as length scales, or twice that with several columns.
    guess : number, callable, dict or PDESolution, optional
        Where to start: a number or a function of the array ``x``, or one an unknown, or a solution to go on
        from. By default 0, or 1 for a `positive` unknown.
    conditions : list of (points, callable)
        Equations or inequalities that hold only at their own points, each written like `equations`.
    evolve : dict, optional
        Maps the name of an equation to the unknown that it advances: the residual is then ``du/dt``. The
        other equations hold at every step.
    dt : float
        The first step in pseudo-time. Later ones grow.
    tol : float
        The relative error to reach.
    max_steps : int
        The most steps in one run.
    track : callable, optional
        Written like `equations`. The change of its quantities at each step enters the history.
    positive : list of str
        Unknowns whose logarithm gets the GP. Equations, guesses and results still use the unknown itself.
    refine : int
        The most rounds of refinement. Each adds a third more points where the residual is largest.
    progressbar : bool

    Returns
    -------
    PDESolution
        The best iterate. If it is not `converged`, a `RuntimeWarning` says why.

    Examples
    --------
    >>> ends = [0.0, 1.0], lambda u, x: {"ends": u["w"]}
    >>> equations = lambda u, x: {"poisson": u["w"].d(0, 0) + 8}
    >>> solution = solve_pde(equations, Box((0, 1)).grid(30), "w", conditions=[ends], progressbar=False)
    """
    check_settings(dt, tol, max_steps, refine)
    points = read_points(X, "`X`")
    columns = [str(c) for c in getattr(X, "columns", [f"x{c}" for c in range(points.shape[1])])]
    points = np.unique(points, axis=0)
    if (flat := np.flatnonzero(np.ptp(points, axis=0) == 0)).size:
        raise ValueError(f"`X` must span a domain, but its column {columns[flat[0]]} holds a single value.")
    problem = PDESystem(equations, conditions, names(outputs), names(positive), evolve or {}, track, columns)
    check_labels(problem)
    rows = Rows(problem, points)
    if refusal := too_large(rows):
        raise ValueError(refusal)
    for terms in [problem.equations, *problem.tracked]:
        terms.require_pointwise(np.vstack([points, points[:1]]))  # an array sized for `X` must fail here

    default = Matern92(len(columns), ls=np.ptp(rows.points, axis=0) * min(len(columns), 2))
    kernels = {name: default if k is None else k for name, k in each(cov_func, problem, "`cov_func`").items()}
    for name, kernel in kernels.items():
        if not isinstance(kernel, Covariance):
            raise TypeError(f"`cov_func` for {name!r} must be a `pm.gp.cov` kernel, not {kernel!r}.")
    resume = guess._outcome.resume if isinstance(guess, PDESolution) else None
    with np.errstate(all="ignore"):
        search = SteadyStateSearch(rows, kernels, read_guess(guess, problem, rows.points), tol, max_steps)
        records = list(progress.track(search.steps(dt, resume, refine), "Solving", progressbar))
    history = xr.Dataset.from_dataframe(pd.DataFrame(records).rename_axis("step")).set_coords(RECORDED)
    solution = PDESolution(problem, nearest(search.outcomes), history)
    if not solution.converged:
        warnings.warn(solution.message, RuntimeWarning, stacklevel=2)
    return solution


def names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def check_settings(dt: float, tol: float, max_steps: int, refine: int) -> None:
    for name, value in {"dt": dt, "tol": tol}.items():
        if not isinstance(value, Real) or not value > 0:
            raise ValueError(f"`{name}` must be a positive number, not {value!r}.")
    for name, value, least in [("max_steps", max_steps, 1), ("refine", refine, 0)]:
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def check_labels(problem: PDESystem) -> None:
    """Raise if two things in one of the results would have the same label."""
    quantities = [*problem.outputs, *(name for terms in problem.tracked for name in terms.names)]
    place = ["point", *problem.columns]
    for labels in [[*quantities, *RECORDED, "step"], quantities + place, problem.equations.names + place]:
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"The name {repeated[0]!r} is taken: a result would hold {labels}.")


def each(given: Any, problem: PDESystem, label: str) -> dict[str, Any]:
    """One entry for each unknown, from a dict of them or a shared one."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(problem.outputs, given)
    require_known(given, problem.outputs, label, "unknowns")
    return {name: given.get(name) for name in problem.outputs}


def read_guess(guess: Any, problem: PDESystem, points: np.ndarray) -> np.ndarray:
    """The starting value of each unknown's GP, ``(outputs, points)``."""
    if isinstance(guess, PDESolution):
        earlier = guess._problem
        if len(earlier.columns) != len(problem.columns):
            raise ValueError(f"`guess` is a solution over {earlier.columns}, but `X` has {problem.columns}.")
        found = earlier.values(earlier.evaluate(guess._outcome.field, points))
        guess = {name: lambda x, values=values: values for name, values in zip(earlier.outputs, found, strict=True)}
    start = np.empty((len(problem.outputs), len(points)))
    for row, (name, given) in zip(start, each(guess, problem, "`guess`").items(), strict=True):
        positive = name in problem.positive
        value = given(points.copy()) if callable(given) else float(positive) if given is None else given
        value = np.asarray(current_value(pt.as_tensor(value)) if isinstance(value, Variable) else value)
        shapes = [(), (len(points),), (len(points), 1)] if callable(given) else [()]
        if value.dtype.kind not in "iuf" or value.shape not in shapes:
            raise ValueError(
                f"The guess for {name!r} must be a number, or a function that gives one for each row of `x`; "
                f"got {value.dtype} of shape {value.shape}."
            )
        row[:] = np.log(value.ravel()) if positive else value.ravel()
        if (bad := np.flatnonzero(~np.isfinite(row))).size:
            needed = "positive and finite" if positive else "finite"
            raise ValueError(f"The guess for {name!r} must be {needed}, but is not at x = {points[bad[0]]}.")
    return start
