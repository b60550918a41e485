"""Kernels as state-space models, and moving the state along the input, ``S ← Φ S Φᵀ`` and ``m ← Φ m``.

Kernels are sums of *blocks*, ``exp(−λτ) · polynomial(λτ) · cos ωτ``. Each is ``e₀ᵀ Φ(τ) w`` for ``τ ≥ 0``, where
``Φ`` is a Jordan block, times a rotation if it oscillates. A row of ``Φ`` is a *slot*, which holds ``p`` numbers.

``Φ = φ ⊗ I`` for a sparse ``φ`` over slots, whose entries lie in a stretch of `phi` from `k`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from math import factorial
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.backends.routine import inlined
from pymc_mogp.backends.simd import lanes
from pymc_mogp.cov.factors import length_scales
from pymc_mogp.cov.matern import matern_coefficients
from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.cov.structure import Group
from pymc_mogp.cov.terms import Term
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.arrays import as_float

_AT_ONCE = 1e100  # the rate of a nugget, which any step at all forgets


class SDEBlock(NamedTuple):
    """What is fixed about a block at compile time."""

    degree: int
    oscillates: bool
    white: bool = False
    """It lasts for one site only, and carries correlated noise."""

    @property
    def slots(self) -> int:
        """The rows of its ``Φ``."""
        return (self.degree + 1) * (1 + self.oscillates)


def _length(kernel: Kernel) -> Variable:
    """Return the length scale in time. A kernel may read that column more than once."""
    first, *more = length_scales(kernel)
    return sum((ls**-2 for ls in more), first**-2) ** -0.5 if more else abs(first)


def _sde_blocks(term: Term, lowest: int) -> list[tuple[SDEBlock, list[Tensor], Tensor, Tensor]]:
    """Return the SDE blocks of a product, each with its slots' weights, ``λ`` and ``ω``."""
    kernels = [(traits(f.kernel), _length(f.kernel)) for f in term.factors]
    if any(kind.nugget for kind, _ in kernels):
        return [(SDEBlock(0, False), [term.scale], _AT_ONCE, 0.0)]
    decays = [(kind.degree, kind.rate / ls) for kind, ls in kernels if kind.degree is not None]
    waves = [2 * np.pi / ls for kind, ls in kernels if kind.wave]
    rate = sum((rate for _, rate in decays), as_float(0.0))
    polynomial: list[Tensor] = [term.scale / 2 ** max(len(waves) - 1, 0)]
    for degree, own in decays:
        share = own / rate if len(decays) > 1 else 1.0
        product: list[Tensor] = [0.0] * (len(polynomial) + degree)
        for (i, old), (k, new) in itertools.product(enumerate(polynomial), matern_coefficients(degree).items()):
            product[i + k] = product[i + k] + old * (new * share**k if k else new)
        polynomial = product
    weights = [c * factorial(k) for k, c in enumerate(polynomial)]
    if not waves:
        weights += [0.0] * (lowest + 1 - len(weights))
        return [(SDEBlock(len(weights) - 1, False), weights, rate, 0.0)]
    # A product of cosines is the mean of the cosines of all signed sums.
    signs = itertools.product((1.0, -1.0), repeat=len(waves) - 1)
    frequencies = (sum((s * w for s, w in zip(sign, waves[1:], strict=True)), waves[0]) for sign in signs)
    paired = [x for weight in weights for x in (weight, 0.0)]
    return [(SDEBlock(len(weights) - 1, True), paired, rate, frequency) for frequency in frequencies]


class StateSpaceModel:
    """The SDE blocks of `groups`, and of correlated noise. Those that do not oscillate have at least `degree`."""

    def __init__(self, groups: Sequence[Group], noise_cov: Variable | None = None, degree: int = 0) -> None:
        found = [
            (*sde_block, g, t.component)
            for g, group in enumerate(groups)
            for t in group.terms
            for sde_block in _sde_blocks(t, degree)
        ]
        found.sort(key=lambda entry: entry[0])  # so that more models share compiled code
        matrices = [group.B for group in groups]
        if noise_cov is not None:
            found.append((SDEBlock(0, False, True), [1.0], 0.0, 0.0, len(matrices), None))
            matrices.append(noise_cov)
        sde, weights, rates, frequencies, sources, components = zip(*found, strict=True)
        self.sde: tuple[SDEBlock, ...] = sde
        self.components: tuple[int | None, ...] = components
        """The component of each SDE block."""
        self.delays = groups[0].delays
        self.column = min((factor.active[0] for group in groups for factor in group.factors), default=0)
        """The input column that is the time."""
        self.source = np.repeat(sources, [sde_block.slots for sde_block in sde])
        """For each slot, its matrix in `B`."""
        self.B = pt.stack(matrices)
        self.weights = pt.stack([as_float(w) for w in itertools.chain(*weights)])
        self.rates = pt.stack([as_float(x) for pair in zip(rates, frequencies, strict=True) for x in pair])
        """``λ`` and ``ω`` of each SDE block in turn."""


_FORGOTTEN = 300.0  # past this many length scales, φ is zero: its square would be subnormal


class Pattern(NamedTuple):
    """The entries of ``φ`` and of its generator that are not zero."""

    start: np.ndarray
    """The first slot of each SDE block, then the number of slots."""
    entries: np.ndarray
    """Row, column, SDE block and power of ``λτ``."""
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
def coefficients(sde: tuple[SDEBlock, ...]) -> Callable:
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
def transform(p: int, sde: tuple[SDEBlock, ...], transposed: bool) -> Callable:
    """Return ``apply(S, phi, k, scratch)``, which moves a state, or its adjoint if `transposed`."""
    start, entries, _, _ = pattern(sde)
    D, count = int(start[-1]) * p, len(entries)
    target, source = entries[:, int(transposed)] * p, entries[:, 1 - transposed] * p
    first = np.array([slot not in target[:e] for e, slot in enumerate(target)])
    put_row, add_row, _ = lanes(D)
    put_slot, add_slot, _ = lanes(p)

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
def rate_gradient(p: int, sde: tuple[SDEBlock, ...]) -> Callable:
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
