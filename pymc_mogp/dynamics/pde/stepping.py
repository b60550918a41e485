"""Implicit steps in pseudo-time, each solved by damped Gauss-Newton iterations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.collocation import Collocation, Iterate
from pymc_mogp.dynamics.pde.scales import Scales

FIRST_NUGGET, LAST_NUGGET = 1e-5, 1e-14
ITERATIONS, HALVINGS = 5, 12
PATIENCE = 6  # steps at the last nugget that may pass without a fall in the residual


@dataclass(frozen=True)
class Pace:
    """The length of a step, and the noise variance of the rows relative to their prior variance."""

    dt: float
    nugget: float = FIRST_NUGGET

    def faster(self, times: int) -> "Pace":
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
        previous, (iterate, easy) = iterate, advance(collocation, iterate, pace)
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
