"""Conditioning on everything that a forward pass has recorded, with the field linearised as it was there."""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.simd import lanes
from pymc_mogp.dynamics.ode.equation import equation
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import FRACTION, NEXT, PREDICTED, RATIO, RECORD, SHARE, STEP, columns
from pymc_mogp.solvers.kalman import kalman

Array = np.ndarray


def smoother(p: int, q: int) -> Callable:
    """Return the routine that gives each point a first moment, and second moments within blocks of points.

    For a query they are its conditional mean and covariances; for an observation, ``C⁻¹r`` and entries of ``C⁻¹``.
    Blocks hold one kind and do not interleave. ``rank[i]`` counts the earlier points of point ``i``'s block, or is
    −1 outside all blocks. Row ``i`` of the second moments holds point ``i`` with itself and its block's later
    points, by rank, in `width` columns; points outside all blocks have no row.
    """
    D, RECORDS = p * (q + 1), columns(p, q).records
    spread, step_back, index = equation(p, q).spread, kalman(D).smooth, np.arange(2 * p)
    fill, _, _, unshift, unmove, *_ = wiener_prior(p, q)

    def ode_smoother(nodes: Array, rows: Array, settings: Array, output: Array, rank: Array, width: Array) -> tuple:
        W, scratch, dv, V, c = np.zeros(D * (D + 1)), np.empty(2 * D * D), np.empty(D), np.empty(D + 2), np.empty(2 * p)
        A, Q, unused = np.empty((q + 1) ** 2), np.empty((q + 1) ** 2), np.zeros(p)
        size = width[0]
        k, i, place, held = len(nodes), len(rows), 0, 0
        for j in range(i):
            place += rank[j] >= 0
        carried, found = np.empty((size + 1) * D), np.empty(size)
        firsts, seconds = np.empty(i), np.zeros((place, size))
        while i > 0:
            is_point = rows[i - 1, NEXT] == k
            i, k = i - is_point, k - (not is_point)
            row = rows[i] if is_point else nodes[k]
            records = 1 if is_point else p
            for o in range(records - 1, -1, -1):
                for j in range(D + 2):
                    V[j] = row[(RECORD if is_point else RECORDS + o * (D + 2)) + j]
                for j in range(2 * p):
                    c[j] = is_point and j == output[i] % p
                if not is_point:
                    spread(c, 0, 1.0, row, o, row[SHARE] * settings[STEP])
                query = is_point and output[i] >= p
                first, own = step_back(W, V, 0, (index, c), query, dv, (carried, held, found))
            if is_point:
                firsts[i] = first + (row[PREDICTED] if output[i] >= p else 0.0)
            if is_point and rank[i] >= 0:
                place -= 1
                seconds[place, rank[i]] = own
                for h in range(held):
                    seconds[place, rank[i] + held - h] = found[h]
                held = held + 1 if rank[i] else 0
            if row[FRACTION] != 0.0 or row[RATIO] != 1.0:
                fill(A, Q, row[RATIO], row[FRACTION])
                unmove(W, A, Q, 0.0, unused, scratch)
                for h in range(held):
                    unshift(carried, h * D, A)
        return firsts, seconds

    return ode_smoother


def perturber(p: int, q: int) -> Callable:
    """Return the routine that alters the records so that the smoothed means become a joint draw.

    It simulates the filter's error under the prior. Each query gains that error, and each residual loses the part
    that the error would have caused (Matheron's rule). `normals` has ``D + 1`` columns, and a row for each node
    and each point.
    """
    D = p * (q + 1)
    W, _, _, _, RECORDS, _, _ = columns(p, q)
    moves = wiener_prior(p, q)
    spread = equation(p, q).spread
    _, add, dot = lanes(D)
    n = q + 1
    fill, shift = moves.fill, moves.shift
    root, initial = np.linalg.cholesky(moves.unit.reshape(n, n)), moves.initial**0.5

    def ode_perturber(
        given_nodes: Array, given_rows: Array, settings: Array, output: Array, variances: Array, normals: Array
    ) -> tuple:
        nodes = given_nodes.copy()
        rows = given_rows.copy()
        error, c = np.empty(D), np.empty(D)
        A, Q, k, i = np.empty(n * n), np.empty(n * n), 1, 0
        for j in range(D):
            error[j] = initial[j // p] * np.sqrt(nodes[0, W + j % p]) * normals[0, j]
        while k < len(nodes) or i < len(rows):
            is_point = i < len(rows) and rows[i, NEXT] == k
            row, z = rows[i] if is_point else nodes[k], normals[k + i]
            fill(A, Q, row[RATIO], row[FRACTION])
            shift(error, error, 0, A)
            for j in range(D):
                scale = np.sqrt(nodes[k, W + j % p]) * row[FRACTION] ** (q - j // p + 0.5) if row[FRACTION] else 0.0
                for a in range(j // p + 1):
                    error[j] += scale * root[j // p, a] * z[a * p + j % p]
            if is_point and output[i] >= p:
                row[PREDICTED] += error[output[i] - p]
            records = p if not is_point else 1 if output[i] < p else 0  # a query has taught the filter nothing
            for o in range(records):
                record = RECORD if is_point else RECORDS + o * (D + 2)
                if is_point:
                    r = error[output[i]] + np.sqrt(variances[i]) * z[D]
                else:
                    for j in range(D):
                        c[j] = 0.0
                    spread(c, 0, 1.0, row, o, row[SHARE] * settings[STEP])
                    r = dot(c, 0, error, 0)
                row[record + D] -= r
                add(error, 0, -r / row[record + D + 1], row, record)
            i, k = i + is_point, k + (not is_point)
        return nodes, rows

    return ode_perturber
