"""Implicit steps in pseudo-time, each a GP regression on linearised equations, with damping.

The iteration is that of Chen et al. (2021), "Solving and learning nonlinear PDEs with Gaussian processes".
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.field import Field, UnknownPrior
from pymc_mogp.dynamics.pde.rows import TINY, Rows, Scales
from pymc_mogp.solvers.factor import Cholesky

ACTIVE_SETS = 8  # most guesses at which inequalities bind, for one linearisation
FIT_NUGGET = 1e-10


@dataclass(frozen=True)
class Iterate:
    """A function, as the values of the slots and as weights, with ``z = mean + K weights``."""

    z: np.ndarray
    weights: np.ndarray

    def towards(self, other: Iterate, share: float) -> Iterate:
        return Iterate(self.z + share * (other.z - self.z), self.weights + share * (other.weights - self.weights))


class Collocation:
    """The joint prior of every slot at the points of `rows`. Unknowns are independent of each other."""

    def __init__(self, rows: Rows, priors: Mapping[str, UnknownPrior]) -> None:
        self.rows, self.priors = rows, priors
        n = len(rows.points)
        self.mean = np.zeros((len(rows.problem.slots), n))
        self.parts: list[tuple[slice, float, np.ndarray]] = []
        shared: dict[tuple, np.ndarray] = {}
        for first, prior in zip(rows.problem.value_rows, priors.values(), strict=True):
            if (key := (prior.kernel, prior.orders)) not in shared:
                shared[key] = prior.covariance(prior.orders, rows.points, rows.points)
            self.mean[first] = prior.mean
            self.parts.append((slice(first * n, (first + len(prior.orders)) * n), prior.variance, shared[key]))

    def iterate(self, weights: np.ndarray) -> Iterate:
        product = np.concatenate([variance * (K @ weights[span]) for span, variance, K in self.parts])
        return Iterate(self.mean + product.reshape(self.mean.shape), weights)

    def roughness(self, iterate: Iterate) -> float:
        """The squared norm ``|u − mean|²_K``."""
        return iterate.weights @ (iterate.z - self.mean).ravel()

    def gram(self, L: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """``L K Lᵀ`` scaled to a unit diagonal, and the factors that scale it. An empty row gets 0."""
        largest = abs(L).max(axis=1).toarray() + TINY  # slopes can be too large to square
        L, C = sparse.diags_array(1 / largest) @ L, np.zeros((len(largest),) * 2)
        for span, variance, K in self.parts:
            part = L[:, span]
            C += (variance * part) @ np.ascontiguousarray((part @ K).T)
        scale = np.where(C.diagonal() > 0, C.diagonal(), np.inf) ** -0.5
        C *= scale
        C *= scale[:, None]
        return C, scale / largest

    def propose(
        self, z: np.ndarray, residual: np.ndarray, L: sparse.csr_array, nugget: float
    ) -> tuple[Iterate, np.ndarray]:
        """The posterior mean given the rows linearised at `z`, and each row's scale factor."""
        C, scale = self.gram(L)
        target = scale * (L @ (z - self.mean).ravel() - residual)
        equality = ~self.rows.inequality
        active = equality | (residual < 0)
        for _ in range(ACTIVE_SETS):
            w = np.zeros(len(target))
            w[active] = factorise(C[active][:, active], nugget).solve(target[active])
            # An inequality is observed while it pushes the right way, or once it is broken.
            active, previous = equality | np.where(active, w > 0, C @ w < target), active
            if (active == previous).all():
                break
        return self.iterate(L.T @ (scale * w)), scale

    def fit(self, values: np.ndarray) -> Iterate:
        """The function through `values` of the unknowns' GPs, ``(outputs, points)``."""
        weights, n = np.zeros(self.mean.size), values.shape[1]
        for (span, variance, K), value, prior in zip(self.parts, values, self.priors.values(), strict=True):
            factor = factorise(K[:n, :n].copy(), FIT_NUGGET * K[0, 0])
            weights[span][:n] = factor.solve(value - prior.mean) / variance
        return self.iterate(weights)

    def field(self, weights: np.ndarray) -> Field:
        parts = {name: weights[span] for name, (span, _, _) in zip(self.priors, self.parts, strict=True)}
        return Field(self.priors, self.rows.points, parts)


def factorise(C: np.ndarray, nugget: float) -> Cholesky:
    """Factorise `C` after adding `nugget` to its diagonal in place, or more where rounding demands it."""
    C.flat[:: len(C) + 1] += nugget
    try:
        return Cholesky(C.T)
    except np.linalg.LinAlgError:
        if not nugget < 1e-3 * C.diagonal().max():
            raise
        return factorise(C, 4 * nugget)


FIRST_NUGGET, LAST_NUGGET = 1e-5, 1e-14
ITERATIONS, HALVINGS = 5, 12
PATIENCE = 6  # steps at the last nugget that may pass without a fall in the residual


@dataclass(frozen=True)
class Pace:
    """The length of a step, and the noise variance of the rows relative to their prior variance."""

    dt: float
    nugget: float = FIRST_NUGGET

    def faster(self, times: int) -> Pace:
        return Pace(self.dt * 2**times, max(self.nugget * 0.3**times, LAST_NUGGET))


@dataclass(frozen=True)
class Step:
    """The state after a step. `residual` is the steady equations' largest, and `last` marks the end."""

    iterate: Iterate
    pace: Pace
    change: np.ndarray
    residual: float
    last: bool


def meet_conditions(collocation: Collocation, iterate: Iterate) -> Iterate:
    """Bend `iterate` smoothly towards the conditions, so that the first step need not form a layer there."""
    rows, r = collocation.rows, collocation.rows.residual(iterate.z)
    held = np.arange(rows.count) >= len(rows.X) * len(rows.problem.equations.names)
    if not rows.violation(r)[held].any():
        return iterate
    L = sparse.diags_array(held * 1.0) @ rows.jacobian(iterate.z)
    correction, scale = collocation.propose(collocation.mean, r * held, L, FIRST_NUGGET)
    bent = collocation.iterate(iterate.weights + correction.weights)
    before, after = (np.linalg.norm((scale * rows.violation(x))[held]) for x in (r, rows.residual(bent.z)))
    return bent if after < before and not rows.undefined(bent.z).size else iterate


def advance(collocation: Collocation, iterate: Iterate, pace: Pace) -> tuple[Iterate, bool]:
    """Take one implicit step. Also say whether a single linearisation sufficed."""
    rows, start = collocation.rows, collocation.rows.state(iterate.z)[0]

    def residual(z: np.ndarray) -> np.ndarray:
        r = rows.residual(z)
        r[rows.evolving] -= (rows.state(z)[0] - start) / pace.dt
        return r

    def merit(iterate: Iterate, r: np.ndarray, scale: np.ndarray) -> float:
        return np.sum((scale * rows.violation(r)) ** 2) + pace.nugget * collocation.roughness(iterate)

    r, L = residual(iterate.z), rows.jacobian(iterate.z, pace.dt)
    initial = rows.violation(r)
    for iteration in range(ITERATIONS):
        proposal, scale = collocation.propose(iterate.z, r, L, pace.nugget)
        current = merit(iterate, r, scale)
        for halving in range(HALVINGS):
            trial = iterate.towards(proposal, 0.5**halving)
            trial_r = residual(trial.z)
            if merit(trial, trial_r, scale) < current:
                trial_L = rows.jacobian(trial.z, pace.dt)
                if np.isfinite(trial_L.data).all():
                    break
        else:
            return iterate, iteration == 0
        curvature = np.linalg.norm(scale * (trial_r - r - L @ (trial.z - iterate.z).ravel()))
        iterate, r, L = trial, trial_r, trial_L
        if halving == 0 and curvature < 1e-2 * np.linalg.norm(scale * initial):
            return iterate, iteration == 0
    return iterate, False


def march(collocation: Collocation, iterate: Iterate, pace: Pace, scales: Scales, tol: float) -> Iterator[Step]:
    """Step until a step of infinite length changes nothing, or the residual has stopped falling."""
    lowest, stalled = np.inf, 0
    while True:
        previous = iterate
        iterate, easy = advance(collocation, iterate, pace)
        change = scales.difference(iterate.z, previous.z).max(axis=1)
        residual = collocation.rows.relative(iterate.z, scales.sizes(iterate.z)).max()
        sharp = pace.nugget == LAST_NUGGET
        stalled = stalled + 1 if sharp and not residual < 0.9 * lowest else 0
        lowest = min(lowest, residual) if sharp else lowest
        settled = sharp and change.max() < tol
        steady = np.isinf(pace.dt) or not collocation.rows.evolving.size
        last = (settled and steady) or (stalled >= PATIENCE and (steady or change.max() > 0.1 or not easy))
        yield Step(iterate, pace, change, residual, last)
        if last:
            return
        # A short step changes little even far from the steady state, so only Newton's can end the march.
        pace = Pace(np.inf, LAST_NUGGET) if settled else pace.faster(2 if easy else 1)
