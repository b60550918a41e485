"""Integrating out the coefficients of the linear terms, inside the compiled log densities.

With coefficients ``β ~ N(0, P)`` and the design ``H``, the covariance of the values is ``C + H P Hᵀ``.
A solver treats ``[r, H]`` as ``1 + K`` right-hand sides, and their Gram matrix under
``C⁻¹`` gives the posterior ``β ~ N(β̂, T Tᵀ)``. The sides are then *mixed* into ``[r − H β̂, H T]``. With ``α_k`` the
solutions for those, the gradient in ``C`` is ``(Σ α_k α_kᵀ − C⁻¹) / 2``, which the solver contracts as for one.

The formulas are those of Rasmussen and Williams (2006), section 2.7.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import factorise, fortran, product, product_transposed, transposed_product
from pymc_mogp.backends.routine import inner
from pymc_mogp.solvers.factor import pivoted_root

_INDEFINITE = 1e-6  # the share of a variance that a square root may miss


@inner
def _root(P: np.ndarray) -> np.ndarray:
    """Return ``Fᵀ``, with ``F Fᵀ = P``, after a first column of zeros. NaN unless `P` is positive semi-definite."""
    K = len(P)
    variances, padded = np.empty(K), np.zeros((K, 1 + K))
    for i in range(K):
        variances[i] = P[i, i]
    Ft = pivoted_root(P, variances)
    for i in range(K):
        missed = variances[i]
        for k in range(len(Ft)):
            padded[k, 1 + i] = Ft[k, i]
            missed -= Ft[k, i] ** 2
        if not abs(missed) <= _INDEFINITE * variances[i]:
            padded[0, 1 + i] = np.nan
    return padded


@inner
def integrate(gram: np.ndarray, P: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the mixing, what the coefficients add to the deviance of ``r − H β̂``, and the gradient in `P`.

    `gram` and the mixing are ``(1 + K, 1 + K)``. Row ``k`` of the mixing makes the new side ``k`` from the old ones.
    """
    K = len(P)
    mixing, dP = np.zeros((1 + K, 1 + K)), np.empty((K, K))
    mixing[0, 0] = 1.0
    if K == 0:
        return mixing, 0.0, dP
    # β = F u for standard normal u, whose posterior precision is A = I + Fᵀ G F = L Lᵀ. Then T = F L⁻ᵀ.
    Tt = _root(P)
    W = product(Tt, gram)
    A = product_transposed(W, Tt)
    for i in range(K):
        A[i, i] += 1.0
    penalty = factorise(A)
    fortran("dtrsm", "R", "L", "T", "N", 1 + K, K, 1.0, A, K, Tt, 1 + K)
    fortran("dtrsm", "R", "L", "T", "N", 1 + K, K, 1.0, A, K, W, 1 + K)
    u = np.empty(K)
    for k in range(K):
        u[k] = W[k, 0]
        for j in range(1, 1 + K):
            mixing[0, j] -= u[k] * Tt[k, j]
            mixing[1 + k, j] = Tt[k, j]
    fortran("dtrsm", "L", "L", "T", "N", K, 1, 1.0, A, K, u, K)
    explained = transposed_product(W, W)  # `gram` less this is the Gram matrix under (C + H P Hᵀ)⁻¹
    for i in range(1, 1 + K):
        penalty += u[i - 1] ** 2
        for j in range(1, 1 + K):
            outer = (gram[i, 0] - explained[i, 0]) * (gram[j, 0] - explained[j, 0])
            dP[i - 1, j - 1] = 0.5 * (outer - gram[i, j] + explained[i, j])
    return mixing, penalty, dP


def integration() -> Callable:
    """Return `integrate` as a routine."""

    def integration(gram: np.ndarray, P: np.ndarray) -> tuple:
        return integrate(gram, P)

    return integration


@inner
def integrate_rotated(grams: np.ndarray, Pt: np.ndarray, P: np.ndarray) -> tuple:
    """Return what `integrate` does, for outputs that `Pt` has made independent, and then the *links*.

    Each rotated output has only ``R = 1 + m`` sides, its residual and the monomials, so `grams` and the mixings are
    ``(p, R, R)``. The links, ``(p R, p R)``, weigh the product of two mixed sides in a moment between outputs.
    """
    p, R, _ = grams.shape
    m, size = R - 1, 1 + len(P)
    rotation, weighted = np.zeros((p * R, size)), np.zeros((p * R, size))
    for j in range(p):
        rotation[j * R, 0] = 1.0
        for s in range(R):
            weighted[j * R + s, 0] = grams[j, s, 0]
            for o in range(p):
                for t in range(m):
                    rotation[j * R + 1 + t, 1 + o * m + t] = Pt[j, o]
                    weighted[j * R + s, 1 + o * m + t] = grams[j, s, 1 + t] * Pt[j, o]
    gram = transposed_product(rotation, weighted)
    mixing, penalty, dP = integrate(gram, P)
    # The 1 + K mixed sides span only R directions in each output. Gram-Schmidt finds those.
    shares, mixings = product_transposed(rotation, mixing), np.zeros((p, R, R))
    for j in range(p):
        for t in range(R):
            row = shares[j * R + t]
            for s in range(t + 1):
                other, overlap = shares[j * R + s], 0.0
                for k in range(size):
                    overlap += row[k] * other[k]
                mixings[j, s, t] = overlap if s < t else np.sqrt(overlap)
                if overlap == 0.0:
                    continue
                for k in range(size):
                    row[k] = row[k] - overlap * other[k] if s < t else row[k] / mixings[j, t, t]
    return mixings, penalty, dP, product_transposed(shares, shares)


@inner
def linked(moment: np.ndarray, links: np.ndarray, p: int) -> np.ndarray:
    """Return the moment among `p` rotated outputs, given that among all of their mixed sides."""
    R, result = len(links) // p, np.zeros((p, p))
    for i in range(p * R):
        for j in range(p):
            for s in range(j * R, (j + 1) * R):
                result[i // R, j] += moment[i, s] * links[i, s]
    return result
