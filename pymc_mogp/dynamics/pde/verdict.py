"""Whether a function solves the problem, judged apart from the iteration that produced it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_mogp.dynamics.pde.collocation import Collocation, Iterate
from pymc_mogp.dynamics.pde.points import between
from pymc_mogp.dynamics.pde.rows import Rows
from pymc_mogp.dynamics.pde.scales import Scales
from pymc_mogp.dynamics.pde.stability import growth_rate
from pymc_mogp.dynamics.pde.stepping import LAST_NUGGET

LOST = 1e-2  # a relative residual or disagreement above this is no matter of resolution
STRETCH = 0.85  # of the second solution's length scales


@dataclass(frozen=True)
class Verdict:
    """The outcome of the checks.

    Attributes
    ----------
    failure : str
        The first check that failed, in words; empty if none did.
    residual, error : float
        The largest relative residual, and the estimate of the relative error.
    worst : (m, d) array
        The fresh points, by falling residual.
    unstable : bool
    """

    failure: str
    residual: float
    error: float
    worst: np.ndarray
    unstable: bool = False

    @property
    def distance(self) -> float:
        """A rough relative distance from the wanted solution, to rank attempts by."""
        return LOST if self.unstable else np.fmax(self.residual, self.error)


def judge(collocation: Collocation, iterate: Iterate, scales: Scales, tol: float) -> Verdict:
    """Check residuals at fresh points, agreement with a second solution, and stability."""
    rows, problem = collocation.rows, collocation.rows.problem
    n, sizes, fresh = len(rows.X), scales.sizes(iterate.z), between(rows.points)
    fresh_z = problem.evaluate(collocation.field(iterate.weights), fresh)

    def extended(taken: Any) -> tuple[Rows, np.ndarray]:
        return Rows(problem, np.vstack([fresh[taken], rows.X])), np.hstack([fresh_z[:, taken], iterate.z])

    every, z = extended(slice(None))
    relative = every.relative(z, sizes)
    at_fresh = [relative[b.rows][: len(fresh)] for b in every.blocks if b.terms is problem.equations]
    ranking = np.argsort(-np.max(at_fresh, axis=0), kind="stable")
    residual, worst = relative.max(), fresh[ranking]
    # Between the points, derivatives converge more slowly than the unknowns do.
    unmet = largest(every, relative, np.sqrt(tol)) or largest(rows, rows.relative(iterate.z, sizes), 10 * tol)
    if unmet and residual > LOST:
        return Verdict(f"{unmet}. Try another guess, more points or `refine`", residual, np.nan, worst)

    # One Newton step from here gives the solution on twice the points, to second order. Its prior differs,
    # so whatever the equations leave undetermined differs too.
    finer, z = extended(list(dict.fromkeys([*ranking[: n // 2], *range(len(fresh))]))[:n])
    priors = {
        name: replace(prior, mean=prior.mean + size, stretch=STRETCH)
        for (name, prior), size in zip(collocation.priors.items(), sizes, strict=True)
    }
    second, _ = Collocation(finer, priors).propose(z, finer.residual(z), finer.jacobian(z), LAST_NUGGET)
    errors = 2 * scales.difference(z, second.z).max(axis=1)  # if twice the points at least halve the error
    error = errors.max()

    if error < max(LOST, tol) and (rate := growth_rate(collocation, iterate.z, finer, z, sizes)):
        failure = (
            f"this steady state is unstable: a disturbance grows at the rate {rate:.2g}. Try another guess, "
            "and check the boundary conditions and that each evolving equation's residual is +du/dt"
        )
        return Verdict(failure, residual, error, worst, unstable=True)
    failure = unmet and f"{unmet}. Use more points or `refine`, and check that the conditions agree"
    if error > tol:
        failure = (
            f"a second solution on twice the points puts the error of {problem.outputs[errors.argmax()]!r} "
            f"at {error:.1e}. Use more points or `refine`; if that does not help, a boundary condition may "
            "be missing"
        )
    return Verdict(failure, residual, error, worst)


def largest(rows: Rows, relative: np.ndarray, limit: float) -> str:
    """The largest of the `relative` residuals in words, if it is above `limit`."""
    if relative.max() <= limit:
        return ""
    return f"the relative residual of {rows.describe(int(relative.argmax()))} is {relative.max():.1e}"
