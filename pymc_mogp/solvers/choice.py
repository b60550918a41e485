"""The solvers and approximations that there are, and reading `solver=`."""

from typing import Any

import numpy as np

from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.base import Solver
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.kronecker.solver import Kronecker
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import Inducing
from pymc_mogp.solvers.request import Request
from pymc_mogp.solvers.statespace.solver import PaddedStateSpace, StateSpace

EXACT: list[type[Solver]] = [Kronecker, StateSpace, Dense]


class Exact(Request):
    """The exact solver called `name`, or for ``"auto"`` the cheapest that applies."""

    exact = True
    way_out = (
        "With one input column, Matérn kernels take linear time. Outputs that share their inputs and one B are cheap "
        "too. Otherwise ask for an approximation: solver=Hilbert() or solver=Inducing(count)."
    )

    def __init__(self, name: str) -> None:
        names = ["auto", *(kind.name for kind in EXACT)]
        if not isinstance(name, str) or name not in names:
            raise ValueError(f"`solver` must be one of {names}, Hilbert(...) or Inducing(...), not {name!r}.")
        self.name = name

    def __repr__(self) -> str:
        return repr(self.name)

    def settings(self) -> dict[str, str | int | np.ndarray]:
        return {"name": self.name}

    def candidates(self, structure: GPStructure, observations: Observations) -> list[Solver]:
        return [solver(structure, observations) for solver in EXACT if self.name in ("auto", solver.name)]


AUTO = Exact("auto")


class Quickest(Exact):
    """The exact solver that is soonest through so many `gradients`, with the wait for its compiler counted in."""

    def __init__(self, gradients: int) -> None:
        self.name, self.gradients = "auto", gradients

    def settings(self) -> dict[str, str | int | np.ndarray]:
        return {"gradients": self.gradients}

    def candidates(self, structure: GPStructure, observations: Observations) -> list[Solver]:
        solvers = super().candidates(structure, observations)
        padded = PaddedStateSpace(structure, observations)
        if padded.obstacle():
            return solvers
        return [min(s, padded, key=self.cost) if s.name == padded.name else s for s in solvers]

    def cost(self, solver: Solver) -> float:
        return solver.cost() + solver.compilation() / self.gradients


REQUESTS: list[type[Request]] = [Exact, Quickest, Hilbert, Inducing]
"""The kinds that a saved fit may name."""


def read_request(solver: Any) -> Request:
    """Check the argument `solver`."""
    return solver if isinstance(solver, Request) else Exact(solver)
