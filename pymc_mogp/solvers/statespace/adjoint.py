"""The backward pass that differentiates the filter."""

import functools
from typing import Any

import numpy as np

from pymc_mogp.backends.native import inner
from pymc_mogp.backends.simd import lanes
from pymc_mogp.solvers.statespace.atoms import Atom
from pymc_mogp.solvers.statespace.filter import forward
from pymc_mogp.solvers.statespace.transition import pattern, rate_gradient, transform
from pymc_mogp.solvers.statespace.update import update


@functools.cache
def backward(p: int, atoms: tuple[Atom, ...], colouring: bool) -> Any:
    """Return ``gradient(model, series, seed, sums)``.

    It differentiates the log density, or if `colouring` the product of `seed` and the data made. It adds the
    gradients in `cross`, `rates` and `steps` to the three arrays of `sums`, and returns ``rᵀC⁻¹r + log|C|`` and
    the gradients in `variances` and `values`.
    """
    prepare, replay, D, first = forward(p, atoms, "colour" if colouring else "density")
    area, count, filled = D * (D + 1), len(atoms), len(pattern(atoms).entries)
    apply, pull, add = transform(p, atoms, True), rate_gradient(p, atoms), lanes(D).add
    _, _, release, scatter = update(D)

    @inner
    def gradient(model: tuple, series: tuple, seed: np.ndarray, sums: tuple) -> tuple:
        rates = model[1]
        steps, moved, output, _, values = series
        dcross, drates, dsteps = sums
        N, deviance = len(steps), 0.0
        length, checkpoints, history = prepare(model, series)
        states, phi, V, scratch = history
        W, dv, dvariances, dvalues = np.zeros(area), np.empty(D), np.empty(N), np.empty(N)
        for block in range(len(checkpoints) - 1, -1, -1):
            low, high = block * length, min((block + 1) * length, N)
            replay(model, series, checkpoints[block], low, high, history)
            for j in range(high - low - 1, -1, -1):
                i, k = np.uint64(low + j), j * (D + 3)
                o, r, s = np.int64(output[i]), V[np.uint64(k + D)], V[np.uint64(k + D + 1)]
                dr, ds = release(W, V, k, dv)
                if colouring:  # the value made is c·m + r, with r = z √s
                    root = np.sqrt(s)
                    dvalues[i] = (dr + seed[i]) * root
                    ds += 0.5 * (dr + seed[i]) * values[i] / root
                    dr = -seed[i]
                else:
                    scaled = r / s
                    deviance += r * scaled + np.log(s)
                    ds += 0.5 * (scaled * scaled - 1.0 / s)
                    dr -= scaled
                    dvalues[i] = dr
                dvariances[i] = ds
                for a in range(count):
                    dv[np.uint64(first[a] + o)] += ds
                add(dcross, o * D, 1.0, dv, 0)
                for a in range(count):
                    scatter(W, dv, dr, first[a] + o, 1.0)
                if moved[i]:
                    dsteps[i] += pull(W, states, j * area, rates, steps[i], drates)
                    apply(W, phi, j * filled, scratch)
        return deviance, dvariances, dvalues

    return gradient
