"""The compiled evidence of a regression on ``M`` features, with its gradient.

Feature ``j`` has one weight an output, with covariance ``P_j = Σ_g spectra[g, j] B[g] = F_j F_jᵀ``. The weights are
``F u`` for standard normal ``u``, whose posterior precision is ``A = I + Fᵀ Λ F``, with ``Λ_o = gram_o / variance_o``.
Nothing inverts ``P``, so a spectrum may underflow and ``B`` may be singular. Arrays put the latent ``a`` first, then
the output ``o``, then the feature.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import (
    factorise,
    finite,
    fortran,
    invert_factor,
    product,
    product_transposed,
    transposed_product,
)
from pymc_mogp.backends.routine import inner
from pymc_mogp.solvers.factor import log_normal
from pymc_mogp.solvers.linear import integrate
from pymc_mogp.solvers.rotation import rotate

Array = np.ndarray

_UNSEEN = 1e-14  # signal over noise, summed over the data, below which a feature is left at its prior
_FLOOR = 1e-14  # the smallest relative pivot of P


@inner
def _seen(spectra: Array, B: Array, variances: Array, gram: Array) -> tuple:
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
def _rotated(spectrum: Array, B: Array, variances: Array, kept: Array) -> tuple:
    """Return ``F`` and its inverse for one ``B``, such that outputs with one `gram` have independent latents."""
    p = len(B)
    noise, F, inverse = np.zeros((p, p)), np.empty((p, p, len(kept))), np.empty((p, p, len(kept)))
    for o in range(p):
        noise[o, o] = variances[o]
    signal, Pt, logdet = rotate(B, noise)
    for a in range(p):
        for j in range(len(kept)):
            root = np.sqrt(spectrum[kept[j]] * max(signal[a], _FLOOR * signal[p - 1])) if finite(logdet) else np.nan
            for o in range(p):
                F[a, o, j] = root * variances[o] * Pt[a, o]
                inverse[a, o, j] = Pt[a, o] / root if root > 0.0 else 0.0
    return F, inverse


@inner
def _triangular(spectra: Array, B: Array, kept: Array) -> tuple:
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
                if a < o:
                    F[a, o, j] = rest * inverse[a, a, j]
                else:
                    F[o, o, j] = np.sqrt(max(rest, _FLOOR * entry)) if finite(rest) else np.nan
            inverse[o, o, j] = 1.0 / F[o, o, j] if F[o, o, j] > 0.0 else 0.0
            for a in range(o):
                for b in range(a, o):
                    inverse[o, a, j] -= inverse[o, o, j] * F[b, o, j] * inverse[b, a, j]
    return F, inverse


@inner
def assemble(spectra: Array, B: Array, variances: Array, gram: Array) -> tuple:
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
                    scale = F[a, o, i] / variances[o]
                    products, loadings = part[o % len(part), i, start:], F[b, o, start:]
                    for j in range(m - start):
                        target[j] += scale * products[j] * loadings[j]
            row[a % width * m + i] += 1.0
    return kept, F, inverse, A


def precision() -> Callable:
    """Return the routine for the features kept, ``F``, its inverse and the blocks of ``A``."""

    def precision(spectra: Array, B: Array, variances: Array, gram: Array) -> tuple:
        return assemble(spectra, B, variances, gram)

    return precision


@inner
def _invert_factor(U: Array) -> None:
    """Invert the upper triangle of `U` in place, by doubling. OpenBLAS's `dtrtri` takes twice as long."""
    n, size = len(U), 8
    for i in range(n - 1, -1, -1):
        U[i, i] = 1.0 / U[i, i]
        for j in range(min(i - i % size + size, n) - 1, i, -1):
            total = 0.0
            for k in range(i + 1, j + 1):
                total += U[i, k] * U[k, j]
            U[i, j] = -U[i, i] * total
    while size < n:
        for i in range(0, n - size, 2 * size):
            j, rest = i + size, min(size, n - i - size)
            fortran("dtrmm", "L", "L", "N", "N", rest, size, -1.0, U[j, j:], n, U[i, j:], n)
            fortran("dtrmm", "R", "L", "N", "N", rest, size, 1.0, U[i, i:], n, U[i, j:], n)
        size *= 2


@inner
def _solve(A: Array, F: Array, kept: Array, cross: Array, variances: Array) -> tuple:
    """Factorise `A` in place. Return for each side ``A u`` and the mean of ``u``, ``(R, p m)``, then ``log|A|``."""
    R, p, _ = cross.shape
    m = len(kept)
    size = A.shape[1]
    info = np.empty(1, np.int32)
    pull = np.zeros((R, p * m))
    for r in range(R):
        for a in range(p):
            for o in range(p):
                for j in range(m):
                    pull[r, a * m + j] += F[a, o, j] * cross[r, o, kept[j]] / variances[o]
    u, logdet = pull.copy(), 0.0
    for k in range(len(A)):
        logdet += factorise(A[k])
        if finite(logdet):
            fortran("dpotrs", "L", size, R, A[k], size, u[0, k * m :], p * m, info)
    return pull, u, logdet


@inner
def _sides(cross: Array, squares: Array) -> tuple:
    """Return `cross` for the sides ``[r, H]``, ``(R, p, M)``, and the side that each output's targets belong to."""
    T, p, M = cross.shape
    monomials = squares.shape[1] - 1
    sides, place = np.zeros((T + (p - 1) * monomials, p, M)), np.empty((p, T), np.int64)
    for o in range(p):
        for t in range(T):
            place[o, t] = t + o * monomials * (t > 0)
            for j in range(M):
                sides[place[o, t], o, j] = cross[t, o, j]
    return sides, place


@inner
def _mixing(pull: Array, u: Array, squares: Array, place: Array, variances: Array, prior: Array) -> tuple:
    """Return `integrate` for the sides, and the deviance of the data without ``log|C|``."""
    gram = product_transposed(pull[: 1 + len(prior)], u[: 1 + len(prior)])
    for i in range(len(gram)):
        for j in range(len(gram)):
            gram[i, j] = -gram[i, j]
    for o in range(len(squares)):
        for s in range(squares.shape[1]):
            for t in range(squares.shape[1]):
                gram[place[o, s], place[o, t]] += squares[o, s, t] / variances[o]
    mixing, deviance, dprior = integrate(gram, prior)
    for i in range(len(gram)):
        for j in range(len(gram)):
            deviance += mixing[0, i] * gram[i, j] * mixing[0, j]
    for r in range(len(gram), len(u)):  # further replicates
        for j in range(u.shape[1]):
            deviance -= pull[r, j] * u[r, j]
    return mixing, deviance, dprior


@inner
def _mix(mixing: Array, sides: Array, transposed: bool) -> None:
    """Apply `mixing`, or its transpose, to the first of `sides`, ``(R, size)``."""
    count = len(mixing)
    mixed = transposed_product(mixing, sides[:count]) if transposed else product(mixing, sides[:count])
    for k in range(count):
        for j in range(sides.shape[1]):
            sides[k, j] = mixed[k, j]


@inner
def _covariances(A: Array, p: int, whole: bool) -> Array:
    """Return each feature's block of ``A⁻¹``, ``(m, p, p)``. If `whole`, the factors in `A` become all of it."""
    size, width, info = A.shape[1], p // len(A), np.empty(1, np.int32)
    m = size // width
    blocks = np.zeros((m, p, p))
    for k in range(len(A)):
        if whole:
            invert_factor(A[k])
            fortran("dlauum", "L", size, A[k], size, info)
        else:
            _invert_factor(A[k])
        for j in range(m):
            for b in range(width):
                for a in range(b + 1):
                    left, right = A[k, a * m + j, b * m + j :], A[k, b * m + j, b * m + j :]
                    entry = left[0]
                    if not whole:
                        entry = 0.0
                        for i in range(len(left)):
                            entry += left[i] * right[i]
                    blocks[j, k + a, k + b] = blocks[j, k + b, k + a] = entry
    return blocks


@inner
def _second_moment(inverted: Array, F: Array, mean: Array, o: int, replicates: int) -> Array:
    """Return a matrix whose symmetric part is the posterior's ``Σ_r E[w wᵀ]`` for output `o`."""
    R, p, m = mean.shape
    width = len(F) // len(inverted)
    moment = np.zeros((m, m))
    for i in range(m):
        target = moment[i]
        for r in range(R):
            scale, others = mean[r, o, i], mean[r, o]
            for j in range(m):
                target[j] += scale * others[j]
        for a in range(p if width == 1 else o + 1):
            scale = 2.0 * replicates * F[a, o, i]
            row = inverted[a // width, a % width * m + i]
            target[i] -= 0.5 * scale * row[a % width * m + i] * F[a, o, i]
            for b in range(a, a + 1 if width == 1 else o + 1):
                start = i if b == a else 0
                rest, entries, loadings = target[start:], row[b % width * m + start :], F[b, o, start:]
                for j in range(m - start):
                    rest[j] += scale * entries[j] * loadings[j]
    return moment


@inner
def _prior_gradient(
    spectra: Array, B: Array, kept: Array, F: Array, inverse: Array, u: Array, blocks: Array, replicates: int
) -> tuple:
    """Return the gradients in `spectra` and `B`, and in the log variance of each output's weights, negated.

    Feature ``j`` has ``dP = F⁻ᵀ H F⁻¹``, with ``H = Σ_r (E[u uᵀ] − I) / 2``.
    """
    R, p, m = u.shape
    dspectra, dB, dscale = np.zeros(spectra.shape), np.zeros(B.shape), np.zeros(p)
    half = np.empty((p, p))  # H F⁻¹
    for j in range(m):
        for a in range(p):
            half[a] = 0.0
            for b in range(p):
                excess = replicates * (blocks[j, a, b] - (a == b))
                for r in range(R):
                    excess += u[r, a, j] * u[r, b, j]
                for o in range(p):
                    half[a, o] += 0.5 * excess * inverse[b, o, j]
        for o in range(p):
            for other in range(p):
                dP = 0.0
                for a in range(p):
                    dP += inverse[a, o, j] * half[a, other]
                for g in range(len(B)):
                    dspectra[g, kept[j]] += dP * B[g, o, other]
                    dB[g, o, other] += dP * spectra[g, kept[j]]
            for a in range(p):
                dscale[o] -= half[a, o] * F[a, o, j]
    return dspectra, dB, dscale


def evidence() -> Callable:
    """Return the routine for the log density, then its gradient in all arguments up to `prior`.

    The gradient in `gram` takes all of ``A⁻¹``, and is left at zero unless `gram_varies`.
    """

    def evidence(
        spectra: Array,
        B: Array,
        variances: Array,
        gram: Array,
        cross: Array,
        squares: Array,
        prior: Array,
        count: Array,
        gram_varies: Array,
    ) -> tuple:
        kept, F, inverse, A = assemble(spectra, B, variances, gram)
        sides, place = _sides(cross, squares)
        pull, solved, logdet = _solve(A, F, kept, sides, variances)
        mixing, deviance, dprior = _mixing(pull, solved, squares, place, variances, prior)
        R, p, _ = sides.shape
        m = len(kept)
        targets = squares.shape[1]
        replicates = R - len(prior)
        deviance += replicates * logdet
        _mix(mixing, solved, False)
        u = solved.reshape(R, p, m)
        blocks = _covariances(A, p, gram_varies[()])
        dspectra, dB, dvariances = _prior_gradient(spectra, B, kept, F, inverse, u, blocks, replicates)
        dgram, dcross, dsquares = np.zeros(gram.shape), np.zeros(cross.shape), np.empty(squares.shape)
        mean, total = np.zeros((R, p, m)), 0.0
        for r in range(R):
            for a in range(p):
                for o in range(p):
                    for j in range(m):
                        mean[r, o, j] += F[a, o, j] * u[r, a, j]
        pulled, weights = mean.copy(), transposed_product(mixing, mixing)
        _mix(mixing, pulled.reshape(R, p * m), True)
        for o in range(p):
            # Scaling an output's values, weights and noise alike changes only the Jacobian, which gives dvariances.
            precision, misfit = 1.0 / variances[o], 0.0
            for s in range(targets):
                for t in range(targets):
                    misfit += weights[place[o, s], place[o, t]] * squares[o, s, t]
                    dsquares[o, s, t] = -0.5 * precision * weights[place[o, s], place[o, t]]
            for t in range(len(cross)):
                for j in range(m):
                    dcross[t, o, kept[j]] = precision * pulled[place[o, t], o, j]
                    misfit -= pulled[place[o, t], o, j] * cross[t, o, kept[j]]
            dvariances[o] = precision * (dvariances[o] + 0.5 * (precision * misfit - count[o]))
            deviance += count[o] * np.log(variances[o])
            total += count[o]
            if gram_varies[()]:
                moment = _second_moment(A, F, mean, o, replicates)
                target = dgram[o % len(gram)]
                for i in range(m):
                    for j in range(m):
                        target[kept[i], np.uint32(kept[j])] -= 0.5 * precision * moment[i, j]
        return log_normal(deviance, total), dspectra, dB, dvariances, dgram, dcross, dsquares, dprior

    return evidence
