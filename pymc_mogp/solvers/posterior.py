"""Predictions and leave-out terms at one value of the hyperparameters, with the linear terms integrated out.

A solver leaves those terms out of ``C``, and answers for the ``1 + K`` right-hand sides ``[r, H]``: the residual, then
the design. The base class makes one answer of them, by the equations of universal kriging under a proper prior.
"""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.cov.linear import LinearTerms
from pymc_mogp.cov.structure import GPStructure, Selection
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.factor import Cholesky, square_root

Wanted = Literal["mean", "variance", "covariance"]

type MeanAndSpread = tuple[np.ndarray, np.ndarray]
"""Means, and as `Wanted` an empty array, the variances or the covariance."""

NO_SPREAD = np.empty(0)

_HELD = 2**23  # means over all sides, held at once


def draw_linear(
    hyper: Hyperparameters, linear: LinearTerms, components: Selection, points: Points, rng: np.random.Generator
) -> np.ndarray | float:
    """Draw the linear terms of `components` at `points` from the prior."""
    if not linear.components & components:
        return 0.0
    root = square_root(hyper.value(linear.covariance(components)))
    return linear.design(points) @ (root @ rng.standard_normal(root.shape[1]))


class Posterior(ABC):
    """The covariance of `structure` at the training `points`, ready for solving."""

    chunk: int = 2**62
    """The most new points that `moments` should get at once, unless their covariance is wanted."""

    def __init__(self, structure: GPStructure, points: Points, hyper: Hyperparameters) -> None:
        self.structure, self.points, self.hyper = structure, points, hyper
        self._posteriors: dict[Selection, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    @abstractmethod
    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        """Condition the groups of `components` at `new` on each side.

        Return the means, ``(M, 1 + K)``, and their spread.
        """

    @abstractmethod
    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``C⁻¹[r, H]``, and the block of ``C⁻¹`` for each row of `members`, as `leave_out` does."""

    @abstractmethod
    def projected(self) -> np.ndarray:
        """Return ``HᵀC⁻¹[r, H]``. It is asked for after `moments` or `solutions`, and only if there is a design."""

    def predict(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        """Return the conditional mean of `components` at `new`, and their spread."""
        chunk = min(self.chunk, _HELD // (1 + self.structure.linear.size))
        if wanted != "covariance" and len(new) > chunk:
            spans = (slice(start, start + chunk) for start in range(0, len(new), chunk))
            parts, variances = zip(*(self.predict(components, new.part(s), wanted) for s in spans), strict=True)
            return np.concatenate(parts), np.concatenate(variances)
        means, spread = self.moments(components, new, wanted)
        if not self.structure.linear.size:
            return means[:, 0], spread
        loadings, centre = self.loadings(components, new, means)
        if wanted != "mean":
            spread += loadings @ loadings.T if wanted == "covariance" else np.einsum("ik,ik->i", loadings, loadings)
        return means[:, 0] + loadings @ centre, spread

    def leave_out(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision times the residual, and its block for each row of `members`, ``(rows, k, k)``.

        `members`, ``(rows, k)``, lists points that share an input, padded with −1. Padding gets any value.
        """
        alphas, blocks = self.solutions(members)
        if not self.structure.linear.size:
            return alphas[:, 0], blocks
        whole, _, centre = self._posterior(frozenset())
        lost = alphas[:, 1:] @ whole.T
        return alphas[:, 0] - lost @ centre, blocks - np.einsum("rak,rbk->rab", lost[members], lost[members])

    def loadings(self, components: Selection, new: Points, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``R`` and ``z``, given the `means` of `moments`. The coefficients add ``R (z + ε)`` to the first."""
        whole, own, centre = self._posterior(components)
        return self.structure.linear.design(new) @ own.T - means[:, 1:] @ whole.T, centre

    def _posterior(self, components: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return ``Tᵀ``, ``T′ᵀ`` and ``z``: the coefficients are ``T (z + ε)``, and ``T′`` gives `components`' part."""
        if components not in self._posteriors:
            linear, projected = self.structure.linear, self.projected()
            own, rest = (self._root(part) for part in (linear.components & components, linear.components - components))
            Ft = np.vstack([own, rest])
            factor = Cholesky(np.eye(len(Ft)) + Ft @ projected[:, 1:] @ Ft.T)
            whole = factor.whiten(Ft)
            self._posteriors[components] = whole, factor.whiten(np.vstack([own, 0 * rest])), whole @ projected[:, 0]
        return self._posteriors[components]

    def _root(self, components: Selection) -> np.ndarray:
        """Return ``Fᵀ`` for the prior covariance of some coefficients, with a row of zeros so that it has one."""
        linear = self.structure.linear
        zeros = np.zeros((1, linear.size))
        return (
            np.vstack([square_root(self.hyper.value(linear.covariance(components))).T, zeros]) if components else zeros
        )
