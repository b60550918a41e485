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


def growing_modes(collocation: Collocation, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rates, ``(m,)``, and weights, ``(z.size, m)``, of the discrete dynamics' growing modes at `z`."""
    rows = collocation.rows
    count, equality = len(rows.evolving), np.flatnonzero(~rows.inequality)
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


def growth_rate(collocation: Collocation, z: np.ndarray, finer: Rows, finer_z: np.ndarray) -> float:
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
    modes = finer.problem.evaluate(field, finer.points)
    L, flat = finer.jacobian(finer_z), modes.reshape(-1, len(rates))
    state = finer.state(finer_z)[1][:, None] * flat[finer.advanced]
    misfit = L @ flat
    misfit[finer.evolving] -= rates * state
    allowed = 0.05 * abs(L) @ np.repeat(np.abs(modes).max(axis=1), len(finer.points), axis=0)
    # Under a maximum principle, no function can bring this misfit below `rate × its largest value`.
    allowed[finer.evolving] = 0.5 * rates.real * np.abs(state).max(axis=0)
    real = (np.abs(misfit) <= allowed)[~finer.inequality].all(axis=0)
    return float(rates[real][0].real) if real.any() else 0.0
