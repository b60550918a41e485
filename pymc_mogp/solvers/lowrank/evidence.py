"""The compiled evidence of a regression on ``M`` features, with its gradient.

Feature ``j`` has one weight an output, with covariance ``P_j = Σ_g spectra[g, j] B[g] = F_j F_jᵀ``. The weights are
``F u`` for standard normal ``u``, whose posterior precision is ``A = I + Fᵀ Λ F``, with ``Λ_o = gram_o / variance_o``.
Nothing inverts ``P``, so a spectrum may underflow and ``B`` may be singular. Arrays put the latent ``a`` first, then
the output ``o``, then the feature.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import factorise, finite, fortran
from pymc_mogp.backends.native import inner
from pymc_mogp.solvers.gaussian import log_normal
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
def _precision(spectra: np.ndarray, B: np.ndarray, variances: np.ndarray, gram: np.ndarray) -> tuple:
    """Return the features kept, their Gram matrices, ``F``, its inverse, and the upper triangles of ``A``'s blocks."""
    kept, part = _seen(spectra, B, variances, gram)
    p, m, separable = len(variances), len(kept), len(B) == 1 and len(gram) == 1
    F, inverse = _rotated(spectra[0], B[0], variances, kept) if separable else _triangular(spectra, B, kept)
    width = 1 if separable else p
    A = np.zeros((p // width, width * m, width * m))
    for a in range(p):
        for i in range(m):
            row = A[a // width, a % width * m + i]
            for b in range(a, a + 1 if separable else p):
                target = row[b % width * m :]
                for o in range(0 if separable else b, p):
                    scale, products, loadings = F[a, o, i] / variances[o], part[o % len(part), i], F[b, o]
                    for j in range(m):
                        target[j] += scale * products[j] * loadings[j]
            row[a % width * m + i] += 1.0
    return kept, part, F, inverse, A


@inner
def _solve(A: np.ndarray, F: np.ndarray, kept: np.ndarray, cross: np.ndarray, variances: np.ndarray) -> tuple:
    """Invert `A` in place. Return the mean of ``u``, ``(R, p, m)``, and ``R log|A| − uᵀA u``."""
    (R, p, _), m, size, info = cross.shape, len(kept), A.shape[1], np.empty(1, np.int32)
    pull = np.zeros((R, p, m))
    for r in range(R):
        for a in range(p):
            for o in range(p):
                for j in range(m):
                    pull[r, a, j] += F[a, o, j] * cross[r, o, kept[j]] / variances[o]
    u, deviance = pull.copy(), 0.0
    for k in range(len(A)):
        deviance += R * factorise(A[k])
        if finite(deviance):
            fortran("dpotrs", "L", size, R, A[k], size, u[0, k], p * m, info)
            fortran("dpotri", "L", size, A[k], size, info)
    for r in range(R):
        for a in range(p):
            for j in range(m):
                deviance -= u[r, a, j] * pull[r, a, j]
    return u, deviance


@inner
def _second_moment(inverted: np.ndarray, F: np.ndarray, mean: np.ndarray, o: int) -> np.ndarray:
    """Return a matrix whose symmetric part is the posterior's ``Σ_r E[w wᵀ]`` for output `o`."""
    (R, p, m), width = mean.shape, len(F) // len(inverted)
    moment = np.zeros((m, m))
    for i in range(m):
        target = moment[i]
        for r in range(R):
            scale, others = mean[r, o, i], mean[r, o]
            for j in range(m):
                target[j] += scale * others[j]
        for a in range(p if width == 1 else o + 1):
            scale, row = 2.0 * R * F[a, o, i], inverted[a // width, a % width * m + i]
            target[i] -= 0.5 * scale * row[a % width * m + i] * F[a, o, i]
            for b in range(a, a + 1 if width == 1 else o + 1):
                start = i if b == a else 0
                rest, entries, loadings = target[start:], row[b % width * m + start :], F[b, o, start:]
                for j in range(m - start):
                    rest[j] += scale * entries[j] * loadings[j]
    return moment


@inner
def _prior_gradient(inverted: np.ndarray, inverse: np.ndarray, u: np.ndarray, j: int) -> np.ndarray:
    """Return the gradient in ``P_j``: ``F⁻ᵀ Σ_r (E[u uᵀ] − I) F⁻¹ / 2``."""
    (R, p, m), width = u.shape, len(inverse) // len(inverted)
    half, dP = np.zeros((p, p)), np.zeros((p, p))
    for a in range(p):
        for b in range(p):
            excess = -R if a == b else 0.0
            if a // width == b // width:
                excess += R * inverted[a // width, min(a, b) % width * m + j, max(a, b) % width * m + j]
            for r in range(R):
                excess += u[r, a, j] * u[r, b, j]
            for o in range(p):
                half[a, o] += 0.5 * excess * inverse[b, o, j]
    for a in range(p):
        for o in range(p):
            for other in range(p):
                dP[o, other] += inverse[a, o, j] * half[a, other]
    return dP


def evidence() -> Callable:
    """Return the routine for the log density, then its gradient in all arguments but `count`."""

    def evidence(
        spectra: np.ndarray,
        B: np.ndarray,
        variances: np.ndarray,
        gram: np.ndarray,
        cross: np.ndarray,
        squares: np.ndarray,
        count: np.ndarray,
    ) -> tuple:
        kept, part, F, inverse, A = _precision(spectra, B, variances, gram)
        u, deviance = _solve(A, F, kept, cross, variances)
        (R, p, m), mean, total = u.shape, np.zeros(u.shape), 0.0
        dspectra, dB, dvariances = np.zeros(spectra.shape), np.zeros(B.shape), np.empty(p)
        dgram, dcross, dsquares = np.zeros(gram.shape), np.zeros(cross.shape), np.empty(p)
        for o in range(p):
            precision, misfit = 1.0 / variances[o], squares[o]
            for r in range(R):
                for j in range(m):
                    for a in range(p):
                        mean[r, o, j] += F[a, o, j] * u[r, a, j]
                    dcross[r, o, kept[j]] = precision * mean[r, o, j]
                    misfit -= 2.0 * mean[r, o, j] * cross[r, o, kept[j]]
            moment = _second_moment(A, F, mean, o)
            for i in range(m):
                row, products, target = moment[i], part[o % len(part), i], dgram[o % len(part), kept[i]]
                for j in range(m):
                    misfit += row[j] * products[j]
                for j in range(m):
                    target[np.uint32(kept[j])] -= 0.5 * precision * row[j]
            dvariances[o], dsquares[o] = 0.5 * precision * (precision * misfit - count[o]), -0.5 * precision
            deviance += precision * squares[o] + count[o] * np.log(variances[o])
            total += count[o]
        for j in range(m):
            dP = _prior_gradient(A, inverse, u, j)
            for g in range(len(B)):
                for o in range(p):
                    for other in range(p):
                        dspectra[g, kept[j]] += dP[o, other] * B[g, o, other]
                        dB[g, o, other] += dP[o, other] * spectra[g, kept[j]]
        return log_normal(deviance, total), dspectra, dB, dvariances, dgram, dcross, dsquares

    return evidence


def precision() -> Callable:
    """Return the routine for the features kept, ``F``, its inverse and the blocks of ``A``."""

    def precision(spectra: np.ndarray, B: np.ndarray, variances: np.ndarray, gram: np.ndarray) -> tuple:
        kept, _, F, inverse, A = _precision(spectra, B, variances, gram)
        return kept, F, inverse, A

    return precision
