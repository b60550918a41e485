"""The routines that return the log density and its gradient.

Both take ``weights, B, rates, noise, steps, extra, residual``, which they differentiate, then
``source, moved, output``.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import product_transposed, transposed_product
from pymc_mogp.solvers.gaussian import log_normal, symmetric
from pymc_mogp.solvers.rotation import rotate, rotate_back
from pymc_mogp.solvers.statespace.adjoint import backward
from pymc_mogp.solvers.statespace.atoms import Atom
from pymc_mogp.solvers.statespace.filter import cross_covariance
from pymc_mogp.solvers.statespace.transition import coefficients, pattern

Array = np.ndarray


def joint(p: int, atoms: tuple[Atom, ...]) -> Callable:
    """Return the routine with one filter for all outputs. It reads only the diagonal of `noise`."""
    gradient = backward(p, atoms, False)

    def statespace(
        weights: Array,
        B: Array,
        rates: Array,
        noise: Array,
        steps: Array,
        extra: Array,
        residual: Array,
        source: Array,
        moved: Array,
        output: Array,
    ) -> tuple:
        N, slots = len(residual), len(weights)
        cross, variances = cross_covariance(weights, B, source), np.empty(N)
        for i in range(N):
            variances[i] = noise[output[i], output[i]] + extra[i]
        dcross, drates, dsteps = np.zeros(len(cross)), np.zeros(len(rates)), np.zeros(N)
        series = steps, moved, output, variances, residual
        deviance, dextra, dresidual = gradient((cross, rates, rates), series, rates, (dcross, drates, dsteps))
        dweights, dB, dnoise = np.zeros(slots), np.zeros(B.shape), np.zeros((p, p))
        for i in range(N):
            dnoise[output[i], output[i]] += dextra[i]
        for o in range(p):
            for a in range(slots):
                for i in range(p):
                    dweights[a] += dcross[(o * slots + a) * p + i] * B[source[a], o, i]
                    dB[source[a], o, i] += dcross[(o * slots + a) * p + i] * weights[a]
        for g in range(len(B)):
            symmetric(dB[g])
        return log_normal(deviance, N), dweights, dB, drates, dnoise, dsteps, dextra, dresidual

    return statespace


def rotated(atoms: tuple[Atom, ...]) -> Callable:
    """Return the routine with one small filter an output, for one ``B`` and no gaps."""
    gradient, fill = backward(1, atoms, False), coefficients(atoms)
    start, entries, _, _ = pattern(atoms)
    first, row, column = start[:-1].copy(), entries[:, 0].copy(), entries[:, 1].copy()

    def rotated_statespace(
        weights: Array,
        B: Array,
        rates: Array,
        noise: Array,
        steps: Array,
        extra: Array,
        residual: Array,
        source: Array,
        moved: Array,
        output: Array,
    ) -> tuple:
        N, p, slots = len(residual), len(noise), len(weights)
        n = N // p
        signal, Pt, noise_logdet = rotate(B[0], noise)
        a = product_transposed(Pt, residual.reshape(n, p))
        gaps, ones, always, zeros = np.empty(n), np.empty(n), np.empty(n, np.bool_), np.zeros(n, np.int32)
        for i in range(n):
            gaps[i], ones[i], always[i] = steps[i * p], 1.0, True
        dweights, drates, dgaps = np.zeros(slots), np.zeros(len(rates)), np.zeros(n)
        dsignal, traces, cross, total = np.zeros(p), np.zeros((2, p)), np.empty(slots), n * noise_logdet
        for j in range(p):
            dcross = np.zeros(slots)
            for k in range(slots):
                cross[k] = signal[j] * weights[k]
            series = gaps, always, zeros, ones, a[j]
            deviance, dvariances, dvalues = gradient((cross, rates, rates), series, rates, (dcross, drates, dgaps))
            total += deviance
            for k in range(slots):
                dweights[k] += signal[j] * dcross[k]
                dsignal[j] += weights[k] * dcross[k]
            for i in range(n):
                a[j, i] = dvalues[i]
                traces[1, j] += dvalues[i] ** 2 - 2.0 * dvariances[i]

        # aᵀ K a needs no filter: carry the sums Σ φ(t_i − t_k) w a_k along, for half of K.
        sums, moving, half, phi = (
            np.zeros((slots, p)),
            np.empty((slots, p)),
            np.zeros((p, n)),
            np.empty(len(row)),
        )
        for i in range(n):
            fill(phi, 0, rates, gaps[i])
            for k in range(slots):
                for j in range(p):
                    moving[k, j] = weights[k] * a[j, i]
            for e in range(len(row)):
                for j in range(p):
                    moving[row[e], j] += phi[e] * sums[column[e], j]
            sums, moving = moving, sums
            for k in first:
                for j in range(p):
                    half[j, i] += 2.0 * sums[k, j] - weights[k] * a[j, i]
        moment = product_transposed(a, half)
        symmetric(moment)
        for j in range(p):
            moment[j, j] = 2.0 * dsignal[j]
        dB = rotate_back(Pt, moment, traces[0]).reshape(1, p, p)
        dnoise = rotate_back(Pt, product_transposed(a, a), traces[1])
        dresidual = transposed_product(a, Pt).reshape(N)
        # Without delays or uneven noise, `steps` and `extra` are data, and their gradients are never read.
        return log_normal(total, N), dweights, dB, drates, dnoise, np.zeros(N), np.zeros(N), dresidual

    return rotated_statespace
