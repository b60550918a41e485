"""Making standard normal numbers into draws of a single-output kernel, in linear time.

The filter's innovations are the Cholesky factor of ``K + jitter · k(0) · I``, applied to each row of `Z`.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.routine import inner
from pymc_mogp.solvers.latent import STALE
from pymc_mogp.solvers.statespace.adjoint import backward
from pymc_mogp.solvers.statespace.filter import forward
from pymc_mogp.solvers.statespace.transition import SDEBlock, pattern


@inner
def _series(weights: np.ndarray, first: np.ndarray, steps: np.ndarray, jitter: float) -> tuple:
    variance, n = 1e-300, len(steps)
    for k in first:
        variance += jitter * weights[k]
    return steps, np.full(n, True), np.zeros(n, np.int32), np.full(n, variance)


def apply_cholesky(sde: tuple[SDEBlock, ...], jitter: float) -> Callable:
    """Return the routine from ``weights, rates, Z, steps`` to the draws, shaped like `Z`, ``(r, n)``."""
    _, replay, D, area, first, unmixed, _ = forward(1, sde, "generate")
    filled, length = len(pattern(sde).entries), 256

    def apply_filter(weights: np.ndarray, rates: np.ndarray, Z: np.ndarray, steps: np.ndarray) -> tuple:
        if Z.shape[1] != len(steps):
            raise ValueError(STALE)
        n = len(steps)
        F = np.empty(Z.shape)
        shared = _series(weights, first, steps, jitter)
        history = np.empty(0), np.empty(length * filled), np.empty(length * (D + 3)), np.empty(0), np.empty(area)
        V, model = history[2], unmixed(weights, rates, rates)
        for c in range(len(Z)):
            S = np.zeros(area)
            series = (shared[0], shared[1], shared[2], shared[3], Z[c], steps)
            for low in range(0, n, length):
                high = min(low + length, n)
                replay(model, series, S, low, high, history)
                for j in range(high - low):
                    F[c, low + j] = V[j * (D + 3) + D] + V[j * (D + 3) + D + 2]
        return (F,)

    return apply_filter


def apply_cholesky_vjp(sde: tuple[SDEBlock, ...], jitter: float) -> Callable:
    """Return the routine that takes the same and the draws' cotangent, to the first three's gradients."""
    gradient = backward(1, sde, True)
    prepare, _, _, _, first, unmixed, _ = forward(1, sde, "generate")

    def reverse_filter(
        weights: np.ndarray, rates: np.ndarray, Z: np.ndarray, steps: np.ndarray, dF: np.ndarray
    ) -> tuple:
        n = len(steps)
        dZ = np.empty(Z.shape)
        shared = _series(weights, first, steps, jitter)
        sums, dvariance = (np.zeros(len(weights)), np.zeros(len(rates)), np.zeros(n)), 0.0
        model = unmixed(weights, rates, rates)
        for c in range(len(Z)):
            series = shared[0], shared[1], shared[2], shared[3], Z[c], steps
            _, dvariances, dvalues = gradient(model, series, prepare(model, series)[:3], dF[c], sums)
            for i in range(n):
                dZ[c, i] = dvalues[0, i]
                dvariance += dvariances[i]
        for k in first:
            sums[0][k] += jitter * dvariance
        return sums[0], sums[1], dZ

    return reverse_filter
