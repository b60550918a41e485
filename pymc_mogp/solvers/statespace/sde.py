"""Kernels as sums of *atoms*, ``exp(−λτ) · polynomial(λτ) · cos ωτ``.

An atom is ``e₀ᵀ Φ(τ) w`` for ``τ ≥ 0``, where ``Φ`` is a Jordan block, times a rotation if it oscillates. Each
row of ``Φ`` is a *slot*, and the state holds ``p`` numbers a slot.
"""

import itertools
from collections.abc import Sequence
from math import factorial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.cov.factors import length_scales
from pymc_mogp.cov.matern import matern_coefficients
from pymc_mogp.cov.structure import Group
from pymc_mogp.cov.terms import Term
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.arrays import as_float


class SDEBlock(NamedTuple):
    """What is fixed about an atom at compile time."""

    degree: int
    oscillates: bool
    white: bool = False
    """It lasts for one site only, and carries correlated noise."""

    @property
    def slots(self) -> int:
        """The rows of its ``Φ``."""
        return (self.degree + 1) * (1 + self.oscillates)


def _length(kernel: Any) -> Variable:
    """Return the length scale in time. A kernel may read that column more than once."""
    first, *more = length_scales(kernel)
    return sum((ls**-2 for ls in more), first**-2) ** -0.5 if more else abs(first)


def _sde_blocks(term: Term) -> list[tuple[SDEBlock, list[Any], Any, Any]]:
    """Return the atoms of a product, each with its slots' weights, ``λ`` and ``ω``."""
    kernels = [(traits(f.kernel), _length(f.kernel)) for f in term.factors]
    decays = [(kind.degree, kind.rate / ls) for kind, ls in kernels if kind.degree is not None]
    waves = [2 * np.pi / ls for kind, ls in kernels if kind.wave]
    rate = sum((rate for _, rate in decays), as_float(0.0))
    polynomial: list[Any] = [term.scale / 2 ** max(len(waves) - 1, 0)]
    for degree, own in decays:
        share = own / rate if len(decays) > 1 else 1.0
        product: list[Any] = [0.0] * (len(polynomial) + degree)
        for (i, old), (k, new) in itertools.product(enumerate(polynomial), matern_coefficients(degree).items()):
            product[i + k] = product[i + k] + old * (new * share**k if k else new)
        polynomial = product
    weights = [c * factorial(k) for k, c in enumerate(polynomial)]
    if not waves:
        return [(SDEBlock(len(weights) - 1, False), weights, rate, 0.0)]
    # A product of cosines is the mean of the cosines of all signed sums.
    signs = itertools.product((1.0, -1.0), repeat=len(waves) - 1)
    frequencies = (sum((s * w for s, w in zip(sign, waves[1:], strict=True)), waves[0]) for sign in signs)
    paired = [x for weight in weights for x in (weight, 0.0)]
    return [(SDEBlock(len(weights) - 1, True), paired, rate, frequency) for frequency in frequencies]


class StateSpaceModel:
    """The atoms of `groups`, and of correlated noise."""

    def __init__(self, groups: Sequence[Group], noise_cov: Variable | None = None) -> None:
        found = [
            (*sde_block, g, t.component)
            for g, group in enumerate(groups)
            for t in group.terms
            for sde_block in _sde_blocks(t)
        ]
        found.sort(key=lambda entry: entry[0])  # so that more models share compiled code
        matrices = [group.B for group in groups]
        if noise_cov is not None:
            found.append((SDEBlock(0, False, True), [1.0], 0.0, 0.0, len(matrices), None))
            matrices.append(noise_cov)
        sde, weights, rates, frequencies, sources, components = zip(*found, strict=True)
        self.sde: tuple[SDEBlock, ...] = sde
        self.components: tuple[int | None, ...] = components
        """The component of each atom."""
        self.source = np.repeat(sources, [sde_block.slots for sde_block in sde])
        """For each slot, its matrix in `B`."""
        self.B = pt.stack(matrices)
        self.weights = pt.stack([as_float(w) for w in itertools.chain(*weights)])
        self.rates = pt.stack([as_float(x) for pair in zip(rates, frequencies, strict=True) for x in pair])
        """``λ`` and ``ω`` of each atom in turn."""
