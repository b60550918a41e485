"""The backward pass that conditions on all the data.

It is the adjoint of the filter, with the residuals left out of the matrix part. That part is then ``Λ``, the
curvature of the later points' log density in the mean, and ``m̄`` is its slope. A query with the record ``v`` has
the mean ``c·m + v·m̄`` and the variance ``c·v − vᵀΛv``.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.simd import lanes
from pymc_mogp.solvers.kalman import kalman
from pymc_mogp.solvers.statespace.design import design
from pymc_mogp.solvers.statespace.filter import forward
from pymc_mogp.solvers.statespace.sde import SDEBlock
from pymc_mogp.solvers.statespace.transition import pattern, transform

Array = np.ndarray


def smoother(p: int, sde: tuple[SDEBlock, ...], m: int) -> Callable:
    """Return the routine that gives each point a first moment a side, and second moments within blocks of points.

    For a query they are its conditional mean and covariances; for an observation, ``C⁻¹r`` and entries of
    ``C⁻¹``. A block holds only one kind. ``rank[i]`` counts the earlier points of ``block[i]``, or is −1 outside
    all blocks. Row ``row[i]`` of the second moments holds point ``i`` with itself and its block's later points,
    by rank. `sizes` is their shape, then the most points of unfinished blocks at one time.
    """
    prepare, replay, D, area, first, unmixed, _ = forward(p, sde, "smooth", m)
    entries = pattern(sde).entries
    K, count, filled = p * m, len(sde), len(entries)
    target, origin = entries[:, 1] * p, entries[:, 0] * p
    apply, (_, _, update_vjp, innovation_vjp) = transform(p, sde, True), kalman(D)
    (put, _, dot), add_slot = lanes(D), lanes(p).add
    offset, width, _, update_design_vjp, _, move_design, _ = design(p, sde, K)
    add_design = lanes(width).add

    def smooth(
        cross: Array,
        rates: Array,
        chosen: Array,
        steps: Array,
        moved: Array,
        output: Array,
        variances: Array,
        values: Array,
        features: Array,
        block: Array,
        rank: Array,
        row: Array,
        sizes: Array,
    ) -> tuple:
        model, N = unmixed(cross, rates, chosen), len(steps)
        series = steps, moved, output, variances, values, features.reshape(N * m)
        length, checkpoints, history, _ = prepare(model, series)
        _, phi, V, E, scratch = history
        W, dv, de = np.zeros(area), np.empty(D), np.empty(width)
        means, seconds = np.empty((N, 1 + K)), np.zeros((sizes[0], sizes[1]))
        # For each later point of an unfinished block: the vector that, times v, gives its covariance with v's point.
        carried, owner, held, valid = np.empty(sizes[2] * D), np.empty(sizes[2], np.int64), 0, True
        for part in range(len(checkpoints) - 1, -1, -1):
            low, high = part * length, min((part + 1) * length, N)
            replay(model, series, checkpoints[part], low, high, history)
            for j in range(high - low - 1, -1, -1):
                i, k = low + j, j * (D + 3)
                query, o, r, s = output[i] >= p, output[i] % p, V[k + D], V[k + D + 1]
                V[k + D], V[k + D + 1] = 0.0, 1.0 if query else s
                slope, ds = update_vjp(W, V, k, dv)
                if query:
                    means[i, 0], own = V[k + D + 2] + slope, s + 2.0 * ds
                else:
                    means[i, 0], own = r / s - slope, 1.0 / s - 2.0 * ds
                    valid &= s > 0.0
                if K:  # a query's row of the design is zero, so its innovations are its predictions, negated
                    update_design_vjp(W, V, k, E, j * width, de)
                    for side in range(K):
                        means[i, 1 + side] = de[side] if query else -de[side]
                    for a in range(0 if query else count):
                        add_design(W, offset + (first[a] + o) * width, -1.0, de, 0)

                kept = 0
                for h in range(held):
                    later, value = owner[h], dot(carried, h * D, V, k)
                    if not query:
                        value /= -s
                        for a in range(count):
                            carried[h * D + first[a] + o] += value
                    if rank[i] >= 0 and block[later] == block[i]:
                        seconds[row[i], rank[later]] = value
                    if rank[i] != 0 or block[later] != block[i]:
                        put(carried, kept * D, 1.0, carried, h * D)
                        owner[kept] = later
                        kept += 1
                held = kept
                if rank[i] >= 0:
                    seconds[row[i], rank[i]] = own
                if rank[i] > 0:
                    put(carried, held * D, -1.0, dv, 0)
                    for a in range(count):
                        carried[held * D + first[a] + o] += chosen[a] if query else own
                    owner[held] = i
                    held += 1

                if not query:
                    for a in range(count):
                        dv[first[a] + o] -= 0.5 * own
                    for a in range(count):
                        innovation_vjp(W, dv, -means[i, 0], first[a] + o, 1.0)
                if moved[i]:
                    apply(W, phi, j * filled, scratch)
                    if K:
                        move_design(W, phi, j * filled, scratch)
                    for h in range(held):
                        put(dv, 0, 1.0, carried, h * D)
                        put(carried, h * D, 0.0, dv, 0)
                        for e in range(filled):
                            add_slot(carried, h * D + target[e], phi[j * filled + e], dv, origin[e])
        if not valid:
            means[0, 0] = np.nan
        return means, seconds

    return smooth
