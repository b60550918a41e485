"""The scalar Kalman update and its adjoint, for a state of ``D`` numbers.

The filter carries ``S``, the covariance that the data so far explain, so that ``P = P∞ − S``. The mean ``m`` is one
more row: the state is ``(D + 1, D)``, flat. Its adjoint ``W`` is alike, and holds ``2 S̄`` and ``m̄``.

An observation ``b = c·x + noise`` of variance ``R`` has ``v = P∞ c − S c``, ``r = b − c·m`` and ``s = c·v + R``.
A *record* is a stretch of ``V``, from `k`, that holds ``v``, then ``r``, then ``s``.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined
from pymc_mogp.backends.simd import lanes


class Kalman(NamedTuple):
    """The steps for one size of state."""

    innovation: Any
    update: Any
    update_vjp: Any
    innovation_vjp: Any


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

    return Kalman(innovation, update, update_vjp, innovation_vjp)
