"""Coordinates in which a posterior is close to the standard normal distribution.

Much of a GP's posterior is lopsided on the sampler's scale. Where the data cannot tell a noise from zero, a correlation
from one, or a term from none, that variable has a long tail on one side and a wall on the other, where NUTS diverges.
So each variable is first bent, by as much as its two sides differ. Then the curvature at the peak whitens them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.inference.objective import Density, Objective
from pymc_mogp.inference.peak import Peak, climb

MOST_VARIABLES = 1000
"""Beyond so many, the curvature is not taken."""

_KNEE = 3.0  # the bend is a logarithm for about so many e-folds, and then straight
_PROBE = 2.0  # standard deviations
_SHARE = 0.4  # of the third derivative over the second: a half suits a half-normal variable, and a third a gamma one


@dataclass(frozen=True, eq=False)
class Chart:
    """The vector of `objective` is ``centre + width · bend(shift + root @ z)``."""

    objective: Objective
    centre: np.ndarray
    width: np.ndarray | float = 1.0
    skew: np.ndarray | None = None
    """Positive where the wall is above. It is never quite zero."""
    shift: np.ndarray | float = 0.0
    root: np.ndarray | None = None

    @classmethod
    def around(cls, objective: Objective, peak: Peak) -> Chart:
        """Return the chart that fits `peak`."""
        width = np.linalg.norm(peak.root, axis=1)
        probes = _PROBE * (peak.root @ peak.root.T) / width[:, None]  # the other variables follow along the ridge
        drops = np.array([[peak.logp - objective(peak.x + side * u)[0] for side in (1, -1)] for u in probes])
        skew = _SHARE * 1.5 / _PROBE * np.subtract(*np.log(np.clip(drops, 0.2, 50)).T)
        bent = cls(objective, peak.x, width, np.where(abs(skew) < 1e-3, 1e-3, skew))
        top = climb(bent.density, 0 * peak.x, peak.root / width[:, None])
        return replace(bent, shift=top.x, root=top.root)

    @property
    def is_close(self) -> bool:
        """Whether the density falls roughly as the standard normal one does, at a few typical points."""
        if self.root is None:
            return False
        Z, top = np.random.default_rng(0).standard_normal((5, len(self.centre))), self.density(0 * self.centre)[0]
        return bool(np.median([(top - self.density(z)[0]) / (z @ z / 2) for z in Z]) < 2)

    def graphs(self, z: Variable) -> tuple[Variable, Variable]:
        """Return the vector at `z`, and the log Jacobian up to a constant."""
        if self.skew is None:
            return self.centre + z, pt.constant(0.0, dtype="float64")
        level = np.logaddexp(0, _KNEE)
        t = self.shift + (z if self.root is None else pt.dot(self.root, z))
        w = _KNEE + level * (1 + np.exp(-_KNEE)) * self.skew * t
        height = pt.log(pt.softplus(w) / level)
        return self.centre + self.width / self.skew * height, -pt.sum(pt.softplus(-w) + height)

    def at(self, graphs: Sequence[Variable], z: Variable) -> list[Variable]:
        """Return `graphs`, which are of the value variables, at `z`."""
        return self.objective.at(graphs, self.graphs(z)[0])

    def logp(self, z: Variable) -> Variable:
        """Return the log density of `z`."""
        x, log_jacobian = self.graphs(z)
        return self.objective.at([self.objective.logp], x)[0] + log_jacobian

    @cached_property
    def density(self) -> Density:
        """`logp` as a function."""
        z = pt.tensor("z", shape=self.centre.shape, dtype="float64")
        return Density({z: self.centre.shape}, self.logp(z), self.objective.tick, self.objective.mode)
