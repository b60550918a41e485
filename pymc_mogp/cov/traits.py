"""One table of what the solvers know of each kernel. It goes by exact type: a subclass may change the formula."""

from math import sqrt
from typing import NamedTuple

from pymc.gp import cov

from pymc_mogp.cov.groups import SameGroup
from pymc_mogp.cov.matern import Matern72, Matern92


class Traits(NamedTuple):
    """The facts about one kind of stationary kernel."""

    name: str
    degree: int | None = None
    """For a Matérn kernel, ``ν − 1/2``: the number of derivatives that its draws have."""
    rate: float = 1.0
    """The factor from the scaled distance to the Matérn argument."""
    periodic: bool = False
    wave: bool = False
    """It is a single cosine."""
    nugget: bool = False
    """It is zero at every lag but zero."""

    @property
    def markov(self) -> bool:
        """Whether a finite state carries it along one input. These formulas also take the distance, not its square."""
        return self.degree is not None or self.wave or self.nugget


TRAITS: dict[type, Traits] = {
    cov.Exponential: Traits("Exponential", 0, 0.5),
    cov.Matern12: Traits("Matérn 1/2", 0),
    cov.Matern32: Traits("Matérn 3/2", 1, sqrt(3)),
    cov.Matern52: Traits("Matérn 5/2", 2, sqrt(5)),
    Matern72: Traits("Matérn 7/2", 3, sqrt(7)),
    Matern92: Traits("Matérn 9/2", 4, 3.0),
    cov.ExpQuad: Traits("ExpQuad"),
    cov.Cosine: Traits("Cosine", periodic=True, wave=True),
    SameGroup: Traits("SameGroup", nugget=True),
    cov.Periodic: Traits("Periodic", periodic=True),
    cov.WrappedPeriodic: Traits("WrappedPeriodic", periodic=True),
}


def traits(kernel: object) -> Traits:
    """Return the entry of `kernel`, or one that promises nothing."""
    return TRAITS.get(type(kernel)) or Traits(type(kernel).__name__)
