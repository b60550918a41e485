"""Choosing a solver, and saying why."""

from collections.abc import Callable
from typing import NamedTuple

from pymc_mogp.solvers.base import Solver, memory_limit, reserve
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.kronecker import Kronecker
from pymc_mogp.solvers.statespace import StateSpace
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.system import System

EXACT: dict[str, type[Solver]] = {solver.name: solver for solver in (Kronecker, StateSpace, Dense)}

Request = str | Callable[[System, Points], Solver]
"""``"auto"``, the name of an exact solver, or an approximation, which makes its solver when called."""

_WAY_OUT = (
    "With one input column, Matérn kernels take linear time. Outputs that share their inputs and one B are cheap "
    "too. Otherwise ask for an approximation: solver=Hilbert() or solver=Inducing(count)."
)
_SMALLER = "Ask for a smaller approximation. Hilbert with noise per output needs no memory for the data."


class Choice(NamedTuple):
    """A solver and the reason for it."""

    solver: Solver
    reason: str


def check_request(request: Request) -> None:
    """Raise unless `request` can name a solver."""
    if isinstance(request, type) or (not callable(request) and request not in ("auto", *EXACT)):
        raise ValueError(f"`solver` must be one of {['auto', *EXACT]}, Hilbert(...) or Inducing(...), not {request!r}.")


def choose(system: System, points: Points, request: Request, latent: bool = False) -> Choice:
    """Return the requested solver, or the exact one that is cheapest for the log density, or for `latent`."""
    names = list(EXACT) if request == "auto" else [request]
    solvers = [(name if callable(name) else EXACT[name])(system, points) for name in names]
    obstacles = {solver: solver.obstacle() for solver in solvers}
    costs = {s: s.latent_cost() if latent else s.cost() for s in solvers if obstacles[s] is None}
    if not costs:
        raise ValueError(f"The {solvers[0].name} solver does not apply: {obstacles[solvers[0]]}.")
    sizes = {solver: solver.latent_memory() if latent else solver.memory() for solver in costs}
    best = min(costs, key=lambda s: (max(sizes[s], memory_limit()), costs[s]))
    reserve(
        sizes[best], f"For {len(points):,} values, the {best.name} solver", _SMALLER if callable(request) else _WAY_OUT
    )
    others = [
        f"not {s.name}: {obstacles[s] or f'estimated at {costs[s] / costs[best]:,.1f}× the time'}"
        for s in solvers
        if s is not best
    ]
    return Choice(best, "; ".join([best.describe(), *(others or ["as requested"])]))
