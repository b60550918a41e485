"""The filter's means for the ``K`` columns of a design, and their adjoint.

They obey the recursion of the mean in `kalman`, with the same gains. They follow the rest of the state, as a matrix
``M``, ``(D, width)``, so that each step works on all columns at once. A point's innovations ``e`` are a stretch of `E`
from `j`, and its record is that of `kalman`, in `V` from `k`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined
from pymc_mogp.backends.simd import lanes, matrix, padded
from pymc_mogp.solvers.statespace.transition import SDEBlock, pattern


class Design(NamedTuple):
    """The steps for one shape of state."""

    offset: int
    """Where ``M`` begins in the state."""
    width: int
    """``K``, padded with columns of zeros."""
    update: Callable
    update_vjp: Callable
    move: Callable
    move_back: Callable
    pull: Callable


@functools.cache
def design(p: int, sde: tuple[SDEBlock, ...], K: int) -> Design:
    """Return the steps for `p` outputs."""
    start, entries, _, generator = pattern(sde)
    D, width = int(start[-1]) * p, padded(K)
    offset = -(-D * (D + 1) // 8) * 8
    put, add, dot = lanes(width)
    count, generated, add_outer = len(entries), len(generator), matrix(D, width).add_outer
    row, column, place, sign = (generator.T * np.array([p, p, 1, 1])[:, None]).copy()

    @inlined
    def update(S: np.ndarray, V: np.ndarray, k: int, E: np.ndarray, j: int) -> None:
        """``M += v eᵀ / s``."""
        add_outer(S, offset, 1.0 / V[np.uint64(k + D + 1)], E, j, V, k)

    @inlined
    def update_vjp(W: np.ndarray, V: np.ndarray, k: int, E: np.ndarray, j: int, de: np.ndarray) -> None:
        """Write ``(M̄ᵀv − e) / s`` to `de`: the gradient in ``e`` through `update` and through ``−e² / 2s``."""
        put(de, 0, -1.0, E, j)
        for i in range(D):
            add(de, 0, V[np.uint64(k + i)], W, offset + i * width)
        put(de, 0, 1.0 / V[np.uint64(k + D + 1)], de, 0)

    def moving(target: np.ndarray, source: np.ndarray) -> Callable:
        first = np.array([slot not in target[:e] for e, slot in enumerate(target)])

        @inlined
        def move(S: np.ndarray, phi: np.ndarray, k: int, scratch: np.ndarray) -> None:
            for e in range(count):
                value = phi[np.uint64(k + e)]
                for i in range(p):
                    if first[e]:
                        put(scratch, (target[e] + i) * width, value, S, offset + (source[e] + i) * width)
                    else:
                        add(scratch, (target[e] + i) * width, value, S, offset + (source[e] + i) * width)
            for i in range(D):
                put(S, offset + i * width, 1.0, scratch, i * width)

        return move

    @inlined
    def pull(W: np.ndarray, states: np.ndarray, k: int, rates: np.ndarray, step: float, drates: np.ndarray) -> float:
        """The part of `transition.rate_gradient` that passes through ``M``."""
        dstep = 0.0
        for e in range(generated):
            total = 0.0
            for i in range(p):
                total += dot(W, offset + (row[e] + i) * width, states, k + offset + (column[e] + i) * width)
            drates[np.uint64(place[e])] += sign[e] * step * total
            dstep += sign[e] * rates[np.uint64(place[e])] * total
        return dstep

    left, right = entries[:, 0] * p, entries[:, 1] * p
    return Design(offset, width, update, update_vjp, moving(left, right), moving(right, left), pull)
