"""The integrated Wiener prior, and how it moves the state of `solvers.kalman`.

Over a step ``h`` the state holds ``x_j = hʲ u⁽ʲ⁾ / j!`` for ``j = 0 … q``, with output ``i`` at ``j p + i``. There
is no stationary covariance, so ``S = −P``. A *move* first rescales the state to a step `ratio` times as long, and
then advances it by a `fraction` of that step, over the whole of which output ``i`` gains the covariance ``w_i Q``.
Its ``x_0`` also gains the variance ``w_(p+i)``, the *slack*: a random walk that only `find_start` turns on.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined, inner
from pymc_mogp.backends.simd import lanes

Array = np.ndarray


class WienerPrior(NamedTuple):
    """The moves for one size of state. `A` and `Q` are flat, ``(q + 1, q + 1)``."""

    fill: Callable
    shift: Callable
    move: Callable
    unshift: Callable
    unmove: Callable
    unit: np.ndarray
    """``Q`` for a whole step."""
    initial: np.ndarray
    """The variance of each ``x_j`` at the start, over ``w``. ``x_0`` and ``x_1`` are known."""


@functools.cache
def wiener_prior(p: int, q: int) -> WienerPrior:
    """Return the moves for `p` outputs at order `q`."""
    n, D, factorial = q + 1, p * (q + 1), math.factorial
    put, add, _ = lanes(D)
    pairs = [(i, j) for i in range(n) for j in range(n)]
    binomial = np.array([float(math.comb(j, i)) for i, j in pairs])
    scales = np.array([factorial(i) * factorial(q - i) for i in range(n)], float)
    unit = np.array([1.0 / ((2 * q + 1 - i - j) * scales[i] * scales[j]) for i, j in pairs])
    # Wide, but no wider: a smoothed variance loses digits to the square of this.
    initial = np.array([0.0 if j < 2 else 1e4 ** ((n - j) / (q - 1)) for j in range(n)])

    @inner
    def fill(A: Array, Q: Array, ratio: float, fraction: float) -> None:
        """Write the transition and the noise of a move."""
        stretch, outer = 1.0, 1.0
        for j in range(n):
            power = stretch
            for i in range(j, -1, -1):
                A[i * n + j] = binomial[i * n + j] * power
                power *= fraction
            stretch *= ratio
        for i in range(q, -1, -1):
            outer *= fraction
            power = outer
            for j in range(q, -1, -1):
                Q[i * n + j] = unit[i * n + j] * power
                power *= fraction

    @inlined
    def shift(y: Array, x: Array, k: int, A: Array) -> None:
        """``y = A x``, for the vectors at `k`, which may be one and the same."""
        for i in range(n):
            for o in range(p):
                total = 0.0
                for j in range(i, n):
                    total += A[i * n + j] * x[np.uint64(k + j * p + o)]
                y[np.uint64(k + i * p + o)] = total

    @inlined
    def unshift(x: Array, k: int, A: Array) -> None:
        """``x = Aᵀ x``, for the vector at `k`."""
        for j in range(q, -1, -1):
            for o in range(p):
                total = 0.0
                for i in range(j + 1):
                    total += A[i * n + j] * x[np.uint64(k + i * p + o)]
                x[np.uint64(k + j * p + o)] = total

    @inlined
    def mirror(S: Array) -> None:
        """No update damps the asymmetry that rounding leaves, and moves grow it like ``steps^(2q)``."""
        for i in range(D):
            for j in range(i):
                S[i * D + j] = S[j * D + i]

    @inlined
    def transpose(T: Array, S: Array) -> None:
        for i in range(D):
            for j in range(D):
                T[j * D + i] = S[i * D + j]

    @inlined
    def rows(T: Array, S: Array, A: Array, back: bool) -> None:
        for i in range(n):
            for o in range(p):
                put(T, (i * p + o) * D, A[i * n + i], S, (i * p + o) * D)
                for j in range(0 if back else i + 1, i if back else n):
                    add(T, (i * p + o) * D, A[j * n + i] if back else A[i * n + j], S, (j * p + o) * D)

    @inner
    def move(T: Array, S: Array, A: Array, Q: Array, w: Array, scratch: Array) -> None:
        """Write the moved `S` to `T`, which may be `S`."""
        rows(T, S, A, False)
        transpose(scratch, T)
        rows(T, scratch, A, False)
        for i in range(n):
            for j in range(i, n):
                for o in range(p):
                    T[(i * p + o) * D + j * p + o] -= w[o] * Q[i * n + j]
        for o in range(p):
            T[o * D + o] -= w[p + o] * Q[n * n - 1] / unit[-1]  # that ratio is the fraction
        mirror(T)
        shift(T, S, D * D, A)

    @inner
    def unmove(W: Array, A: Array, Q: Array, weight: float, dw: Array, scratch: Array) -> None:
        """Reverse `move` in place, and add `weight` times the gradient in ``w`` to `dw`."""
        for o in range(p):
            total = 0.0
            for i in range(n):
                for j in range(n):
                    total += W[(i * p + o) * D + j * p + o] * Q[i * n + j]
            dw[o] -= 0.5 * weight * total
        rows(scratch, W, A, True)
        transpose(scratch[D * D :], scratch)
        rows(W, scratch[D * D :], A, True)
        mirror(W)
        unshift(W, D * D, A)

    return WienerPrior(fill, shift, move, unshift, unmove, unit, initial)
