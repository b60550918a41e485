"""What the low-rank solver needs of a kind of features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At
from pymc_mogp.solvers.lowrank.regression import Prior
from pymc_mogp.solvers.lowrank.totals import Reducer
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.system import Selection, System


class Features(ABC):
    """``f(x, o) ≈ Σ_j φ_j(x) w[o, j]``, for the groups of `system`."""

    system: System
    size: int
    """``M``."""
    spans: Sequence[np.ndarray]
    """For each spectrum of `prior`, the features at which it is not zero."""
    per_row: bool = False
    """The features read the output index, and all outputs share one set of weights."""
    remainder: bool = False
    """The prior stays exact, and what the features leave of it counts against them, as in Titsias's bound."""
    reducer: Reducer | None = None
    """The way to sum over the features, if they do not depend on the hyperparameters."""

    @property
    def channels(self) -> int:
        """The number of weights that a feature has."""
        return 1 if self.per_row else self.system.outputs

    def monomials(self, points: Points) -> np.ndarray:
        """Return the linear terms' targets at `points`. With one channel for all outputs, they are the whole design."""
        linear = self.system.linear
        return linear.design(points).toarray() if self.per_row else linear.at_points(points)

    @abstractmethod
    def describe(self) -> str:
        """Name the features."""

    @abstractmethod
    def prior(self, components: Selection | None = None) -> Prior:
        """Return, as graphs, the prior of the weights that `components` have; by default of all."""

    @abstractmethod
    def graph(self, X: Variable) -> tuple[Variable, Any]:
        """Return raw features at `X`, ``(n, M)``, and the covariance that whitens them, or an empty matrix."""

    @abstractmethod
    def reducer_at(self, at: At, components: Selection | None = None) -> Reducer:
        """Return the features through which `components` read their weights, at one value of the hyperparameters."""

    def prior_at(self, at: At, components: Selection | None = None) -> Prior:
        """Evaluate `prior`."""
        return Prior(*at(self._prior, components))

    def require(self, X: np.ndarray, name: str) -> None:  # noqa: B027
        """Raise if the features do not reach the inputs `X`."""

    def _prior(self, components: Selection | None) -> list[Variable]:
        return list(self.prior(components))
