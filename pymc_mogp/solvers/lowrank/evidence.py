"""The compiled evidence of a regression on ``M`` features, with its gradient. `precision` has the notation."""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import factorise, finite, fortran, product, product_transposed, transposed_product
from pymc_mogp.backends.native import inner
from pymc_mogp.solvers.gaussian import log_normal
from pymc_mogp.solvers.linear import integrate
from pymc_mogp.solvers.lowrank.precision import assemble


@inner
def _invert_factor(U: np.ndarray) -> None:
    """Invert the upper triangle of `U` in place, by doubling. OpenBLAS's own routine takes twice as long."""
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
def _solve(A: np.ndarray, F: np.ndarray, kept: np.ndarray, cross: np.ndarray, variances: np.ndarray) -> tuple:
    """Factorise `A` in place. Return for each side ``A u`` and the mean of ``u``, ``(R, p m)``, then ``log|A|``."""
    (R, p, _), m, size, info = cross.shape, len(kept), A.shape[1], np.empty(1, np.int32)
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
def _sides(cross: np.ndarray, squares: np.ndarray) -> tuple:
    """Return `cross` for the sides ``[r, H]``, ``(R, p, M)``, and the side that each output's targets belong to."""
    (T, p, M), monomials = cross.shape, squares.shape[1] - 1
    sides, place = np.zeros((T + (p - 1) * monomials, p, M)), np.empty((p, T), np.int64)
    for o in range(p):
        for t in range(T):
            place[o, t] = t + o * monomials * (t > 0)
            for j in range(M):
                sides[place[o, t], o, j] = cross[t, o, j]
    return sides, place


@inner
def _mixing(
    pull: np.ndarray, u: np.ndarray, squares: np.ndarray, place: np.ndarray, variances: np.ndarray, prior: np.ndarray
) -> tuple:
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
def _mix(mixing: np.ndarray, sides: np.ndarray, transposed: bool) -> None:
    """Apply `mixing`, or its transpose, to the first of `sides`, ``(R, size)``."""
    count = len(mixing)
    mixed = transposed_product(mixing, sides[:count]) if transposed else product(mixing, sides[:count])
    for k in range(count):
        for j in range(sides.shape[1]):
            sides[k, j] = mixed[k, j]


@inner
def _covariances(A: np.ndarray, p: int, whole: bool) -> np.ndarray:
    """Return each feature's block of ``A⁻¹``, ``(m, p, p)``. If `whole`, the factors in `A` become all of it."""
    size, width, info = A.shape[1], p // len(A), np.empty(1, np.int32)
    m = size // width
    blocks = np.zeros((m, p, p))
    for k in range(len(A)):
        if whole:
            fortran("dpotri", "L", size, A[k], size, info)
        else:
            _invert_factor(A[k])
        for j in range(m):
            for b in range(width):
                for a in range(b + 1):
                    left, right, entry = A[k, a * m + j, b * m + j :], A[k, b * m + j, b * m + j :], 0.0
                    for i in range(0 if whole else len(left)):
                        entry += left[i] * right[i]
                    blocks[j, k + a, k + b] = blocks[j, k + b, k + a] = left[0] if whole else entry
    return blocks


@inner
def _second_moment(inverted: np.ndarray, F: np.ndarray, mean: np.ndarray, o: int, replicates: int) -> np.ndarray:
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
            scale, row = 2.0 * replicates * F[a, o, i], inverted[a // width, a % width * m + i]
            target[i] -= 0.5 * scale * row[a % width * m + i] * F[a, o, i]
            for b in range(a, a + 1 if width == 1 else o + 1):
                start = i if b == a else 0
                rest, entries, loadings = target[start:], row[b % width * m + start :], F[b, o, start:]
                for j in range(m - start):
                    rest[j] += scale * entries[j] * loadings[j]
    return moment


def evidence() -> Callable:
    """Return the routine for the log density, then its gradient in all arguments up to `prior`.

    The gradient in `gram` takes all of ``A⁻¹``, and is left at zero unless `gram_varies`.
    """

    def evidence(
        spectra: np.ndarray,
        B: np.ndarray,
        variances: np.ndarray,
        gram: np.ndarray,
        cross: np.ndarray,
        squares: np.ndarray,
        prior: np.ndarray,
        count: np.ndarray,
        gram_varies: np.ndarray,
    ) -> tuple:
        kept, F, inverse, A = assemble(spectra, B, variances, gram)
        sides, place = _sides(cross, squares)
        pull, solved, logdet = _solve(A, F, kept, sides, variances)
        mixing, deviance, dprior = _mixing(pull, solved, squares, place, variances, prior)
        (R, p, _), m, targets = sides.shape, len(kept), squares.shape[1]
        replicates = R - len(prior)
        deviance += replicates * logdet
        _mix(mixing, solved, False)
        u, mean, total = solved.reshape(R, p, m), np.zeros((R, p, m)), 0.0
        blocks, half = _covariances(A, p, gram_varies[()]), np.empty((p, p))
        dspectra, dB, dvariances = np.zeros(spectra.shape), np.zeros(B.shape), np.zeros(p)
        dgram, dcross, dsquares = np.zeros(gram.shape), np.zeros(cross.shape), np.empty(squares.shape)
        for j in range(m):
            # dP = F⁻ᵀ H F⁻¹, with H = Σ_r (E[u uᵀ] − I) / 2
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
                    dvariances[o] -= half[a, o] * F[a, o, j]
                    for r in range(R):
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
                moment, target = _second_moment(A, F, mean, o, replicates), dgram[o % len(gram)]
                for i in range(m):
                    for j in range(m):
                        target[kept[i], np.uint32(kept[j])] -= 0.5 * precision * moment[i, j]
        return log_normal(deviance, total), dspectra, dB, dvariances, dgram, dcross, dsquares, dprior

    return evidence
