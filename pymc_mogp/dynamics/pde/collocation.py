"""GP regression on linearised equations: one observation a row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.field import Field, UnknownPrior
from pymc_mogp.dynamics.pde.rows import Rows
from pymc_mogp.dynamics.pde.scales import TINY
from pymc_mogp.solvers.factor import Cholesky

ACTIVE_SETS = 8  # most guesses at which inequalities bind, for one linearisation
FIT_NUGGET = 1e-10


@dataclass(frozen=True)
class Iterate:
    """A function, as the values of the slots and as weights, with ``z = mean + K weights``."""

    z: np.ndarray
    weights: np.ndarray

    def towards(self, other: "Iterate", share: float) -> "Iterate":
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
