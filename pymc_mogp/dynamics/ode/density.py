"""The log likelihood, ``l(data and equation) − l(equation)``, and the backward pass that differentiates it."""

import ctypes
import warnings
from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import NumbaRoutine, inner
from pymc_mogp.backends.scalar.field import CompiledField
from pymc_mogp.backends.scalar.program import address_of, export, invoke
from pymc_mogp.dynamics.ode.equation import equation
from pymc_mogp.dynamics.ode.forward import forward
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import FRACTION, NEXT, RATIO, RECORD, SHARE, SINGULAR, SOLVED, STEP, columns
from pymc_mogp.solvers.kalman import kalman

Array = np.ndarray


def adjoint(p: int, q: int) -> Callable:
    """Return the routine from `forward`'s results to the log likelihood and its gradient in five first inputs."""
    D = p * (q + 1)
    Z, lift = columns(p, q).z, equation(p, q).lift
    fill, *_, unmove, _, initial = wiener_prior(p, q)
    _, _, update_vjp, innovation_vjp, _ = kalman(D)
    mean = D * D

    @inner
    def backward(nodes: Array, rows: Array, i: int, sign: float, given: tuple, sums: tuple) -> None:
        address, theta, fixed, step, output = given
        du0, dtheta, drate, dvariances, dvalues = sums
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
        if not valid:
            for gradient in sums:
                gradient[:] = 0.0
        value = np.empty(())
        value[()] = result[0] if valid else -np.inf
        return value, sums[0], sums[1], sums[2], sums[3], sums[4]

    return ode_adjoint


_VECTOR, _TABLE, _OUTPUT, _ADDRESSES = ((np.dtype(t), n) for t, n in [("f8", 1), ("f8", 2), ("i4", 1), ("i8", 1)])
SETTINGS = 6
"""The place of `settings` among the routine's inputs."""


class CoarseGridWarning(RuntimeWarning):
    """A log density of −inf that is the solver's doing, and not the model's."""


@ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
def _report(*_: int) -> None:
    warnings.warn(
        "At some parameter values the ODE's grid stayed too coarse, so the log density is -inf there. That is harmless "
        "early in tuning. If draws diverge, `predict` at such values names the cause.",
        CoarseGridWarning,
        stacklevel=1,
    )


export("pymc_mogp_coarse_grid", ctypes.cast(_report, ctypes.c_void_p).value)


def density(field: CompiledField, q: int) -> Callable:
    """Return the routine for `field` at order `q`. It differentiates its first five inputs."""
    run = NumbaRoutine(forward, field.outputs, q).caller((*[_VECTOR] * 8, _OUTPUT, _ADDRESSES))[0]
    pull = NumbaRoutine(adjoint, field.outputs, q).caller((*[_TABLE] * 3, *[_VECTOR] * 4, _OUTPUT, _ADDRESSES))[0]
    first, second, report = map(address_of, [field.forward.symbol, field.reverse.symbol, "pymc_mogp_coarse_grid"])

    def ode(
        u0: Array,
        theta: Array,
        rate: Array,
        variances: Array,
        values: Array,
        fixed: Array,
        settings: Array,
        positions: Array,
        output: Array,
    ) -> tuple:
        addresses = np.empty(2, np.int64)
        addresses[0], addresses[1] = first(), second()
        plan, nodes, rows, result = run(
            u0, theta, rate, variances, values, fixed, settings, positions, output, addresses
        )
        if result[1] > SINGULAR:
            invoke(report(), u0, u0, u0, u0, u0)
        return pull(plan, nodes, rows, result, theta, fixed, settings, output, addresses)

    return ode
