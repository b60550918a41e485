"""The equation as ``p`` noise-free scalar observations at a node, and their adjoint.

With ``f`` and ``J`` taken at the predicted ``ξ``, output ``i`` observes ``x_1 − h J_i x_0 = h (f_i − J_i ξ)``.
`field` is the address of the field's function, `theta`, and `fixed`.

This is the extended Kalman filter of Tronarp et al. (2019), "Probabilistic solutions to ordinary differential
equations as nonlinear Bayesian filtering".
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined, inner
from pymc_mogp.backends.scalar.program import invoke
from pymc_mogp.backends.simd import lanes
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import columns
from pymc_mogp.solvers.kalman import kalman

Array = np.ndarray


class Equation(NamedTuple):
    """The steps for one size of state."""

    begin: Callable
    impose: Callable
    excess: Callable
    spread: Callable
    lift: Callable


@functools.cache
def equation(p: int, q: int) -> Equation:
    """Return the steps for `p` outputs at order `q`."""
    D = p * (q + 1)
    W_, Z, F, J, RECORDS, TOP, _ = columns(p, q)
    initial = wiener_prior(p, q).initial
    innovation, update, update_vjp, innovation_vjp, _ = kalman(D)
    put, _, dot = lanes(D)
    mean = D * D

    @inner
    def begin(S: Array, row: Array, u0: Array, h: float, field: tuple) -> None:
        """Start from `u0` and its slope. `row` has its ``w`` and its time."""
        for i in range(D * (D + 1)):
            S[i] = 0.0
        for i in range(p):
            S[mean + i] = row[Z + i] = u0[i]
        invoke(field[0], row[Z:], field[1], field[2], row, row[F:])
        for i in range(p):
            S[mean + p + i] = h * row[F + i]
            for j in range(2, q + 1):
                S[(j * p + i) * (D + 1)] = -initial[j] * row[W_ + i]

    @inner
    def impose(S: Array, row: Array, h: float, field: tuple) -> tuple[float, float]:
        """Absorb the equation. Return the largest ``r² / s``, and the deviance, which is NaN on failure."""
        for j in range(p):
            row[Z + j] = S[mean + j]
            put(row, TOP + j * D, 1.0, S, j * D)
        invoke(field[0], row[Z:], field[1], field[2], row, row[F:])
        worst, deviance = 0.0, 0.0
        for i in range(p):
            k = RECORDS + i * (D + 2)
            for j in range(D + 1):
                row[k + j] = 0.0
            r = h * row[F + i] - S[mean + p + i]
            innovation(row, k, S, p + i, 1.0)
            for j in range(p):
                innovation(row, k, S, j, -h * row[J + i * p + j])
                r += h * row[J + i * p + j] * (S[mean + j] - row[Z + j])
            s = row[k + p + i]
            for j in range(p):
                s -= h * row[J + i * p + j] * row[k + j]
            row[k + D], row[k + D + 1] = r, s  # this form of r keeps the digits that b − c·m would cancel
            update(S, row, k)
            worst = max(worst, r * r / s)
            deviance += r * r / s + np.log(s)
        return worst, deviance

    @inlined
    def excess(row: Array, h: float, peak: Array) -> float:
        """Return the largest residual of `impose`, relative to what the outputs' `peak` sizes could make it."""
        largest = 0.0
        for i in range(p):
            scale = peak[i]
            for j in range(p):
                scale = max(scale, abs(h * row[J + i * p + j]) * peak[j])
            largest = max(largest, abs(row[RECORDS + i * (D + 2) + D]) / scale)
        return largest

    @inlined
    def spread(x: Array, k: int, amount: float, row: Array, i: int, h: float) -> None:
        """Add `amount` times the observation's row ``c`` to the vector at `k`."""
        x[np.uint64(k + p + i)] += amount
        for j in range(p):
            x[np.uint64(k + j)] -= amount * h * row[J + i * p + j]

    @inner
    def lift(W: Array, row: Array, h: float, sign: float, seed: Array, dv: Array) -> None:
        """Reverse `impose` for `sign` times the log density, up to the field: write its cotangents to `seed`."""
        for j in range(p):
            seed[p * (p + 1) + j] = 0.0
        for i in range(p - 1, -1, -1):
            k = RECORDS + i * (D + 2)
            r, s = row[k + D], row[k + D + 1]
            dr, ds = update_vjp(W, row, k, dv)
            dr -= sign * r / s
            ds += 0.5 * sign * (r * r / s - 1.0) / s
            spread(dv, 0, ds, row, i, h)
            # c̄ = s̄ v + P v̄ − r̄ m, with P and m rebuilt from the prediction and this node's earlier records.
            seed[i], first = h * dr, p + i * p
            for j in range(p):
                seed[first + j] = -h * (ds * row[k + j] - dot(row, TOP + j * D, dv, 0))
            for earlier in range(i):
                e = RECORDS + earlier * (D + 2)
                gain = h * (dot(row, e, dv, 0) + dr * row[e + D]) / row[e + D + 1]
                for j in range(p):
                    seed[first + j] += gain * row[e + j]
            innovation_vjp(W, dv, dr, p + i, 1.0)
            for j in range(p):
                innovation_vjp(W, dv, dr, j, -h * row[J + i * p + j])
                seed[p * (p + 1) + j] -= h * dr * row[J + i * p + j]
        for j in range(p):
            W[mean + j] += seed[p * (p + 1) + j]

    return Equation(begin, impose, excess, spread, lift)
