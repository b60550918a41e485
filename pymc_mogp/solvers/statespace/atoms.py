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
from pymc.gp.cov import Cosine
from pytensor.graph import Variable

from pymc_mogp.cov.derivatives import MATERN
from pymc_mogp.cov.matern import matern_coefficients
from pymc_mogp.cov.stacked import as_float
from pymc_mogp.structure.factors import length_scales
from pymc_mogp.structure.system import Group
from pymc_mogp.structure.terms import Term

KERNELS = (*MATERN, Cosine)


class Atom(NamedTuple):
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


def _atoms(term: Term) -> list[tuple[Atom, list[Any], Any, Any]]:
    """Return the atoms of a product, each with its slots' weights, ``λ`` and ``ω``."""
    kernels = [(type(f.kernel), _length(f.kernel)) for f in term.factors]
    decays = [(MATERN[kind][0], MATERN[kind][1] / ls) for kind, ls in kernels if kind in MATERN]
    waves = [2 * np.pi / ls for kind, ls in kernels if kind is Cosine]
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
        return [(Atom(len(weights) - 1, False), weights, rate, 0.0)]
    # A product of cosines is the mean of the cosines of all signed sums.
    signs = itertools.product((1.0, -1.0), repeat=len(waves) - 1)
    frequencies = (sum((s * w for s, w in zip(sign, waves[1:], strict=True)), waves[0]) for sign in signs)
    paired = [x for weight in weights for x in (weight, 0.0)]
    return [(Atom(len(weights) - 1, True), paired, rate, frequency) for frequency in frequencies]


class Realisation:
    """The atoms of `groups`, and of correlated noise."""

    def __init__(self, groups: Sequence[Group], noise_cov: Variable | None = None) -> None:
        found = [(*atom, g, t.component) for g, group in enumerate(groups) for t in group.terms for atom in _atoms(t)]
        found.sort(key=lambda entry: entry[0])  # so that more models share compiled code
        matrices = [group.B for group in groups]
        if noise_cov is not None:
            found.append((Atom(0, False, True), [1.0], 0.0, 0.0, len(matrices), None))
            matrices.append(noise_cov)
        atoms, weights, rates, frequencies, sources, components = zip(*found, strict=True)
        self.atoms: tuple[Atom, ...] = atoms
        self.components: tuple[int | None, ...] = components
        """The component of each atom."""
        self.source = np.repeat(sources, [atom.slots for atom in atoms])
        """For each slot, its matrix in `B`."""
        self.B = pt.stack(matrices)
        self.weights = pt.stack([as_float(w) for w in itertools.chain(*weights)])
        self.rates = pt.stack([as_float(x) for pair in zip(rates, frequencies, strict=True) for x in pair])
        """``λ`` and ``ω`` of each atom in turn."""
