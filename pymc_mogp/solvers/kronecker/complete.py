"""The log density and its gradient when every output is seen at every site.

With few outputs each ``C_j`` is factorised. With many, ``K = Q T Qᵀ`` is made tridiagonal once. ``Q`` is never formed:
it is a product of blocks ``I − V S Vᵀ`` of Householder reflections. The one that starts at row ``k`` of
`reflectors` acts on the indices from ``k + 1``. Applying the blocks to both sides of a symmetric matrix takes
``2n³`` operations, half of what forming ``Q`` and multiplying would.

Both routes take ``K``, ``λ`` and each rotated output's sides `a`, ``(p, R, n)``. They overwrite `a` with ``C_j⁻¹ a_j``,
fill `traces` with ``tr C_j⁻¹K`` and ``tr C_j⁻¹``, and return ``Σ log|C_j|`` and the upper triangle of
``Σ λ_j C_j⁻¹``.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import fortran, product, product_transposed, solve_and_invert, transposed_product
from pymc_mogp.backends.routine import inner
from pymc_mogp.solvers.factor import log_normal
from pymc_mogp.solvers.linear import integrate_rotated, linked
from pymc_mogp.solvers.rotation import rotate, rotate_back


@inner
def tridiagonalise(K: np.ndarray) -> tuple:
    """Return the diagonal of ``T``, the entries beside it, and ``Q`` as `reflectors` and each block's ``S``."""
    n = len(K)
    width = 16 if n < 512 else 48
    reflectors, diagonal, off, tau = K.copy(), np.empty(n), np.zeros(n), np.empty(n)
    work, info = np.empty((8 if n < 512 else 32) * n), np.empty(1, np.int32)
    fortran("dsytrd", "L", n, reflectors, n, diagonal, off, tau, work, len(work), info)
    S = np.empty(((n + width - 2) // width, width, width))
    for block in range(len(S)):
        k = block * width
        count = min(width, n - k - 1)
        for j in range(k, k + count):
            for i in range(k + 1, j + 2):
                reflectors[j, i] = i > j
        fortran("dlarft", "F", "C", n - k - 1, count, reflectors[k, k + 1 :], n, tau[k:], S[block], width)
    return diagonal, off, (reflectors, S)


@inner
def into_basis(Q: tuple, rows: np.ndarray) -> None:
    """Overwrite each of `rows` with ``Qᵀ`` times it."""
    reflectors, S = Q
    p, n = rows.shape
    width = S.shape[1]
    work = np.empty(width * p)
    for block in range(len(S)):
        k = block * width
        m, count, V = n - k - 1, min(width, n - k - 1), reflectors[k, k + 1 :]
        fortran("dlarfb", "L", "T", "F", "C", m, p, count, V, n, S[block], width, rows[0, k + 1 :], n, work, p)


@inner
def out_of_basis(Q: tuple, rows: np.ndarray, M: np.ndarray) -> None:
    """Overwrite each of `rows` with ``Q`` times it, and the upper triangle of symmetric `M` with ``Q M Qᵀ``."""
    reflectors, S = Q
    p, n = rows.shape
    width = S.shape[1]
    W, small = np.empty(width * max(n, p)), np.empty(width * width)
    for block in range(len(S) - 1, -1, -1):
        k = block * width
        m = n - k - 1
        count = min(width, n - k - 1)
        V, corner = reflectors[k, k + 1 :], M[k + 1, k + 1 :]
        fortran("dlarfb", "L", "N", "F", "C", m, p, count, V, n, S[block], width, rows[0, k + 1 :], n, W, p)
        fortran("dlarfb", "L", "N", "F", "C", m, k + 1, count, V, n, S[block], width, M[0, k + 1 :], n, W, n)
        # The corner loses V Wᵀ + W Vᵀ, where W = X − V S Vᵀ X / 2 and X = corner · V Sᵀ.
        fortran("dsymm", "L", "L", m, count, 1.0, corner, n, V, n, 0.0, W, n)
        fortran("dtrmm", "R", "U", "T", "N", m, count, 1.0, S[block], width, W, n)
        fortran("dgemm", "T", "N", count, count, m, 1.0, V, n, W, n, 0.0, small, width)
        fortran("dtrmm", "L", "U", "N", "N", count, count, 1.0, S[block], width, small, width)
        fortran("dgemm", "N", "N", m, count, count, -0.5, V, n, small, width, 1.0, W, n)
        fortran("dsyr2k", "L", "N", m, count, -1.0, V, n, W, n, 1.0, corner, n)


@inner
def _factorise_each(K: np.ndarray, signal: np.ndarray, a: np.ndarray, traces: np.ndarray) -> tuple:
    n, logdet = len(K), 0.0
    C, total = np.empty((n, n)), np.zeros((n, n))
    for j in range(len(a)):
        weight = signal[j]
        for i in range(n):
            row, source = C[i, i:], K[i, i:]
            for k in range(n - i):
                row[k] = weight * source[k]
            row[0] += 1.0
        logdet += solve_and_invert(C, a[j])
        with_kernel, alone = 0.0, 0.0
        for i in range(n):
            row, source, target = C[i, i:], K[i, i:], total[i, i:]
            for k in range(n - i):
                target[k] += weight * row[k]
                with_kernel += 2.0 * row[k] * source[k]
            with_kernel -= row[0] * source[0]
            alone += row[0]
        traces[0, j], traces[1, j] = with_kernel, alone
    return logdet, total


@inner
def _reduce_once(K: np.ndarray, signal: np.ndarray, a: np.ndarray, traces: np.ndarray) -> tuple:
    # K = Q T Qᵀ with T tridiagonal, so that each λ_j T + I costs O(n) to factorise and O(n²) to invert.
    n, logdet = len(K), 0.0
    diagonal, off, Q = tridiagonalise(K)
    M = np.zeros((n, n))
    into_basis(Q, a.reshape(-1, n))
    pivot, link, row = np.empty(n), np.empty(n), np.zeros(n + 1)
    for j in range(len(a)):
        weight, carried = signal[j], 0.0
        for i in range(n):  # L D Lᵀ
            pivot[i] = weight * diagonal[i] + 1.0 - carried
            link[i] = weight * off[i] / pivot[i]
            carried = link[i] * weight * off[i]
            logdet += np.log(pivot[i])
        for s in range(a.shape[1]):
            x, previous = a[j, s], 0.0
            for i in range(1, n):
                x[i] -= link[i - 1] * x[i - 1]
            for i in range(n - 1, -1, -1):
                x[i] = previous = x[i] / pivot[i] - link[i] * previous
        with_kernel, alone, end = 0.0, 0.0, n
        row[n] = 0.0
        for i in range(n - 1, -1, -1):  # the inverse, row by row
            step = -link[i]
            row[i] = 1.0 / pivot[i] + step * step * row[i + 1]
            while end > i + 2 and abs(row[end - 1]) < 1e-100:  # rows decay, and subnormal numbers are slow
                end -= 1
            tail, target = row[i + 1 : end], M[i, i + 1 : end]
            for k in range(end - i - 1):
                tail[k] *= step
                target[k] += weight * tail[k]
            M[i, i] += weight * row[i]
            with_kernel += diagonal[i] * row[i] + 2.0 * off[i] * row[i + 1]
            alone += row[i]
        traces[0, j], traces[1, j] = with_kernel, alone
    out_of_basis(Q, a.reshape(-1, n), M)
    return logdet, M


@inner
def _sides(Pt: np.ndarray, residual: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the sides of each rotated output, ``(p, 1 + m, n)``, given the monomials of each value on a full grid."""
    p, m = len(Pt), features.shape[1]
    n = len(residual) // p
    rotated = product_transposed(Pt, residual.reshape(n, p))
    sides = np.empty((p, 1 + m, n))
    for j in range(p):
        for i in range(n):
            sides[j, 0, i] = rotated[j, i]
        for t in range(m):
            for i in range(n):
                sides[j, 1 + t, i] = features[i * p, t]
    return sides


def complete(reduce: bool) -> Callable:
    """Return the routine, on the route for many outputs if `reduce`."""
    invert = _reduce_once if reduce else _factorise_each

    def kronecker(
        residual: np.ndarray,
        noise_per_value: np.ndarray,
        table: np.ndarray,
        B: np.ndarray,
        noise: np.ndarray,
        prior: np.ndarray,
        features: np.ndarray,
        slot: np.ndarray,
    ) -> tuple:
        n, p, R = len(slot), len(B), 1 + features.shape[1]
        K = np.empty((n, n))
        for i in range(n):
            for k in range(i, n):
                K[i, k] = K[k, i] = table[np.uint32(slot[i, k])]
        signal, Pt, noise_logdet = rotate(B, noise)
        sides = _sides(Pt, residual, features)
        solved, traces, grams = sides.copy(), np.empty((2, p)), np.zeros((p, R, R))
        logdet, total = invert(K, signal, solved, traces)
        for j in range(p):
            fortran("dgemm", "T", "N", R, R, n, 1.0, sides[j], n, solved[j], n, 0.0, grams[j], R)
        mixings, penalty, dprior, links = integrate_rotated(grams, Pt, prior)

        a, weighted = np.empty((p * R, n)), np.empty((p * R, n))
        slopes = np.empty((p, n))
        quadratic = 0.0
        for j in range(p):
            fortran("dgemm", "N", "N", n, R, R, 1.0, solved[j], n, mixings[j], R, 0.0, a[j * R :], n)
            for s in range(R):
                for i in range(n):
                    quadratic += mixings[j, 0, s] * sides[j, s, i] * a[j * R, i]
                    weighted[j * R + s, i] = signal[j] * a[j * R + s, i]
            for i in range(n):
                slopes[j, i] = -a[j * R, i]
        fortran("dgemm", "N", "T", n, n, p * R, 1.0, weighted, n, a, n, -1.0, total, n)
        dtable = np.zeros(len(table))
        for i in range(n):
            total[i, i] *= 0.5
            for k in range(i, n):
                dtable[np.uint32(slot[i, k])] += total[i, k]
        dB = rotate_back(Pt, linked(product_transposed(product(a, K), a), links, p), traces[0])
        dnoise = rotate_back(Pt, linked(product_transposed(a, a), links, p), traces[1])
        dresidual = transposed_product(slopes, Pt).reshape(n * p)
        logp = log_normal(quadratic + logdet + n * noise_logdet + penalty, n * p)
        return logp, dresidual, np.zeros(n * p), dtable, dB, dnoise, dprior

    return kronecker
