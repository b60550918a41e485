"""The scalar Kalman update, its adjoint and the smoothing step, for a state of ``D`` numbers.

The filter carries ``S``, the covariance that the data so far explain, so that ``P = P∞ − S``. The mean ``m`` is one
more row: the state is ``(D + 1, D)``, flat. Its adjoint ``W`` is alike, and holds ``2 S̄`` and ``m̄``.

An observation ``b = c·x + noise`` of variance ``R`` has ``v = P∞ c − S c``, ``r = b − c·m`` and ``s = c·v + R``.
A *record* is a stretch of ``V``, from `k`, that holds ``v``, then ``r``, then ``s``.

Smoothing is the adjoint with the residuals left out of the matrix part, as in the modified Bryson-Frazier smoother
(Bierman 1973). That part is then ``Λ``, the curvature of the later points' log density in the mean, and ``m̄`` is its
slope. A query with the record ``v`` has the mean ``c·m + v·m̄`` and the variance ``c·v − vᵀΛv``.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined
from pymc_mogp.backends.simd import lanes


class Kalman(NamedTuple):
    """The steps for one size of state."""

    innovation: Callable
    update: Callable
    update_vjp: Callable
    innovation_vjp: Callable
    smooth: Callable


@functools.cache
def kalman(D: int) -> Kalman:
    """Return the steps for a state of `D` numbers."""
    put, add, dot = lanes(D)

    @inlined
    def innovation(V: np.ndarray, k: int, S: np.ndarray, index: int, weight: float) -> None:
        """Take the part of ``S c`` from ``v``, and of ``c·m`` from ``r``, that ``c[index] = weight`` makes."""
        add(V, k, -weight, S, index * D)
        V[np.uint64(k + D)] -= weight * S[np.uint64(D * D + index)]

    @inlined
    def update(S: np.ndarray, V: np.ndarray, k: int) -> None:
        """``S += v vᵀ / s`` and ``m += v r / s``."""
        inverse = 1.0 / V[np.uint64(k + D + 1)]
        for i in range(D + 1):
            add(S, i * D, V[np.uint64(k + i)] * inverse, V, k)

    @inlined
    def update_vjp(W: np.ndarray, V: np.ndarray, k: int, dv: np.ndarray) -> tuple[float, float]:
        """Reverse `update`: write ``v̄`` to `dv`, and return ``r̄`` and ``s̄``."""
        r, inverse = V[np.uint64(k + D)], 1.0 / V[np.uint64(k + D + 1)]
        put(dv, 0, r * inverse, W, D * D)
        for i in range(D):
            add(dv, 0, V[np.uint64(k + i)] * inverse, W, i * D)
        dr = dot(W, D * D, V, k) * inverse
        return dr, -0.5 * inverse * (dot(dv, 0, V, k) + dr * r)

    @inlined
    def innovation_vjp(W: np.ndarray, dv: np.ndarray, dr: float, index: int, weight: float) -> None:
        """Reverse `innovation`, for ``S`` and ``m``."""
        add(W, index * D, -weight, dv, 0)
        for i in range(D):
            W[np.uint64(i * D + index)] -= weight * dv[i]
        W[np.uint64(D * D + index)] -= weight * dr

    @inlined
    def smooth(
        W: np.ndarray, V: np.ndarray, k: int, c: tuple, query: bool, dv: np.ndarray, later: tuple
    ) -> tuple[float, float]:
        """Step back over a record, whose row `c` is a pair of indices and weights. Return two moments.

        For a `query` they are its mean less ``c·m``, and its variance. For an observation they are ``C⁻¹r`` and its
        entry of ``C⁻¹``. `later` is ``carried, held, found``: each of the `held` vectors in `carried`, times ``v``,
        gives a later point's second moment with this one, which goes to `found`. This point's vector follows them.
        """
        index, weight = c
        carried, held, found = later
        r, s = V[k + D], V[k + D + 1]
        V[k + D] = 0.0
        V[k + D + 1] = 1.0 if query else s
        slope, ds = update_vjp(W, V, k, dv)
        put(carried, held * D, -1.0, dv, 0)
        for h in range(held):
            found[h] = dot(carried, h * D, V, k)
        if query:
            for a in range(len(index)):
                carried[held * D + index[a]] += weight[a]
            return slope, s + 2.0 * ds
        alpha, precision = r / s - slope, 1.0 / s - 2.0 * ds
        for h in range(held):
            found[h] /= -s
        for a in range(len(index)):
            for h in range(held):
                carried[h * D + index[a]] += weight[a] * found[h]
            carried[held * D + index[a]] += weight[a] * precision
            dv[index[a]] -= 0.5 * weight[a] * precision
        for a in range(len(index)):
            if weight[a] != 0.0:
                innovation_vjp(W, dv, -alpha, index[a], weight[a])
        return alpha, precision

    return Kalman(innovation, update, update_vjp, innovation_vjp, smooth)
