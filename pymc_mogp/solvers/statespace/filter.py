"""The forward pass, in blocks that a backward pass can replay from checkpoints.

Point ``i`` observes the first slot of every atom, for ``output[i]``. ``cross[o]`` is ``P∞ c`` for output ``o``.
The state moves by ``steps[i]`` before the point if ``moved[i]``. `variances` and `values` are per point.
"""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from pymc_mogp.backends.native import inner
from pymc_mogp.backends.simd import lanes
from pymc_mogp.solvers.statespace.atoms import Atom
from pymc_mogp.solvers.statespace.transition import coefficients, pattern, transform
from pymc_mogp.solvers.statespace.update import update

Mode = Literal["density", "colour", "smooth"]
"""With "colour", `values` are standard normal and the filter makes data of them. With "smooth", a point whose
output is given as ``p + o`` is a query: it is not absorbed, and it reads the atoms marked in `chosen`."""

_CACHED = 2**14  # numbers of history in a block, so that it stays in the processor's cache


class Filter(NamedTuple):
    """The forward pass for one shape of state."""

    prepare: Any
    """``prepare(model, series)`` returns the block length, the state at each block's start, and the history."""
    replay: Any
    """``replay(model, series, state, low, high, history)`` filters one block. The history is flat and holds, for
    each point: the moved state; the entries of ``φ``; and the record, followed by ``c·m``."""
    size: int
    """``D``."""
    first: np.ndarray
    """The index in the state of each atom's first number."""


@inner
def cross_covariance(weights: np.ndarray, B: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return `cross`, ``(p, D)``, flat."""
    p, slots = B.shape[1], len(weights)
    cross = np.empty(p * slots * p)
    for o in range(p):
        for a in range(slots):
            for i in range(p):
                cross[(o * slots + a) * p + i] = weights[a] * B[source[a], o, i]
    return cross


@functools.cache
def forward(p: int, atoms: tuple[Atom, ...], mode: Mode) -> Filter:
    """Return the forward pass for `p` outputs."""
    start, entries, _, _ = pattern(atoms)
    D, count, first, filled = int(start[-1]) * p, len(atoms), start[:-1] * p, len(entries)
    area, colouring, smoothing = D * (D + 1), mode == "colour", mode == "smooth"
    fill, apply, (gather, absorb, _, _), put = (
        coefficients(atoms),
        transform(p, atoms, False),
        update(D),
        lanes(D).put,
    )

    @inner
    def replay(model: tuple, series: tuple, S: np.ndarray, low: int, high: int, history: tuple) -> None:
        cross, rates, chosen = model
        steps, moved, output, variances, values = series
        states, phi, V, scratch = history
        for i in range(np.uint64(low), np.uint64(high)):
            j = np.int64(i) - low
            if moved[i]:
                fill(phi, j * filled, rates, steps[i])
                apply(S, phi, j * filled, scratch)
                if not smoothing:
                    for row in range(D + 1):
                        put(states, j * area + row * D, 1.0, S, row * D)
            o, k = np.int64(output[i]), j * (D + 3)
            put(V, k, 1.0, cross, o * D)
            query = smoothing and o >= p
            o, s = o - p * query, variances[i]
            V[np.uint64(k + D)] = 0.0
            for a in range(count):
                gather(V, k, S, first[a] + o, chosen[a] if query else 1.0)
            for a in range(count):
                s += V[np.uint64(k + first[a] + o)] * (chosen[a] if query else 1.0)
            if colouring and s < variances[i]:  # only rounding can bring it there
                s = variances[i]
            predicted = -V[np.uint64(k + D)]
            V[np.uint64(k + D)] = np.sqrt(s) * values[i] if colouring else values[i] - predicted
            V[np.uint64(k + D + 1)] = s
            V[np.uint64(k + D + 2)] = predicted
            if not query:
                absorb(S, V, k)

    @inner
    def prepare(model: tuple, series: tuple) -> tuple:
        N = len(series[0])
        length = min(N, max(_CACHED // area, int(np.sqrt(N))))
        states = np.empty(0 if smoothing else length * area)
        history = states, np.empty(length * filled), np.empty(length * (D + 3)), np.empty(area)
        checkpoints = np.zeros(((N + length - 1) // length, area))
        for block in range(1, len(checkpoints)):
            S = checkpoints[block]
            for i in range(area):
                S[i] = checkpoints[block - 1, i]
            replay(model, series, S, (block - 1) * length, block * length, history)
        return length, checkpoints, history

    return Filter(prepare, replay, D, first)
