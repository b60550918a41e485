"""Whether a function solves the problem, judged apart from the iteration that produced it.

Long implicit steps converge to any steady state, and residuals cannot tell a stable one from the rest: the
growth model has a convex value function that solves its HJB equation exactly.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.collocation import LAST_NUGGET, Collocation, Iterate, factorise
from pymc_mogp.dynamics.pde.points import between
from pymc_mogp.dynamics.pde.rows import Rows, Scales

MODES = 12  # the slowest growing modes that are checked
NUGGET = 1e-11


def binding(rows: Rows) -> np.ndarray:
    """The rows that a disturbance must obey: no inequality, and no pin inside an interval."""
    mask = ~rows.inequality
    if rows.points.shape[1] == 1:
        at_end = (rows.points[:, 0] == rows.points.min()) | (rows.points[:, 0] == rows.points.max())
        for block in rows.blocks:
            mask[block.rows] &= at_end[block.points] | (block.terms is rows.problem.equations)
    return mask


def growing_modes(collocation: Collocation, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rates, ``(m,)``, and weights, ``(z.size, m)``, of the discrete dynamics' growing modes at `z`."""
    rows = collocation.rows
    count, equality = len(rows.evolving), np.flatnonzero(binding(rows))
    state = sparse.csr_array((rows.state(z)[1], (np.arange(count), rows.advanced)), shape=(count, z.size))
    L = rows.jacobian(z)[equality]
    C, scale = collocation.gram(sparse.vstack([state, L], format="csr"))
    # The response of the evolving unknowns to a source in their equations is the inverse of the dynamics.
    sources = scale[count:, None] * (equality[:, None] == rows.evolving)
    solved = factorise(C[count:, count:].copy(), NUGGET).solve(sources)
    inverse, vectors = np.linalg.eig(np.nan_to_num(C[:count, count:] @ solved / scale[:count, None]))
    growing = np.flatnonzero((inverse.real > 1e-3 * np.abs(inverse)) & (inverse.imag >= 0))
    slowest = growing[np.argsort(-np.abs(inverse[growing]))[:MODES]]
    return 1 / inverse[slowest], L.T @ (scale[count:, None] * (solved @ vectors[:, slowest]))


def growth_rate(collocation: Collocation, z: np.ndarray, finer: Rows, finer_z: np.ndarray, sizes: np.ndarray) -> float:
    """The rate at which a disturbance of the steady state `z` grows, or 0 if none is found.

    Discretisation adds modes of its own. A real one also obeys the linearised equations at the points of
    `finer`, where the steady state is `finer_z`.
    """
    if not finer.evolving.size:
        return 0.0
    rates, weights = growing_modes(collocation, z)
    if not rates.size:
        return 0.0
    field = collocation.field(weights)
    field = replace(field, priors={name: replace(prior, mean=0.0) for name, prior in field.priors.items()})
    modes = np.moveaxis(finer.problem.evaluate(field, finer.points), -1, 0)
    L, slope = finer.jacobian(finer_z), finer.state(finer_z)[1]
    for rate, mode in zip(rates, modes, strict=True):
        state, misfit = slope * mode.ravel()[finer.advanced], L @ mode.ravel()
        misfit[finer.evolving] -= rate * state
        amplitude = np.max(np.abs(mode[finer.problem.value_rows]) / sizes[:, None])
        allowed = 0.05 * finer.term_sizes(L, mode, amplitude * sizes)
        # Under a maximum principle, no function can bring this misfit below `rate × its largest value`.
        allowed[finer.evolving] = 0.5 * rate.real * np.abs(state).max()
        if (np.abs(misfit) <= allowed)[binding(finer)].all():
            return rate.real
    return 0.0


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

    def extended(taken: slice | list[int]) -> tuple[Rows, np.ndarray]:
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
