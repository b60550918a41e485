"""What `solver=` asks for: a `Request`, which resolves to a `Solver` once it sees the model and the data."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.machine import memory_limit, reserve
from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.base import Solver


class ApproximationWarning(UserWarning):
    """An approximation is too coarse for the hyperparameters in use."""


class Check(NamedTuple):
    """The verdict on an approximation."""

    ok: bool
    error: float
    """What the lack of resolution costs the predictive means: root mean square, as a share of the output's sd."""
    message: str
    enough: Request
    """An approximation that would do; the present one if it does."""
    reaches: bool = True
    """Whether it covers the new inputs that were asked about."""

    def __str__(self) -> str:
        return self.message


class Request(ABC):
    """A choice among solvers. It never changes: `settle` returns a new one."""

    exact: ClassVar[bool] = False
    sums: ClassVar[bool] = False
    """Whether data that are not in memory may enter as sums."""
    way_out: ClassVar[str]
    """What to do if all candidates need too much memory."""

    @abstractmethod
    def candidates(self, structure: GPStructure, observations: Observations) -> list[Solver]:
        """Return the solvers to choose from."""

    @abstractmethod
    def settings(self) -> dict[str, str | int | np.ndarray]:
        """Return the arguments that make this request again."""

    def settle(self, structure: GPStructure, observations: Observations) -> Request:
        """Return this request with every size filled in. Raise if it does not apply."""
        return self

    def check(
        self, structure: GPStructure, observations: Observations, draws: list[Hyperparameters], new: np.ndarray | None
    ) -> Check | None:
        """Judge a settled approximation at `draws` of the hyperparameters, and for the `new` inputs, ``(m, d)``."""
        return None

    def coarser(self) -> Request | None:
        """Return a slightly cheaper approximation, if there is one."""
        return None

    def cost(self, solver: Solver) -> float:
        """Return the seconds that count against `solver` for one gradient."""
        return solver.cost()

    def resolve(self, structure: GPStructure, observations: Observations, latent: bool = False) -> Solver:
        """Return the candidate that is cheapest for the log density, or for `Solver.latent`, with the reason."""
        solvers = self.candidates(structure, observations)
        obstacles = {solver: solver.obstacle() for solver in solvers}
        costs = {s: s.latent_cost() if latent else self.cost(s) for s in solvers if obstacles[s] is None}
        if not costs:
            raise refusal(solvers[0].name, obstacles[solvers[0]])
        sizes = {solver: solver.latent_memory() if latent else solver.memory() for solver in costs}
        best = min(costs, key=lambda s: (max(sizes[s], memory_limit()), costs[s]))
        reserve(sizes[best], f"For {len(best.points):,} values, the {best.name} solver", self.way_out)
        others = [
            f"not {s.name}: {obstacles[s] or f'estimated at {costs[s] / costs[best]:,.1f}× the time'}"
            for s in solvers
            if s is not best
        ]
        best.reason = "; ".join([best.describe(), *(others or ["as requested"])])
        return best

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        ours, theirs = self.settings(), other.settings()
        return ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)

    def __hash__(self) -> int:
        return hash(type(self))


def refusal(name: str, obstacle: str | None) -> ValueError:
    """Return the error for a model that the solver called `name` cannot take."""
    return ValueError(f"The {name} solver does not apply: {obstacle}.")
