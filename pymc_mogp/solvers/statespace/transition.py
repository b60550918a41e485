"""Moving the state along the input, ``S ← Φ S Φᵀ`` and ``m ← Φ m``, and the adjoint.

``Φ = φ ⊗ I`` for a sparse ``φ`` over slots, whose entries lie in a stretch of `phi` from `k`.
"""

import functools
import itertools
from math import factorial
from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.backends.routine import inlined
from pymc_mogp.backends.simd import lanes
from pymc_mogp.solvers.statespace.sde import SDEBlock

_FORGOTTEN = 300.0  # past this many length scales, φ is zero: its square would be subnormal


class Pattern(NamedTuple):
    """The entries of ``φ`` and of its generator that are not zero."""

    start: np.ndarray
    """The first slot of each atom, then the number of slots."""
    entries: np.ndarray
    """Row, column, atom and power of ``λτ``."""
    waves: np.ndarray
    """Each entry's multiples of ``cos ωτ`` and of ``sin ωτ``."""
    generator: np.ndarray
    """Row, column, place in ``rates`` and sign: ``∂φ/∂rate = τ N φ``."""


@functools.cache
def pattern(sde: tuple[SDEBlock, ...]) -> Pattern:
    """Return the pattern of `sde`."""
    start = np.cumsum([0, *(sde_block.slots for sde_block in sde)])
    entries, waves, generator = [], [], []
    for a, sde_block in enumerate(sde):
        slots = enumerate(itertools.product(range(sde_block.degree + 1), range(1 + sde_block.oscillates)), start[a])
        for (row, (i, side)), (column, (j, other)) in itertools.product(slots, repeat=2):
            if j >= i:
                entries.append((row, column, a, j - i))
                waves.append(np.array([side == other, other - side]) / factorial(j - i))
            if side == other and j - i in (0, 1):
                generator.append((row, column, 2 * a, 1 if j > i else -1))
            if side != other and j == i:
                generator.append((row, column, 2 * a + 1, other - side))
    return Pattern(start, np.array(entries), np.array(waves), np.array(generator))


@functools.cache
def coefficients(sde: tuple[SDEBlock, ...]) -> Any:
    """Return ``fill(phi, k, rates, step)``, which writes the entries of ``φ``."""
    _, entries, waves, _ = pattern(sde)
    count, bounds = len(sde), np.searchsorted(entries[:, 2], np.arange(len(sde) + 1))
    power, cosine, sine = entries[:, 3].copy(), waves[:, 0].copy(), waves[:, 1].copy()
    oscillates, white = np.array([a.oscillates for a in sde]), np.array([a.white for a in sde])

    @inlined
    def fill(phi: np.ndarray, k: int, rates: np.ndarray, step: float) -> None:
        for a in range(count):
            u, decay, c, s = rates[2 * a] * step, 0.0, 1.0, 0.0
            if white[a] or u > _FORGOTTEN:
                u = 0.0
            else:
                decay = np.exp(-u)
            if oscillates[a]:
                c, s = np.cos(rates[2 * a + 1] * step), np.sin(rates[2 * a + 1] * step)
            for e in range(bounds[a], bounds[a + 1]):
                value = decay * (cosine[e] * c + sine[e] * s)
                for _ in range(power[e]):
                    value *= u
                phi[np.uint64(k + e)] = value

    return fill


@functools.cache
def transform(p: int, sde: tuple[SDEBlock, ...], transposed: bool) -> Any:
    """Return ``apply(S, phi, k, scratch)``, which moves a state, or its adjoint if `transposed`."""
    start, entries, _, _ = pattern(sde)
    D, count = int(start[-1]) * p, len(entries)
    target, source = entries[:, int(transposed)] * p, entries[:, 1 - transposed] * p
    first = np.array([slot not in target[:e] for e, slot in enumerate(target)])
    (put_row, add_row, _), (put_slot, add_slot, _) = lanes(D), lanes(p)

    @inlined
    def apply(S: np.ndarray, phi: np.ndarray, k: int, scratch: np.ndarray) -> None:
        for e in range(count):
            value = phi[np.uint64(k + e)]
            for i in range(p):
                if first[e]:
                    put_row(scratch, (target[e] + i) * D, value, S, (source[e] + i) * D)
                else:
                    add_row(scratch, (target[e] + i) * D, value, S, (source[e] + i) * D)
        put_row(scratch, D * D, 1.0, S, D * D)
        for e in range(count):
            value = phi[np.uint64(k + e)]
            for i in range(D + 1):
                if first[e]:
                    put_slot(S, i * D + target[e], value, scratch, i * D + source[e])
                else:
                    add_slot(S, i * D + target[e], value, scratch, i * D + source[e])

    return apply


@functools.cache
def rate_gradient(p: int, sde: tuple[SDEBlock, ...]) -> Any:
    """Return ``pull(W, states, k, rates, step, drates)``: it adds to `drates` and returns ``τ̄``.

    The generator commutes with ``φ``, so only the state *after* the move is needed.
    """
    start, _, _, generator = pattern(sde)
    D, count = int(start[-1]) * p, len(generator)
    row, column, place, sign = (generator.T * np.array([p, p, 1, 1])[:, None]).copy()
    dot_row, dot_slot = lanes(D).dot, lanes(p).dot

    @inlined
    def pull(W: np.ndarray, states: np.ndarray, k: int, rates: np.ndarray, step: float, drates: np.ndarray) -> float:
        dstep = 0.0
        for e in range(count):
            total = dot_slot(W, D * D + row[e], states, k + D * D + column[e])
            for i in range(p):
                total += dot_row(W, (row[e] + i) * D, states, k + (column[e] + i) * D)
            drates[np.uint64(place[e])] += sign[e] * step * total
            dstep += sign[e] * rates[np.uint64(place[e])] * total
        return dstep

    return pull
