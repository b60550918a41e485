"""The two forms of `StateSpace.evaluate`. Both differentiate their arguments up to `prior`."""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import product, product_transposed, transposed_product
from pymc_mogp.solvers.factor import log_normal, symmetric
from pymc_mogp.solvers.linear import integrate, integrate_rotated, linked
from pymc_mogp.solvers.rotation import rotate, rotate_back
from pymc_mogp.solvers.statespace.adjoint import backward
from pymc_mogp.solvers.statespace.filter import cross_covariance, forward
from pymc_mogp.solvers.statespace.transition import SDEBlock, coefficients, pattern

Array = np.ndarray


def joint(p: int, sde: tuple[SDEBlock, ...], m: int) -> Callable:
    """Return the routine with one filter for all outputs. It reads only the diagonal of `noise`."""
    prepare, *_, unmixed, mix = forward(p, sde, "density", m)
    gradient = backward(p, sde, False, m)

    def statespace(
        residual: Array,
        noise_per_value: Array,
        weights: Array,
        B: Array,
        rates: Array,
        noise: Array,
        steps: Array,
        prior: Array,
        features: Array,
        source: Array,
        moved: Array,
        output: Array,
    ) -> tuple:
        N, slots = len(residual), len(weights)
        cross, variances = cross_covariance(weights, B, source), np.empty(N)
        for i in range(N):
            variances[i] = noise[output[i], output[i]] + noise_per_value[i]
        dcross, drates, dsteps = np.zeros(len(cross)), np.zeros(len(rates)), np.zeros(N)
        series = steps, moved, output, variances, residual, features.reshape(N * m)
        model = unmixed(cross, rates, rates)
        length, checkpoints, history, gram = prepare(model, series)
        mixing, penalty, dprior = integrate(gram, prior)
        model, prepared = mix(model, mixing, checkpoints), (length, checkpoints, history)
        deviance, dnoise_per_value, dsides = gradient(model, series, prepared, rates, (dcross, drates, dsteps))
        dweights, dB, dnoise = np.zeros(slots), np.zeros(B.shape), np.zeros((p, p))
        for i in range(N):
            dnoise[output[i], output[i]] += dnoise_per_value[i]
        for o in range(p):
            for a in range(slots):
                for i in range(p):
                    dweights[a] += dcross[(o * slots + a) * p + i] * B[source[a], o, i]
                    dB[source[a], o, i] += dcross[(o * slots + a) * p + i] * weights[a]
        for g in range(len(B)):
            symmetric(dB[g])
        return (
            log_normal(deviance + penalty, N),
            dsides[0],
            dnoise_per_value,
            dweights,
            dB,
            drates,
            dnoise,
            dsteps,
            dprior,
        )

    return statespace


def rotated(sde: tuple[SDEBlock, ...], m: int) -> Callable:
    """Return the routine with one small filter an output, for one ``B`` and no gaps."""
    prepare, *_, unmixed, mix = forward(1, sde, "density", m)
    gradient = backward(1, sde, False, m)
    fill, R = coefficients(sde), 1 + m
    start, entries, _, _ = pattern(sde)
    first, row, column = start[:-1].copy(), entries[:, 0].copy(), entries[:, 1].copy()

    def rotated_statespace(
        residual: Array,
        noise_per_value: Array,
        weights: Array,
        B: Array,
        rates: Array,
        noise: Array,
        steps: Array,
        prior: Array,
        features: Array,
        source: Array,
        moved: Array,
        output: Array,
    ) -> tuple:
        N, p, slots = len(residual), len(noise), len(weights)
        n = N // p
        signal, Pt, noise_logdet = rotate(B[0], noise)
        z = product_transposed(Pt, residual.reshape(n, p))
        gaps, ones, always, zeros = np.empty(n), np.empty(n), np.empty(n, np.bool_), np.zeros(n, np.int32)
        monomials, cross, grams = np.empty(n * m), np.empty((p, slots)), np.empty((p, R, R))
        for i in range(n):
            gaps[i], ones[i], always[i] = steps[i * p], 1.0, True
            for t in range(m):
                monomials[i * m + t] = features[i * p, t]
        starts = []
        for j in range(p):
            for k in range(slots):
                cross[j, k] = signal[j] * weights[k]
            series = gaps, always, zeros, ones, z[j], monomials
            length, checkpoints, history, gram = prepare(unmixed(cross[j], rates, rates), series)
            starts.append(checkpoints)
            for s in range(R):
                for t in range(R):
                    grams[j, s, t] = gram[s, t]
        mixings, penalty, dprior, links = integrate_rotated(grams, Pt, prior)

        dweights, drates, dgaps, a = np.zeros(slots), np.zeros(len(rates)), np.zeros(n), np.empty((p * R, n))
        dsignal, traces, total = np.zeros(p), np.zeros((2, p)), n * noise_logdet + penalty
        for j in range(p):
            model = mix((cross[j], rates, rates), mixings[j], starts[j])
            dcross = np.zeros(slots)
            series, prepared = (gaps, always, zeros, ones, z[j], monomials), (length, starts[j], history)
            deviance, dvariances, dsides = gradient(model, series, prepared, rates, (dcross, drates, dgaps))
            total += deviance
            for k in range(slots):
                dweights[k] += signal[j] * dcross[k]
                dsignal[j] += weights[k] * dcross[k]
            trace = 0.0
            for i in range(n):
                z[j, i] = dsides[0, i]
                trace -= 2.0 * dvariances[i]
            for s in range(R):
                for i in range(n):
                    a[j * R + s, i] = dsides[s, i]
                    trace += dsides[s, i] ** 2
            traces[1, j] = trace

        # aᵀ K a needs no filter: carry the sums Σ φ(t_i − t_k) w a_k along, for half of K.
        width = p * R
        sums, moving = np.zeros((slots, width)), np.empty((slots, width))
        half, phi = np.zeros((n, width)), np.empty(len(row))
        own = np.empty(width)
        for i in range(n):
            fill(phi, 0, rates, gaps[i])
            for j in range(width):
                own[j] = a[j, i]
            for k in range(slots):
                for j in range(width):
                    moving[k, j] = weights[k] * own[j]
            for e in range(len(row)):
                for j in range(width):
                    moving[row[e], j] += phi[e] * sums[column[e], j]
            sums, moving = moving, sums
            for k in first:
                for j in range(width):
                    half[i, j] += 2.0 * sums[k, j] - weights[k] * own[j]
        moment = linked(product(a, half), links, p)
        symmetric(moment)
        for j in range(p):
            moment[j, j] = 2.0 * dsignal[j]
        dB = rotate_back(Pt, moment, traces[0]).reshape(1, p, p)
        dnoise = rotate_back(Pt, linked(product_transposed(a, a), links, p), traces[1])
        dresidual = transposed_product(z, Pt).reshape(N)
        # Without delays or uneven noise, `steps` and `noise_per_value` are data, and their gradients are never read.
        return log_normal(total, N), dresidual, np.zeros(N), dweights, dB, drates, dnoise, np.zeros(N), dprior

    return rotated_statespace
