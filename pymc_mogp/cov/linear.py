"""Terms that are linear in a few coefficients: unknown levels, and `Constant`, `Linear` and `Polynomial` kernels.

All of them are polynomials in the inputs, so they share one fixed design ``H``, whose columns are ``m`` monomials
for each output. Their hyperparameters enter only the covariance of the ``K = p m`` coefficients, which are counted
output by output.
"""

import itertools
from collections.abc import Collection, Sequence
from math import comb

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable
from scipy import sparse

from pymc_mogp.backends.evaluate import current_value, folded, is_frozen, known_value, shape_of
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.cov.factors import Factor
from pymc_mogp.cov.terms import Term
from pymc_mogp.data.arrays import as_float
from pymc_mogp.data.points import Points
from pymc_mogp.data.scales import DefaultPriors

LEVELS = -1
"""The component of the unknown levels. It is part of the whole function, and of none of the user's kernels."""

MOST_COEFFICIENTS = 400
"""A polynomial that would take ``K`` past this is left to the solvers, as any other kernel."""

Monomial = tuple[int, ...]
"""The input columns to multiply, in order. The empty one is the constant."""


def unknown_levels(priors: DefaultPriors) -> Term:
    """Return the term that gives each output a level of its own, under a wide prior."""
    return Term(as_float(1.0), pt.constant(np.diag(np.multiply(priors.level_sd, priors.spread) ** 2)), component=LEVELS)


def monomials_at(centred: np.ndarray, monomials: Sequence[Monomial]) -> np.ndarray:
    """Return each of `monomials` at each row of `centred`, ``(n, m)``."""
    values = np.ones((len(centred), len(monomials)))
    for j, monomial in enumerate(monomials):
        for column in monomial:
            values[:, j] *= centred[:, column]
    return values


def _may_be_variance(value: TensorLike) -> bool:
    known = current_value(as_float(value))
    return known is None or bool((known >= 0).all())


def _degree(factor: Factor) -> int | None:
    """Return the degree of a polynomial kernel, or None for any other kernel."""
    kernel = factor.kernel
    if type(kernel) not in (cov.Linear, cov.Polynomial):
        return None
    if shape_of(as_float(kernel.c)) not in ((), (1,), (kernel.n_dims,)):
        return None
    if type(kernel) is cov.Linear:
        return 1
    degree, offset = as_float(kernel.d), as_float(kernel.offset)
    if degree.ndim or offset.ndim or not is_frozen(degree) or not _may_be_variance(offset):
        return None
    known = float(known_value(degree))
    return int(known) if known >= 0 and known.is_integer() else None


def _first_degree_factors(term: Term) -> list[Factor] | None:
    """Return the factors of a polynomial term, each as often as its degree. None for any other term."""
    degrees = [_degree(factor) for factor in term.factors]
    if term.white or None in degrees or (term.factors and term.delays is not None) or not _may_be_variance(term.scale):
        return None
    columns = len({column for factor in term.factors for column in factor.active})
    total = sum(filter(None, degrees))
    if comb(columns + total, total) > MOST_COEFFICIENTS:
        return None
    return [factor for factor, degree in zip(term.factors, degrees, strict=True) for _ in range(degree or 0)]


def _products(monomials: Sequence[Monomial], factor: Factor) -> list[Monomial]:
    """Return each of `monomials` times 1 and times each column that `factor` reads."""
    own = [(), *((column,) for column in factor.active)]
    return [tuple(sorted(first + second)) for first, second in itertools.product(monomials, own)]


def _expand(factors: Sequence[Factor], origin: np.ndarray) -> tuple[list[Monomial], Variable]:
    """Write a product of first-degree kernels as ``φ(x)ᵀ M φ(x′)``. Return the monomials ``φ`` and ``M``."""
    monomials: list[Monomial] = [()]
    M = pt.constant(np.ones((1, 1)))
    for factor in factors:
        kernel, count = factor.kernel, len(factor.active)
        constant = np.eye(1 + count)[0]
        # x − c = (origin − c) · 1 + (x − origin)
        root = constant[:, None] * (origin[factor.active] - as_float(kernel.c)) + np.eye(1 + count)[:, 1:]
        own = pt.dot(root, root.T) + as_float(getattr(kernel, "offset", 0.0)) * np.diag(constant)
        products = _products(monomials, factor)
        monomials = list(dict.fromkeys(products))
        collect = selection(products, monomials)
        M = pt.dot(collect.T, pt.dot(_kron(M, own, len(products)), collect))
    return monomials, M


def selection(some: Sequence[Monomial], every: Sequence[Monomial]) -> np.ndarray:
    """Return the matrix whose rows pick `some` out of `every`."""
    return np.eye(len(every))[[every.index(monomial) for monomial in some]]


def _kron(A: Variable, B: Variable, size: int) -> Variable:
    return (A[:, None, :, None] * B[None, :, None, :]).reshape((size, size))


class LinearTerms:
    """The polynomials among `terms`, in powers of the distance from `origin`, ``(d,)``."""

    def __init__(self, terms: Sequence[Term], outputs: int, origin: np.ndarray) -> None:
        self.outputs, self.origin = outputs, origin
        self.monomials: list[Monomial] = []
        self._expansions: dict[Term, tuple[list[Monomial], Variable]] = {}
        for term in terms:
            if (factors := _first_degree_factors(term)) is None:
                continue
            own, M = _expand(factors, origin)
            together = sorted({*self.monomials, *own}, key=lambda monomial: (len(monomial), monomial))
            if len(together) == 1 or outputs * len(together) <= MOST_COEFFICIENTS:
                self.monomials, self._expansions[term] = together, (own, M)
        self.terms = list(self._expansions)
        self.components = frozenset(term.component for term in self.terms)
        self.size = outputs * len(self.monomials)
        """``K``."""
        self._covariances: dict[frozenset, Variable] = {}

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """Return the monomials at `inputs`, ``(n, m)``."""
        return monomials_at(inputs - self.origin, self.monomials)

    def at_points(self, points: Points) -> np.ndarray:
        """Return the monomials at each of `points`, ``(N, m)``."""
        return self.features(points.inputs)[points.position]

    def design(self, points: Points) -> sparse.csr_array:
        """Return ``H``, ``(N, K)``."""
        m = len(self.monomials)
        columns = points.output[:, None] * m + np.arange(m)
        entries = self.at_points(points).ravel(), columns.ravel(), np.arange(len(points) + 1) * m
        return sparse.csr_array(entries, (len(points), self.size))

    def covariance(self, components: Collection[int | None] | None = None) -> Variable:
        """Return the prior covariance of the coefficients of `components`, by default of all, ``(K, K)``."""
        key = self.components if components is None else self.components & frozenset(components)
        if key not in self._covariances:
            total = pt.constant(np.zeros((self.size, self.size)))
            for term in (term for term in self.terms if term.component in key):
                own, M = self._expansions[term]
                place = selection(own, self.monomials)
                B = pt.constant(np.ones((self.outputs, self.outputs))) if term.B is None else term.B
                total += _kron(B, term.scale * pt.dot(place.T, pt.dot(M, place)), self.size)
            self._covariances[key] = folded(total)
        return self._covariances[key]
