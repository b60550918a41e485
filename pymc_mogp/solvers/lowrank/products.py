"""Sums over features that depend on the hyperparameters, and their closed-form gradient."""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import factorise, finite, fortran, product, product_transposed
from pymc_mogp.backends.routine import NumbaRoutine, inner
from pymc_mogp.solvers.lowrank.regression import PullBack, SufficientStatistics

JITTER = 1e-10
"""The share by which the variances of inducing values grow. They stay jointly normal, so the bound stays one."""

_ROWS = 256  # at a time, to stay in the processor's cache


@inner
def _inverse_root(K: np.ndarray) -> np.ndarray:
    """Return the upper triangular ``W`` with ``Wᵀ K W = I``, or NaN."""
    m = len(K)
    U, W = K.copy(), np.zeros((m, m))
    for i in range(m):
        U[i, i] = 1.0 if U[i, i] == 0.0 else U[i, i] * (1.0 + JITTER)  # a value that is always zero: any pivot will do
        W[i, i] = 1.0
    if m:
        fortran("dtrsm", "L", "L", "N", "N", m, m, 1.0 if finite(factorise(U)) else np.nan, U, m, W, m)
    return W


def inverse_root() -> Callable:
    """Return the routine for ``W``."""

    def inverse_root(K: np.ndarray) -> tuple:
        return (_inverse_root(K),)

    return inverse_root


def _products() -> Callable:
    def products(
        raw: np.ndarray, K: np.ndarray, weight: np.ndarray, targets: np.ndarray, row: np.ndarray, bounds: np.ndarray
    ) -> tuple:
        M = raw.shape[1]
        N, T = targets.shape
        W = _inverse_root(K)
        scaled = np.empty((N, M + T))
        sums = np.zeros((len(bounds) - 1, M + T, M + T))
        for k in range(len(sums)):
            for start in range(bounds[k], bounds[k + 1], _ROWS):
                count = min(_ROWS, bounds[k + 1] - start)
                for i in range(start, start + count):
                    root, source, target = np.sqrt(weight[i]), raw[row[i]], scaled[i]
                    for j in range(M):
                        target[j] = root * source[j]
                    for t in range(T):
                        target[M + t] = root * targets[i, t]
                if len(W):
                    fortran("dtrmm", "L", "L", "N", "N", M, count, 1.0, W, M, scaled[start], M + T)
                fortran("dsyrk", "L", "N", M + T, count, 1.0, scaled[start], M + T, 1.0, sums[k], M + T)
            for i in range(M + T):
                for j in range(i):
                    sums[k, i, j] = sums[k, j, i]
        return sums, scaled, W

    return products


def _reverse() -> Callable:
    def reverse(
        raw: np.ndarray,
        K: np.ndarray,
        weight: np.ndarray,
        targets: np.ndarray,
        row: np.ndarray,
        bounds: np.ndarray,
        sums: np.ndarray,
        scaled: np.ndarray,
        W: np.ndarray,
        dsums: np.ndarray,
    ) -> tuple:
        M = raw.shape[1]
        N, T = targets.shape
        m = len(W)
        draw, dweight, dtargets = np.zeros(raw.shape), np.empty(N), np.empty((N, T))
        D, moment = np.empty((M + T, M + T)), np.zeros((m, m))
        for k in range(len(sums)):
            for i in range(M + T):
                for j in range(M + T):
                    D[i, j] = dsums[k, i, j] + dsums[k, j, i]
            if m:  # moment += Φᵀ dΦ; then D leads from whitened features to the gradient in raw ones
                fortran("dgemm", "N", "N", m, m, M + T, 1.0, D, M + T, sums[k], M + T, 1.0, moment, m)
                fortran("dtrmm", "L", "L", "T", "N", m, M + T, 1.0, W, m, D, M + T)
            for start in range(bounds[k], bounds[k + 1], _ROWS):
                pulled = product(scaled[start : min(start + _ROWS, bounds[k + 1])], D)
                for i in range(start, start + len(pulled)):
                    root, total = np.sqrt(weight[i]), 0.0
                    own, source, target = pulled[i - start], raw[row[i]], draw[row[i]]
                    for j in range(M):
                        target[j] += root * own[j]
                        total += own[j] * source[j]
                    for t in range(T):
                        dtargets[i, t] = root * own[M + t]
                        total += own[M + t] * targets[i, t]
                    dweight[i] = 0.5 * total / root
        # dK = −W H Wᵀ, where H is the upper triangle of Φᵀ dΦ with half of its diagonal.
        for i in range(m):
            for j in range(m):
                moment[i, j] *= -1.0 if j > i else -0.5 if j == i else 0.0
        dK = product(W, product_transposed(moment, W)) if m else moment
        for i in range(m):
            dK[i, i] *= 1.0 + JITTER
        return draw, dK, dweight, dtargets

    return reverse


def whitened_sums(
    raw: np.ndarray,
    K: np.ndarray,
    row: np.ndarray,
    channel: np.ndarray | None,
    weight: np.ndarray,
    targets: np.ndarray,
    p: int,
) -> tuple[SufficientStatistics, PullBack]:
    """Return the sums over the features ``raw[row] @ W``, where ``W`` whitens `K` unless that is empty.

    The points come sorted by their `channel`. Without one they fill a grid of sites and `p` outputs, whose one Gram
    matrix then serves all.
    """
    M, T = raw.shape[1], targets.shape[1]
    own = np.tile(M + np.arange(T), (p, 1))  # each channel's targets among the columns of the products
    if channel is None:
        row, weight = row[::p], weight[::p]
        targets = np.hstack([targets[:, 0].reshape(-1, p), targets[::p, 1:]])
        own[:, 0] += np.arange(p)
        own[:, 1:] += p - 1
        bounds, part = np.array([0, len(row)]), np.zeros(p, int)
    else:
        bounds, part = np.searchsorted(channel, np.arange(p + 1)), np.arange(p)
    arguments = raw, K, weight, targets, row, bounds
    products, scaled, W = NumbaRoutine(_products)(*arguments)
    cross = part, own.T
    squares = part[:, None, None], own[:, :, None], own[:, None, :]

    def pull_back(dgram: np.ndarray, dcross: np.ndarray, dsquares: np.ndarray) -> tuple[np.ndarray, ...]:
        dproducts = np.zeros(products.shape)
        dproducts[:, :M, :M] = dgram
        np.add.at(dproducts[..., :M], cross, dcross)
        np.add.at(dproducts, squares, dsquares)
        draw, dK, dweight, dtargets = NumbaRoutine(_reverse)(*arguments, products, scaled, W, dproducts)
        return dtargets[:, : p if channel is None else 1].ravel(), dweight, draw, dK

    count = np.diff(bounds)[part].astype(float)
    return SufficientStatistics(products[:, :M, :M], products[..., :M][cross], products[squares], count), pull_back
