"""Regression on ``M`` features for ``p`` outputs, from sums over the data, in NumPy."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.solvers.factor import Cholesky, draw_remainder
from pymc_mogp.solvers.lowrank.evidence import evidence, precision


class SufficientStatistics(NamedTuple):
    """All that the regression needs of the data.

    The ``T`` *targets* are the values and then the ``m`` monomials of the linear terms or, without those, independent
    replicates of the values that share the inputs and the prior.
    """

    gram: Tensor
    """``ΦᵀΦ`` for each output, ``(p, M, M)``, or ``(1, M, M)`` if they share it."""
    cross: Tensor
    """``Φᵀ`` times each target, ``(T, p, M)``."""
    squares: Tensor
    """The products among the values and the monomials, over all replicates, ``(p, 1 + m, 1 + m)``."""
    count: Tensor
    """The values in all replicates, ``(p,)``."""

    @classmethod
    def of(cls, features: np.ndarray, Y: np.ndarray) -> SufficientStatistics:
        """Return the sums for one output, given `features`, ``(n, M)``, and `Y`, ``(n,)`` or ``(n, R)``."""
        cross = np.atleast_2d(Y.T @ features)[:, None]
        return cls((features.T @ features)[None], cross, np.full((1, 1, 1), np.vdot(Y, Y)), np.array([float(Y.size)]))


class WeightPrior(NamedTuple):
    """Feature ``j`` has one weight an output, with covariance ``Σ_g spectra[g, j] B[g]``."""

    spectra: Tensor
    """``(G, M)``."""
    B: Tensor
    """``(G, p, p)``."""

    @classmethod
    def of(cls, spectrum: np.ndarray) -> WeightPrior:
        """Return the prior for one output, given each weight's variance."""
        return cls(spectrum[None], np.ones((1, 1, 1)))

    @property
    def matrices(self) -> np.ndarray:
        """Each feature's covariance among the outputs, ``(p, p, M)``."""
        return np.tensordot(self.B, self.spectra, (0, 0))


class Evidence(NamedTuple):
    """The log density of the data, and its gradient in each argument."""

    value: float
    spectra: np.ndarray
    B: np.ndarray
    variances: np.ndarray


def _floats(*arrays: ArrayLike) -> list[np.ndarray]:
    return [np.atleast_1d(np.asarray(array, float)) for array in arrays]


def log_evidence(sums: SufficientStatistics, prior: WeightPrior, variances: ArrayLike) -> Evidence:
    """Return the log density with the weights integrated out, for noise `variances`, ``(p,)``; −inf on failure."""
    arrays = _floats(*prior, variances, *sums[:3], np.zeros((0, 0)), sums.count)
    value, *gradients = NumbaRoutine(evidence)(*arrays, np.array(False))
    return Evidence(float(value), *gradients[:3])


def draw_weights(matrices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw weights, ``(p, M)``, given each feature's covariance, ``(p, p, M)``."""
    return draw_remainder(matrices.T, matrices.diagonal(), rng).T


class WeightPosterior:
    """The weights given the data. With `part`, a summand of `prior`, the methods describe that summand's weights."""

    def __init__(
        self, sums: SufficientStatistics, prior: WeightPrior, variances: ArrayLike, part: WeightPrior | None = None
    ) -> None:
        arrays = _floats(*prior, variances, sums.gram)
        self.kept, F, inverse, blocks = NumbaRoutine(precision)(*arrays)
        self.factors = [Cholesky(block.T) for block in blocks]
        self.whole = part is None
        self.matrices = (prior if part is None else part).matrices
        # The covariance of the whitened weights with those of `part`, (latent, output, feature kept).
        self.loadings = F if part is None else np.einsum("abj,boj->aoj", inverse, self.matrices[..., self.kept])
        self.pull = np.einsum("aoj,roj->ajr", F, sums.cross[..., self.kept] / arrays[2][:, None])
        self.latent = self._by_block(Cholesky.solve, self.pull)

    def explained(self) -> np.ndarray:
        """Return what the weights explain of the products among the targets, ``(R, R)``."""
        return np.tensordot(self.pull, self.latent, ([0, 1], [0, 1]))

    def mean(self) -> np.ndarray:
        """Return the mean, ``(R, p, M)``."""
        return self._weights(self.latent)

    def covariance(self, output: int = 0, other: int = 0) -> np.ndarray:
        """Return the covariance of one output's weights with another's, ``(M, M)``."""
        left, right, m = self.loadings[:, output], self.loadings[:, other], len(self.kept)
        width = len(left) // len(self.factors)
        block = np.diag(-np.einsum("aj,aj->j", left, right))
        for a in np.flatnonzero(left.any(axis=1)):
            start = a - a % width
            rows = self._inverses[a // width].reshape(width, m, width, m)[a % width]
            block += left[a, :, None] * np.einsum("ibj,bj->ij", rows, right[start : start + width])
        covariance = np.diag(self.matrices[output, other])
        covariance[np.ix_(self.kept, self.kept)] += block
        return covariance

    def draw(self, rng: np.random.Generator, count: int | None = None) -> np.ndarray:
        """Return a draw for each target, or for the first `count`, ``(R, p, M)``."""

        def colour(factor: Cholesky, z: np.ndarray) -> np.ndarray:
            return solve_triangular(factor.L, z, trans="T", lower=True, check_finite=False)

        latent = self.latent[..., :count]
        weights = self._weights(latent + self._by_block(colour, rng.standard_normal(latent.shape)))
        free = self.matrices.copy()  # the covariance given the whitened weights
        free[..., self.kept] -= np.einsum("aoj,abj->obj", self.loadings, self.loadings)
        free[..., self.kept] *= not self.whole
        return weights + np.array([draw_remainder(free.T, self.matrices.diagonal(), rng).T for _ in weights])

    @cached_property
    def _inverses(self) -> list[np.ndarray]:
        return [factor.inverse() for factor in self.factors]

    def _by_block(self, function: Callable, columns: np.ndarray) -> np.ndarray:
        parts = columns.reshape(len(self.factors), -1, columns.shape[-1])
        return np.reshape([function(*pair) for pair in zip(self.factors, parts, strict=True)], columns.shape)

    def _weights(self, latent: np.ndarray) -> np.ndarray:
        weights = np.zeros((latent.shape[-1], *self.matrices.shape[1:]))
        weights[..., self.kept] = np.einsum("aoj,ajr->roj", self.loadings, latent)
        return weights


type PullBack = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""From the gradients in `gram`, `cross` and `squares` to those in the residual, the weights, `raw` and `K`."""
