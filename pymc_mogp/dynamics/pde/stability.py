"""Whether a steady state repels the pseudo-time dynamics.

Long implicit steps converge to any steady state, and residuals cannot tell a stable one from the rest: the
growth model has a convex value function that solves its HJB equation exactly.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.collocation import Collocation, factorise
from pymc_mogp.dynamics.pde.rows import Rows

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
