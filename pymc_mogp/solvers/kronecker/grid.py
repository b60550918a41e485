"""The covariance on a grid of sites and outputs, in the eigenvectors of ``K``, with a correction for gaps.

On the full grid the precision is ``Λ = (U ⊗ P) diag(1 / D) (U ⊗ P)ᵀ`` with ``D[j, m] = λ_j s_m + 1``. Leaving out
the cells ``g`` makes it ``Λ − Λ[:, g] Λ[g, g]⁻¹ Λ[g, :]``. Arrays over the grid are ``(p, n)``.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.solvers.factor import Cholesky
from pymc_mogp.solvers.linear import integration
from pymc_mogp.solvers.rotation import project, rotation, unrotate


class Grid:
    """The precision of the values seen at `site` and `output`, given the upper triangle of `K` on the sites.

    Raises
    ------
    numpy.linalg.LinAlgError
        If their covariance is not positive definite.
    """

    def __init__(self, K: np.ndarray, B: np.ndarray, noise: np.ndarray, site: np.ndarray, output: np.ndarray):
        self.signal, self.Pt, noise_logdet = rotation(B, noise)
        self.spectrum, self.U, failed = lapack.dsyevd(K.T, lower=True)
        D = self.signal[:, None] * self.spectrum + 1.0
        if failed or not 0 < D.min() <= D.max() < np.inf:
            raise np.linalg.LinAlgError("The covariance is not positive definite at these parameter values.")
        self.weight, self.seen = 1.0 / D, (output, site)
        self.logdet = np.log(D).sum() + len(K) * noise_logdet
        self.gaps = D.size - len(site)
        if self.gaps:
            missing = np.ones(D.shape, bool)
            missing[self.seen] = False
            self.missing = np.nonzero(missing)
            self.gap_factor = Cholesky(self.sandwich(self.Pt, self.missing[0], self.U[self.missing[1]]))
            self.logdet += self.gap_factor.logdet

    def sandwich(self, mixing: np.ndarray, output: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return ``V diag(1 / D) Vᵀ``, where ``V[a] = mixing[:, output[a]] ⊗ rows[a]``."""
        result = np.empty((len(rows), len(rows)))
        for o in np.unique(output):
            weights = (mixing * mixing[:, [o]]).T @ self.weight
            result[output == o] = rows[output == o] @ (rows * weights[output]).T
        return result

    def solve(self, residual: np.ndarray) -> tuple[np.ndarray, float]:
        """Return ``C⁻¹r`` in the eigenvectors, and ``rᵀC⁻¹r``. Gaps are filled with their conditional mean."""
        filled = np.zeros(self.weight.shape)
        filled[self.seen] = residual
        if self.gaps:
            pull = self.to_cells(self.Pt @ filled @ self.U * self.weight)
            filled[self.missing] = -self.gap_factor.solve(pull[self.missing])
        z = self.Pt @ filled @ self.U
        a = z * self.weight
        return a, float(np.vdot(z, a))

    def solve_sides(self, residual: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Solve for `residual`, and on the full grid for the sites' monomials, ``(n, m)``.

        Return each rotated output's solutions, ``(p, n, 1 + m)``, and the design's weights on `correction`, ``(g, K)``.
        """
        a = np.concatenate([self.solve(residual)[0][None], self.weight * (features.T @ self.U)[:, None]])
        solved = (a @ self.U.T).transpose(1, 2, 0)
        if not self.gaps or not features.size:
            return solved, np.zeros((self.gaps, len(self.Pt) * features.shape[1]))
        return solved, self.gap_factor.whiten(unrotate(solved, self.Pt, self.Pt, *self.missing[::-1])[:, 1:])

    def to_cells(self, a: np.ndarray) -> np.ndarray:
        """Take an array back from the eigenvectors to the grid."""
        return self.Pt.T @ a @ self.U.T

    @cached_property
    def correction(self) -> np.ndarray:
        """``H``, ``(g, p, n)``: in the eigenvectors, the precision is ``diag(1 / D) − Σ H[k] H[k]ᵀ``."""
        if not self.gaps:
            return np.empty((0, *self.weight.shape))
        H = self.Pt.T[self.missing[0], :, None] * self.U[self.missing[1], None, :]
        H *= self.weight
        return self.gap_factor.whiten_rows(H.reshape(self.gaps, -1)).reshape(H.shape)


def projection(features: np.ndarray, solved: np.ndarray, Pt: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Return the design's products with the solutions, ``(K, 1 + K)``, given what `Grid.solve_sides` returns."""
    projected = project(features, solved, Pt)
    projected[:, 1:] -= lost.T @ lost
    return projected


def _integrated(grid: Grid, residual: np.ndarray, prior: np.ndarray, features: np.ndarray) -> tuple:
    """Return the first mixed side, the solutions for the others in the eigenvectors, and the rest of `integrate`."""
    output, site = grid.seen
    p, n = grid.weight.shape
    K = len(prior)
    if not K:
        return residual, np.empty((0, p, n)), 0.0, np.empty((0, 0))
    at_sites = np.empty((n, K // p))
    at_sites[site] = features
    solved, lost = grid.solve_sides(residual, at_sites)
    projected = projection(at_sites, solved, grid.Pt, lost)
    mixing, penalty, dprior = NumbaRoutine(integration)(np.vstack([np.append(0.0, projected[:, 0]), projected]), prior)
    coefficients = mixing[:, 1:].reshape(1 + K, p, -1)
    others = grid.weight * (grid.Pt @ coefficients[1:] @ (at_sites.T @ grid.U))
    others -= np.tensordot(mixing[1:, 1:] @ lost.T, grid.correction, 1)
    return residual + (coefficients[0, output] * features).sum(axis=1), others, penalty, dprior


def with_gaps(
    residual: np.ndarray,
    noise_per_value: np.ndarray,
    table: np.ndarray,
    B: np.ndarray,
    noise: np.ndarray,
    prior: np.ndarray,
    features: np.ndarray,
    slot: np.ndarray,
    site: np.ndarray,
    output: np.ndarray,
) -> tuple:
    """Return the log density and its gradient in the arguments up to `prior`."""
    try:
        grid = Grid(table[slot], B, noise, site, output)
    except np.linalg.LinAlgError:
        return np.array(-np.inf), *(np.zeros(x.shape) for x in (residual, noise_per_value, table, B, noise, prior))
    residual, others, penalty, dprior = _integrated(grid, residual, prior, features)
    a, quadratic = grid.solve(residual)
    logp = -0.5 * (quadratic + grid.logdet + penalty + len(residual) * np.log(2 * np.pi))
    # The gradient in C is (Σ ααᵀ + Σ H[k] H[k]ᵀ − Λ) / 2, so each α is one more H[k].
    H, Pt, U = np.concatenate([a[None], others, grid.correction]), grid.Pt, grid.U
    dB = (H * grid.spectrum @ H.mT).sum(axis=0) - np.diag(grid.weight @ grid.spectrum)
    dnoise = (H @ H.mT).sum(axis=0) - np.diag(grid.weight.sum(axis=1))
    H *= np.sqrt(grid.signal)[:, None]
    rows = H.reshape(-1, len(U))
    dK = np.triu(U @ (rows.T @ rows - np.diag(grid.signal @ grid.weight)) @ U.T)
    dK.flat[:: len(dK) + 1] *= 0.5
    dtable = np.bincount(slot.ravel(), dK.ravel(), len(table))
    logp = np.array(logp if np.isfinite(logp) else -np.inf)
    dresidual = -grid.to_cells(a)[grid.seen]
    return logp, dresidual, np.zeros(len(residual)), dtable, Pt.T @ dB @ Pt / 2, Pt.T @ dnoise @ Pt / 2, dprior
