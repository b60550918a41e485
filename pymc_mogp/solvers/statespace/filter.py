"""The forward pass, in blocks that a backward pass can replay from checkpoints.

Point ``i`` observes the first slot of every SDE block, for ``output[i]``. ``cross[o]`` is ``P∞ c`` for output ``o``.
The state moves by ``steps[i]`` before the point if ``moved[i]``. `variances`, `values` and the ``m`` monomials in
`features` are per point. The filter runs on the values and on the ``K = p m`` columns of the design, mixed as in
`solvers.linear`. The model holds that mixing as `shift`, which is ``−β̂``, and `spread`, which is ``T``, padded.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inner
from pymc_mogp.backends.simd import aligned, gram, lanes
from pymc_mogp.solvers.kalman import kalman
from pymc_mogp.solvers.statespace.design import design
from pymc_mogp.solvers.statespace.transition import SDEBlock, coefficients, pattern, transform

Mode = Literal["density", "generate", "smooth"]
"""With "generate", `values` are standard normal and the filter makes data of them. With "smooth", a point whose
output is given as ``p + o`` is a query: it is not absorbed, and it reads the SDE blocks marked in `chosen`."""

_CACHED = 2**14  # numbers of history in a block, so that it stays in the processor's cache


class Filter(NamedTuple):
    """The forward pass for one shape of state."""

    prepare: Callable
    """``prepare(model, series)`` returns the block length, the state at each block's start, the history and, for a
    density with a design, the Gram matrix of the sides."""
    replay: Callable
    """``replay(model, series, state, low, high, history)`` filters one block. The history is flat and holds, for
    each point: the moved state; the entries of ``φ``; the record, followed by ``c·m``; and the design's innovations."""
    size: int
    """``D``."""
    area: int
    """The numbers in a state, means included."""
    first: np.ndarray
    """The index in the state of each SDE block's first number."""
    unmixed: Callable
    """``unmixed(cross, rates, chosen)`` returns the model whose sides are the values and the design themselves."""
    mix: Callable
    """``mix(model, mixing, checkpoints)`` returns the model for mixed sides, and mixes the checkpoints' means."""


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
def forward(p: int, sde: tuple[SDEBlock, ...], mode: Mode, m: int = 0) -> Filter:
    """Return the forward pass for `p` outputs."""
    start, entries, _, _ = pattern(sde)
    D, count, first, filled = int(start[-1]) * p, len(sde), start[:-1] * p, len(entries)
    K, generating, smoothing = p * m, mode == "generate", mode == "smooth"
    fill = coefficients(sde)
    apply = transform(p, sde, False)
    innovation, update, *_ = kalman(D)
    offset, width, update_design, _, move_design, _, _ = design(p, sde, K)
    area = -(-(offset + D * width * (K > 0)) // 8) * 8
    put, _, _ = lanes(D)
    put_design, add_design, dot_design = lanes(width)
    put_line = lanes(8).put
    with_gram, add_gram = K > 0 and mode == "density", gram(width)

    @inner
    def replay(model: tuple, series: tuple, S: np.ndarray, low: int, high: int, history: tuple) -> None:
        cross, rates, chosen, shift, spread = model
        steps, moved, output, variances, values, features = series
        states, phi, V, E, scratch = history
        for i in range(np.uint64(low), np.uint64(high)):
            j = np.int64(i) - low
            if moved[i]:
                fill(phi, j * filled, rates, steps[i])
                apply(S, phi, j * filled, scratch)
                if K:
                    move_design(S, phi, j * filled, scratch)
                if len(states):
                    for line in range(0, area, 8):
                        put_line(states, j * area + line, 1.0, S, line)
            o, k = np.int64(output[i]), j * (D + 3)
            put(V, k, 1.0, cross, o * D)
            query = smoothing and o >= p
            o, s, value = o - p * query, variances[i], values[i]
            V[np.uint64(k + D)] = 0.0
            for a in range(count):
                innovation(V, k, S, first[a] + o, chosen[a] if query else 1.0)
            for a in range(count):
                s += V[np.uint64(k + first[a] + o)] * (chosen[a] if query else 1.0)
            if K:
                for t in range(m):
                    feature = features[np.uint64(np.int64(i) * m + t)]
                    value += feature * shift[np.uint64(o * m + t)]
                    if t == 0:
                        put_design(E, j * width, feature, spread, o * m * width)
                    else:
                        add_design(E, j * width, feature, spread, (o * m + t) * width)
                for a in range(count):
                    add_design(E, j * width, -chosen[a] if query else -1.0, S, offset + (first[a] + o) * width)
            if generating and s < variances[i]:  # only rounding can bring it there
                s = variances[i]
            predicted = -V[np.uint64(k + D)]
            V[np.uint64(k + D)] = np.sqrt(s) * value if generating else value - predicted
            V[np.uint64(k + D + 1)] = s
            V[np.uint64(k + D + 2)] = predicted
            if not query:
                update(S, V, k)
                if K:
                    update_design(S, V, k, E, j * width)

    @inner
    def prepare(model: tuple, series: tuple) -> tuple:
        N = len(series[0])
        length = min(N, max(_CACHED // area, int(np.sqrt(N))))
        blocks, S = (N + length - 1) // length, aligned(area)
        phi, V = np.empty(length * filled), np.empty(length * (D + 3))
        E, scratch = aligned(length * width), aligned(area)
        checkpoints, scaled = np.empty((blocks, area)), aligned(length * width)
        products, pulled = aligned(width * width), aligned(width)
        result = np.zeros((1 + K, 1 + K))
        for block in range(blocks):
            for line in range(0, area, 8):
                put_line(checkpoints, block * area + line, 1.0, S, line)
            low, high = block * length, min((block + 1) * length, N)
            if with_gram or high < N:
                replay(model, series, S, low, high, (scratch[:0], phi, V, E, scratch))
            if with_gram:
                for j in range(high - low):
                    put_design(scaled, j * width, 1.0 / V[np.uint64(j * (D + 3) + D + 1)], E, j * width)
                    add_design(pulled, 0, V[np.uint64(j * (D + 3) + D)], scaled, j * width)
                add_gram(products, scaled, E, high - low)
        for k in range(K):
            result[0, 1 + k] = result[1 + k, 0] = pulled[k]
            for side in range(k, K):
                result[1 + k, 1 + side] = result[1 + side, 1 + k] = products[k * width + side]
        return length, checkpoints, (np.empty(0 if smoothing else length * area), phi, V, E, scratch), result

    @inner
    def unmixed(cross: np.ndarray, rates: np.ndarray, chosen: np.ndarray) -> tuple:
        spread = aligned(K * width)
        for k in range(K):
            spread[k * width + k] = 1.0
        return cross, rates, chosen, np.zeros(K), spread

    @inner
    def mix(model: tuple, mixing: np.ndarray, checkpoints: np.ndarray) -> tuple:
        shift, spread, old = aligned(width), aligned(K * width), aligned(D * width)
        for k in range(K):
            shift[k] = mixing[0, 1 + k]
            for side in range(K):
                spread[k * width + side] = mixing[1 + side, 1 + k]
        mixed = model[0], model[1], model[2], shift, spread
        if K == 0:
            return mixed
        for block in range(len(checkpoints)):
            S = checkpoints[block]
            for i in range(D):
                put_design(old, i * width, 1.0, S, offset + i * width)
                put_design(S, offset + i * width, old[i * width], spread, 0)
                S[D * D + i] += dot_design(old, i * width, shift, 0)
            for k in range(1, K):
                for i in range(D):
                    add_design(S, offset + i * width, old[np.uint64(i * width + k)], spread, k * width)
        return mixed

    return Filter(prepare, replay, D, area, first, unmixed, mix)
