"""The backward pass that differentiates ``l(data and equation) − l(equation)``."""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.pointers import invoke
from pymc_mogp.backends.routine import inner
from pymc_mogp.dynamics.ode.equation import equation
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import FRACTION, NEXT, RATIO, RECORD, SHARE, SOLVED, STEP, columns
from pymc_mogp.solvers.kalman import kalman

Array = np.ndarray


def adjoint(p: int, q: int) -> Callable:
    """Return the routine from `forward`'s results to the log likelihood and its gradient in five first inputs."""
    D, Z, lift, (fill, *_, unmove, _, initial) = p * (q + 1), columns(p, q).z, equation(p, q).lift, wiener_prior(p, q)
    (_, _, update_vjp, innovation_vjp), mean = kalman(D), D * D

    @inner
    def backward(nodes: Array, rows: Array, i: int, sign: float, given: tuple, sums: tuple) -> None:
        (address, theta, fixed, step, output), (du0, dtheta, drate, dvariances, dvalues) = given, sums
        W, scratch, dv = np.zeros(D * (D + 1)), np.empty(2 * D * D), np.empty(D)
        A, Q, filled = np.empty((q + 1) ** 2), np.empty((q + 1) ** 2), (0.0, 0.0)
        seed, pulled, k = np.empty(p * (p + 2)), np.empty(p + len(theta)), len(nodes)
        while k > 0:
            if i > 0 and rows[i - 1, NEXT] == k:
                i -= 1
                row, o = rows[i], output[i]
                r, s = row[RECORD + D], row[RECORD + D + 1]
                dr, ds = update_vjp(W, row, RECORD, dv)
                dr -= r / s
                ds += 0.5 * (r * r / s - 1.0) / s
                dvalues[i] = dr
                dvariances[i] = ds
                dv[o] += ds
                innovation_vjp(W, dv, dr, o, 1.0)
                if row[FRACTION] == 0.0:
                    continue
            else:
                k -= 1
                row = nodes[k]
                if k > 0:
                    lift(W, row, row[SHARE] * step, sign, seed, dv)
                else:
                    for j in range(len(seed)):
                        seed[j] = row[SHARE] * step * W[mean + p + j] if j < p else 0.0
                invoke(address, row[Z:], theta, fixed, seed, pulled)
                for j in range(p):
                    W[mean + j] += pulled[j]
                for j in range(len(theta)):
                    dtheta[j] += pulled[p + j]
            if k > 0:
                if (row[RATIO], row[FRACTION]) != filled:
                    filled = row[RATIO], row[FRACTION]
                    fill(A, Q, row[RATIO], row[FRACTION])
                unmove(W, A, Q, nodes[k, SHARE], drate, scratch)
        for o in range(p):
            du0[o] += W[mean + o]
            for j in range(2, q + 1):
                drate[o] -= 0.5 * nodes[0, SHARE] * initial[j] * W[(j * p + o) * (D + 1)]

    def ode_adjoint(
        plan: Array,
        nodes: Array,
        rows: Array,
        result: Array,
        theta: Array,
        fixed: Array,
        settings: Array,
        output: Array,
        addresses: Array,
    ) -> tuple:
        sums = np.zeros(p), np.zeros(len(theta)), np.zeros(p), np.zeros(len(rows)), np.zeros(len(rows))
        given = addresses[1], theta, fixed, settings[STEP], output
        if result[1] == SOLVED:
            for side in range(2):
                backward(nodes if side else plan, rows, side * len(rows), 2.0 * side - 1.0, given, sums)
        valid = result[1] == SOLVED
        for gradient in sums:
            for j in range(len(gradient)):
                valid &= finite(gradient[j])
        for gradient in sums:
            for j in range(0 if valid else len(gradient)):
                gradient[j] = 0.0
        value = np.empty(())
        value[()] = result[0] if valid else -np.inf
        return value, sums[0], sums[1], sums[2], sums[3], sums[4]

    return ode_adjoint
