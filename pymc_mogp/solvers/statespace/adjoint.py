"""The backward pass that differentiates the filter."""

import functools
from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.routine import inner
from pymc_mogp.backends.simd import aligned, lanes, matrix
from pymc_mogp.solvers.kalman import kalman
from pymc_mogp.solvers.statespace.design import design
from pymc_mogp.solvers.statespace.filter import forward
from pymc_mogp.solvers.statespace.transition import SDEBlock, pattern, rate_gradient, transform


@functools.cache
def backward(p: int, sde: tuple[SDEBlock, ...], generating: bool, m: int = 0) -> Callable:
    """Return ``gradient(model, series, prepared, seed, sums)``, where `prepared` is most of what `prepare` returns.

    It differentiates the log density, or if `generating` the product of `seed` and the data made. It adds the
    gradients in `cross`, `rates` and `steps` to the three arrays of `sums`. It returns ``rᵀC⁻¹r + log|C|`` for the
    first side, and the gradients in `variances` and in that side, ``(1, N)``; with one output, in every side.
    """
    _, replay, D, area, first, _, _ = forward(p, sde, "generate" if generating else "density", m)
    K, count, filled = p * m, len(sde), len(pattern(sde).entries)
    apply = transform(p, sde, True)
    pull = rate_gradient(p, sde)
    _, _, update_vjp, innovation_vjp, _ = kalman(D)
    offset, width, _, update_design_vjp, _, move_design, pull_design = design(p, sde, K)
    add = lanes(D).add
    _, add_design, dot_design = lanes(width)
    kept = K if p == 1 else 0
    add_product, put_line = matrix(D, width).add_product, lanes(8).put

    @inner
    def gradient(model: tuple, series: tuple, prepared: tuple, seed: np.ndarray, sums: tuple) -> tuple:
        rates = model[1]
        steps, moved, output, _, values, _ = series
        dcross, drates, dsteps = sums
        length, checkpoints, history = prepared
        states, phi, V, E, scratch = history
        N, deviance = len(steps), 0.0
        S, W, dv, de = aligned(area), aligned(area), aligned(D), aligned(width)
        dvariances, dsides = np.empty(N), np.empty((1 + kept, N))
        for block in range(len(checkpoints) - 1, -1, -1):
            low, high = block * length, min((block + 1) * length, N)
            for line in range(0, area, 8):
                put_line(S, line, 1.0, checkpoints, block * area + line)
            replay(model, series, S, low, high, history)
            for j in range(high - low - 1, -1, -1):
                i, k = np.uint64(low + j), j * (D + 3)
                o, r, s = np.int64(output[i]), V[np.uint64(k + D)], V[np.uint64(k + D + 1)]
                dr, ds = update_vjp(W, V, k, dv)
                if generating:  # the value made is c·m + r, with r = z √s
                    root = np.sqrt(s)
                    dsides[0, i] = (dr + seed[i]) * root
                    ds += 0.5 * (dr + seed[i]) * values[i] / root
                    dr = -seed[i]
                else:
                    scaled = r / s
                    deviance += r * scaled + np.log(s)
                    ds += 0.5 * (scaled * scaled - 1.0 / s)
                    dr -= scaled
                    dsides[0, i] = dr
                if K:
                    update_design_vjp(W, V, k, E, j * width, de)
                    ds -= (dot_design(de, 0, E, j * width) + 0.5 * dot_design(E, j * width, E, j * width) / s) / s
                    add_product(W, offset, 1.0 / s, E, j * width, dv, 0)
                    for a in range(count):
                        add_design(W, offset + (first[a] + o) * width, -1.0, de, 0)
                    for side in range(kept):
                        dsides[1 + side, i] = de[side]
                dvariances[i] = ds
                for a in range(count):
                    dv[np.uint64(first[a] + o)] += ds
                add(dcross, o * D, 1.0, dv, 0)
                for a in range(count):
                    innovation_vjp(W, dv, dr, first[a] + o, 1.0)
                if moved[i]:
                    dsteps[i] += pull(W, states, j * area, rates, steps[i], drates)
                    apply(W, phi, j * filled, scratch)
                    if K:
                        dsteps[i] += pull_design(W, states, j * area, rates, steps[i], drates)
                        move_design(W, phi, j * filled, scratch)
        return deviance, dvariances, dsides

    return gradient
