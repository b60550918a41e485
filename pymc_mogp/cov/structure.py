"""A GP as the solvers see it: a mean, groups of terms that share a ``B``, linear terms, and noise."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add, mul

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations

from pymc_mogp.backends.evaluate import Bind, Hyperparameters, current_value, is_constant, known_value, roots, shape_of
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.cov.factors import Factor
from pymc_mogp.cov.linear import LEVELS, LinearTerms
from pymc_mogp.cov.mean import Mean
from pymc_mogp.cov.terms import Term
from pymc_mogp.data.format import InputFormat, output_of
from pymc_mogp.data.points import Points

Selection = frozenset[int | None]
"""Components of a model. None stands for the noise kernel."""


def same(a: Variable | None, b: Variable | None) -> bool:
    """Say whether two optional tensors are computed alike."""
    return a is b or (a is not None and b is not None and equal_computations([a], [b]))


def is_singular(noise: np.ndarray, tolerance: float = 1e-6) -> bool:
    """Say whether a covariance of the noise has no inverse, on the scale of correlations."""
    scale = np.sqrt(np.abs(noise.diagonal())) + 1e-150
    return bool(np.isfinite(noise).all() and np.linalg.svdvals(noise / scale / scale[:, None])[-1] < tolerance)


def _follows_data(graph: Variable) -> bool:
    return any(isinstance(root, SharedVariable) for root in roots([graph]))


@dataclass(frozen=True, eq=False)
class Group:
    """``B[o, o′] · k(x − delays[o], x′ − delays[o′])``, where ``k`` is the sum of `terms`.

    The methods take rows, ``(·, d + 1)``. Unless the group is `per_row`, inputs, ``(·, d)``, will do.
    """

    B: Variable
    delays: Variable | None
    terms: tuple[Term, ...]

    @cached_property
    def factors(self) -> list[Factor]:
        """The distinct factors of all terms."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term.factors))

    @cached_property
    def stationary(self) -> bool:
        """Whether `of_lags` applies."""
        return self.delays is None and all(factor.stationary for factor in self.factors)

    @cached_property
    def scale(self) -> Variable:
        """The sum of the terms' scales, which is ``k`` at lag zero if the group is `stationary`."""
        return reduce(add, (term.scale for term in self.terms))

    @cached_property
    def per_row(self) -> bool:
        """Whether ``k`` depends on more than the two inputs. An unknown noise kernel might."""
        unknown_noise = any(t.component is None and not f.stationary for t in self.terms for f in t.factors)
        return self.delays is not None or unknown_noise or any(factor.per_row for factor in self.factors)

    def of_lags(self, *lags: Variable) -> Variable:
        """Return ``k`` at the given lag along each input column."""
        return self._combine(lambda factor: factor.of_lags(lags), lags[0])

    def between(self, A: Variable, B: Variable | None = None) -> Variable:
        """Return ``k`` between all rows of `A` and of `B`, or of `A` again."""
        lags = self._lags(A, A if B is None else B, (slice(None), None), (None, slice(None)))
        A, B = self._delayed(A), None if B is None else self._delayed(B)
        return self._combine(lambda f: f.of_lags(lags) if f.stationary else f.between(A, B), lags[0])

    def of_pairs(self, X: Variable, first: Variable, second: Variable) -> Variable:
        """Return ``k`` at the pairs ``X[first], X[second]``."""
        lags, X = self._lags(X, X, first, second), self._delayed(X)
        return self._combine(lambda f: f.of_lags(lags) if f.stationary else f.of_pairs(X, first, second), first)

    def variance(self, X: Variable) -> Variable:
        """Return the diagonal of ``k``."""
        return self._combine(lambda factor: factor.variance(self._delayed(X)), X[:, 0])

    def _combine(self, evaluate: Callable[[Factor], Variable], like: Variable) -> Variable:
        values = {factor: evaluate(factor) for factor in self.factors}
        total = reduce(add, (reduce(mul, (values[f] for f in t.factors), t.scale) for t in self.terms))
        return total if total.ndim else pt.broadcast_to(total, like.shape)

    def _lags(self, A: Variable, B: Variable, left: object, right: object) -> list[Variable]:
        columns = self.factors[0].index if self.factors else 1
        lags = [A[:, c][left] - B[:, c][right] for c in range(columns)]
        if self.delays is not None:
            lags[0] -= self.delays[output_of(A)][left] - self.delays[output_of(B)][right]
        return lags

    def _delayed(self, X: Variable) -> Variable:
        return X if self.delays is None else X[:, 0].inc(-self.delays[output_of(X)])


def group_terms(terms: Iterable[Term], outputs: int) -> list[Group]:
    """Gather the terms that share ``B`` and delays. With one output, ``B`` is one more scale."""
    found: list[list[Term]] = []
    for term in terms:
        if outputs == 1 and term.B is not None:
            term = Term(term.scale * term.B[0, 0], None, term.factors, term.white, term.delays, term.component)
        alike = (g for g in found if same(g[0].B, term.B) and same(g[0].delays, term.delays))
        if (members := next(alike, None)) is None:
            found.append(members := [])
        members.append(term)
    ones = pt.constant(np.ones((outputs, outputs)))
    return [Group(ones if g[0].B is None else g[0].B, g[0].delays, tuple(g)) for g in found]


class GPStructure:
    """The sum of `terms`, plus noise of covariance `noise` among the outputs at a site.

    Parameters
    ----------
    terms : sequence of Term
    outputs : int
    origin : ndarray, (d,)
        A point amid the inputs, about which the linear terms are expanded.
    variances : tensor, (p,), optional
        Independent noise.
    noise_cov : tensor, (p, p), optional
        Correlated noise.
    known_errors : bool
        Whether the data bring a further variance for each value.
    polynomials : bool
        Whether the user's polynomial kernels count as linear terms, as the levels always do.
    mean : Mean, optional
    """

    def __init__(
        self,
        terms: Sequence[Term],
        outputs: int,
        origin: np.ndarray,
        variances: Variable | None = None,
        noise_cov: Variable | None = None,
        known_errors: bool = False,
        polynomials: bool = True,
        mean: Mean | None = None,
    ) -> None:
        self.terms, self.outputs, self.noise_cov = list(terms), outputs, noise_cov
        self.mean = mean or Mean([], InputFormat(outputs, len(origin)))
        self.components = frozenset(term.component for term in terms)
        self.linear = LinearTerms([t for t in terms if polynomials or t.component == LEVELS], outputs, origin)
        smooth = [t for t in terms if not t.white and t not in self.linear.terms]
        if self.linear.terms and not smooth:  # a regression alone: the solvers get a process that is always zero
            smooth = [Term(pt.constant(0.0, dtype="float64"), component=LEVELS)]
        self.groups = group_terms(smooth, outputs)
        """All terms that are neither white nor linear."""
        self.columns = sorted({c for group in self.groups for f in group.factors for c in f.active if c != f.index})
        """The input columns that `groups` read."""
        self.white_groups = group_terms((t for t in terms if t.white and t.factors), outputs)
        self.heteroscedastic = known_errors or bool(self.white_groups)
        """Whether some noise differs from value to value. Solvers receive that part as `noise_per_value`."""
        even = [t.scale * (1.0 if t.B is None else pt.diag(t.B)) for t in terms if t.white and not t.factors]
        self.variances = sum(even, pt.constant(np.zeros(outputs)) + (0.0 if variances is None else variances))
        """The independent noise variance of each output, ``(p,)``, white terms included."""
        self.noise = np.eye(outputs) * self.variances + (0.0 if noise_cov is None else noise_cov)
        """All noise but `noise_per_value`, ``(p, p)``."""
        self._noise_is_data = _follows_data(self.noise)
        self._singular: bool | None = None
        self._selected: dict[Selection, list[Group]] = {}

    def select(self, components: Collection[int | None]) -> list[Group]:
        """Return the groups of the terms of `components`."""
        key = frozenset(components)
        if key not in self._selected:
            parts = [(g, tuple(t for t in g.terms if t.component in key)) for g in self.groups]
            self._selected[key] = [g if t == g.terms else Group(g.B, g.delays, t) for g, t in parts if t]
        return self._selected[key]

    @cached_property
    def kernels(self) -> list[Group]:
        """`groups`, and the linear terms as kernels."""
        return self.groups + group_terms(self.linear.terms, self.outputs)

    @property
    def noise_is_singular(self) -> bool:
        """Whether the noise has no inverse for the data as they are now, whatever its parameters."""
        if self._singular is None or self._noise_is_data:
            rng = np.random.default_rng(0)
            free = [x for x in roots([self.noise]) if current_value(x) is None]
            values = [np.asarray(rng.uniform(0.2, 0.8, shape_of(x)), x.dtype) for x in free]  # any value tells
            self._singular = is_singular(Interpreted(free, self.noise)(*values), 1e-12 if free else 1e-6)
        return self._singular

    def noise_can_vanish(self, bind: Bind) -> bool:
        """Say whether ``pm.set_data`` could make the noise singular, or ``pm.do`` has, in the model behind `bind`."""
        noise = bind(self.noise)
        return _follows_data(noise) or (is_constant(noise) and is_singular(known_value(noise)))

    def noise_per_value(self, rows: Variable) -> Variable:
        """Return the variance at `rows` of the white terms that are not in `variances`."""
        return variance(self.white_groups, rows)


def variance(groups: Sequence[Group], rows: Variable) -> Variable:
    """Return the variance of the sum of `groups` at `rows`."""
    parts = (pt.diag(group.B)[output_of(rows)] * group.variance(rows) for group in groups)
    return sum(parts, pt.zeros(rows.shape[:1], "float64"))


def between_outputs(matrix: Variable, A: Variable, B: Variable) -> Variable:
    """Return the entry of `matrix` for each row of `A` and of `B`. As a product, its gradient suits an accelerator."""
    return pt.dot(matrix[output_of(A)], pt.eq(np.arange(shape_of(matrix)[0])[:, None], output_of(B)).astype("float64"))


def covariance(groups: Sequence[Group], A: Variable, B: Variable | None = None) -> Variable:
    """Return the covariance of the sum of `groups` between rows `A` and `B`, or `A` again."""
    right = A if B is None else B
    parts = (between_outputs(group.B, A, right) * group.between(A, B) for group in groups)
    return sum(parts, pt.zeros((A.shape[0], right.shape[0]), "float64"))


def kernel_at(hyper: Hyperparameters, group: Group, points: Points) -> np.ndarray:
    """Evaluate a group's ``k`` among the distinct inputs of `points`, or among their rows if it is `per_row`."""
    if group.stationary:
        slot, *lags = points.lags(1 + max((c for factor in group.factors for c in factor.active), default=0))
        return hyper(group.of_lags, *lags).take(slot, mode="wrap")
    return hyper(group.between, points.rows if group.per_row else points.inputs)


def covariance_at(hyper: Hyperparameters, groups: Sequence[Group], a: Points, b: Points | None = None) -> np.ndarray:
    """Evaluate `covariance` between points, with each kernel evaluated on distinct inputs only."""
    sides = [a] if b is None else [a, b]
    total = None
    for group in groups:
        if b is None:
            K = kernel_at(hyper, group, a)
        else:
            K = hyper(group.between, *(side.rows if group.per_row else side.inputs for side in sides))
        for axis, side in [(1, sides[-1]), (0, a)]:
            if K.shape[axis] < len(side):
                K = K.take(side.position, axis=axis)
        weights = hyper.value(group.B).take(sides[-1].output, axis=1).take(a.output, axis=0)
        weights *= K
        total = weights if total is None else np.add(total, weights, out=total)
    return np.zeros((len(a), len(sides[-1]))) if total is None else total


def variance_at(hyper: Hyperparameters, groups: Sequence[Group], points: Points) -> np.ndarray:
    """Evaluate `variance` at points."""
    total = np.zeros(len(points))
    for group in groups:
        own = hyper.value(group.scale) if group.stationary else hyper(group.variance, points.rows)
        total += own * hyper.value(group.B).diagonal()[points.output]
    return total
