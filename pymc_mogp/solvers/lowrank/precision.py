"""The posterior precision of the whitened weights of a regression on ``M`` features.

Feature ``j`` has one weight an output, with covariance ``P_j = Σ_g spectra[g, j] B[g] = F_j F_jᵀ``. The weights are
``F u`` for standard normal ``u``, whose posterior precision is ``A = I + Fᵀ Λ F``, with ``Λ_o = gram_o / variance_o``.
Nothing inverts ``P``, so a spectrum may underflow and ``B`` may be singular. Arrays put the latent ``a`` first, then
the output ``o``, then the feature.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.native import inner
from pymc_mogp.solvers.rotation import rotate

_UNSEEN = 1e-14  # signal over noise, summed over the data, below which a feature is left at its prior
_FLOOR = 1e-14  # the smallest relative pivot of P


@inner
def _seen(spectra: np.ndarray, B: np.ndarray, variances: np.ndarray, gram: np.ndarray) -> tuple:
    """Return the features that the data say anything about, at least one, and their part of `gram`."""
    kept, m = np.zeros(spectra.shape[1], np.int64), 0
    for j in range(len(kept)):
        signal = 0.0
        for g in range(len(B)):
            for o in range(len(variances)):
                signal += spectra[g, j] * B[g, o, o] * gram[o % len(gram), j, j] / variances[o]
        if not abs(signal) < _UNSEEN:
            kept[m] = j
            m += 1
    m = max(m, 1)
    part = np.empty((len(gram), m, m))
    for k in range(len(gram)):
        for i in range(m):
            for j in range(m):
                part[k, i, j] = gram[k, kept[i], np.uint32(kept[j])]
    return kept[:m], part


@inner
def _rotated(spectrum: np.ndarray, B: np.ndarray, variances: np.ndarray, kept: np.ndarray) -> tuple:
    """Return ``F`` and its inverse for one ``B``, such that outputs with one `gram` have independent latents."""
    p = len(B)
    noise, F, inverse = np.zeros((p, p)), np.empty((p, p, len(kept))), np.empty((p, p, len(kept)))
    for o in range(p):
        noise[o, o] = variances[o]
    signal, Pt, logdet = rotate(B, noise)
    for a in range(p):
        for j in range(len(kept)):
            root = np.sqrt(spectrum[kept[j]] * max(signal[a], _FLOOR * signal[p - 1])) + 0.0 * logdet
            for o in range(p):
                F[a, o, j] = root * variances[o] * Pt[a, o]
                inverse[a, o, j] = Pt[a, o] / root if root > 0.0 else 0.0
    return F, inverse


@inner
def _triangular(spectra: np.ndarray, B: np.ndarray, kept: np.ndarray) -> tuple:
    """Return the Cholesky factor of each ``P_j``, and its inverse."""
    p = B.shape[1]
    F, inverse = np.zeros((p, p, len(kept))), np.zeros((p, p, len(kept)))
    for j in range(len(kept)):
        for o in range(p):
            for a in range(o + 1):
                entry = 0.0
                for g in range(len(B)):
                    entry += spectra[g, kept[j]] * B[g, o, a]
                rest = entry
                for b in range(a):
                    rest -= F[b, o, j] * F[b, a, j]
                F[a, o, j] = rest * inverse[a, a, j] if a < o else np.sqrt(max(rest, _FLOOR * entry) + 0.0 * rest)
            inverse[o, o, j] = 1.0 / F[o, o, j] if F[o, o, j] > 0.0 else 0.0
            for a in range(o):
                for b in range(a, o):
                    inverse[o, a, j] -= inverse[o, o, j] * F[b, o, j] * inverse[b, a, j]
    return F, inverse


@inner
def assemble(spectra: np.ndarray, B: np.ndarray, variances: np.ndarray, gram: np.ndarray) -> tuple:
    """Return the features kept, ``F``, its inverse, and the upper triangles of ``A``'s blocks."""
    kept, part = _seen(spectra, B, variances, gram)
    p, m, separable = len(variances), len(kept), len(B) == 1 and len(gram) == 1
    F, inverse = _rotated(spectra[0], B[0], variances, kept) if separable else _triangular(spectra, B, kept)
    width = 1 if separable else p
    A = np.zeros((p // width, width * m, width * m))
    for a in range(p):
        for i in range(m):
            row = A[a // width, a % width * m + i]
            for b in range(a, a + 1 if separable else p):
                start = i if b == a else 0
                target = row[b % width * m + start :]
                for o in range(0 if separable else b, p):
                    scale, products, loadings = (
                        F[a, o, i] / variances[o],
                        part[o % len(part), i, start:],
                        F[b, o, start:],
                    )
                    for j in range(m - start):
                        target[j] += scale * products[j] * loadings[j]
            row[a % width * m + i] += 1.0
    return kept, F, inverse, A


def precision() -> Callable:
    """Return the routine for the features kept, ``F``, its inverse and the blocks of ``A``."""

    def precision(spectra: np.ndarray, B: np.ndarray, variances: np.ndarray, gram: np.ndarray) -> tuple:
        return assemble(spectra, B, variances, gram)

    return precision
