"""The solver for one ``B`` on shared inputs, after Stegle et al. (2011), "Efficient inference in matrix-variate
Gaussian models with iid observation noise". It never reads `noise_per_value`, which is zero where it applies.
"""

from functools import cached_property

import numpy as np

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.machine import reserve
from pymc_mogp.backends.ops import Routine
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import Selection, covariance_at, is_singular, kernel_at, variance_at
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.base import Parameters, Solver
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.factor import Cholesky
from pymc_mogp.solvers.kronecker.complete import complete
from pymc_mogp.solvers.kronecker.grid import Grid, projection, with_gaps
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Posterior, Wanted
from pymc_mogp.solvers.rotation import rotation, rotation_obstacle, unrotate
from pymc_mogp.solvers.tables import kernel_tables, table_cost, table_memory


def _complete(sites: int, outputs: int) -> NumbaRoutine:
    return NumbaRoutine(complete, outputs > (3 if sites < 500 else 5))


def _any_cells(*arrays: np.ndarray) -> tuple:
    """The routine for gaps, and for ``pm.Data``, in which they may come and go, and the noise may vanish."""
    residual, zeros, table, B, noise, prior, features, slot, site, output = arrays
    N = len(residual)
    results = with_gaps(*arrays) if len(slot) * len(B) > N else _complete(len(slot), len(B))(*arrays[:-2])
    if results[0] > -np.inf or not is_singular(noise):
        return results
    reserve(32.0 * N**2, f"Without noise, the density of {N:,} values", "Give every output some noise.")
    inputs = residual, zeros, table[None], B[None], noise, prior, features, slot, site, output, site
    logp, dresidual, dzeros, [dtable], [dB], dnoise, dprior = Dense.evaluate(*inputs)
    return logp, dresidual, dzeros, dtable, dB, dnoise, dprior


class Kronecker(Solver):
    """``O(n³ + p³)`` time, plus ``O(g n p (g + n))`` for ``g`` missing cells."""

    name = "kronecker"

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The numbers of sites, outputs and missing cells."""
        n, p = int(self.points.site[-1]) + 1, self.structure.outputs
        return n, p, n * p - len(self.points)

    def obstacle(self) -> str | None:
        return rotation_obstacle(self.structure)

    def describe(self) -> str:
        n, p, g = self.sizes
        return f"one B on a {n:,} × {p} grid of inputs and outputs" + (f" with {g:,} cells missing" if g else "")

    def cost(self) -> float:
        n, p, g = self.sizes
        K = self.structure.linear.size
        shared = table_cost(self.structure, self.points) + 1e-7 * p**2 + 4e-10 * (p**3 + K**3)
        shared += 2e-10 * n * (p + K) * (n + p + K)
        if g:
            g += K
            correction = g * n * p * (1e-8 + 3e-11 * (g + n) + 2e-10 * p) + g**2 * (2e-8 + 1e-11 * g)
            return shared + 1.5e-4 + 1.5e-5 * p + 6e-8 * n**2 + 2.2e-10 * n**3 + correction
        return shared + 4e-6 + min(p, 3.5 if n < 500 else 5.5) * (7e-9 * n**2 + 2.4e-11 * n**3)

    def compilation(self) -> float:
        """Two routines serve all models, so the wait is seldom."""
        return 0.3

    def memory(self) -> float:
        n, p, g = self.sizes
        g += self.structure.linear.size if g else 0
        return 64.0 * n**2 + 24.0 * g * (n * p + g) + table_memory(self.structure, self.points)

    def latent_cost(self) -> float:
        return super().latent_cost() * (1.001 if self.sizes[2] else 1.0)  # the same work, named dense if gappy

    def parameters(self) -> Parameters:
        data = self.observations
        [table], slot, _ = kernel_tables(self.structure, data)
        position, site, output = data.derive(lambda points: [points.site_position, points.site, points.output])
        if not self.fixed or self.sizes[0] > len(self.points.inputs):
            slot = slot[position][:, position]
        prior, monomials = self.linear_parameters()
        indices = [monomials, slot, site, output] if self.evaluate is _any_cells else [monomials, slot]
        return Parameters([table, self.structure.groups[0].B, self.structure.noise, prior], indices)

    @property
    def evaluate(self) -> Routine:
        n, p, gaps = self.sizes
        return _complete(n, p) if self.fixed and not gaps else _any_cells

    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> Posterior:
        return _Diagonalised(self, hyper, residual)


class _Diagonalised(Posterior):
    def __init__(self, solver: Solver, hyper: Hyperparameters, residual: np.ndarray) -> None:
        super().__init__(solver.structure, solver.points, hyper)
        [group] = self.structure.groups
        points = self.points
        self.sites = points.inputs
        self.K = kernel_at(hyper, group, points)
        self.residual = residual
        if len(points.site_position) > len(self.sites):
            self.sites, self.K = self.sites[points.site_position], self.K[points.site_position][:, points.site_position]
        self.B, self.noise = hyper.value(group.B), hyper.value(self.structure.noise)
        self.features = self.structure.linear.features(self.sites)
        self.solved: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self.gaps = len(self.sites) * len(self.B) - len(points)
        self.chunk = max(2**20 // (len(self.sites) + self.gaps), 256)

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.K, self.B, self.noise, self.points.site, self.points.output)

    def _solve(self, alone: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `Grid.solve_sides`, with ``Pᵀ`` between its results. If `alone`, nothing else needs the grid."""
        if self.solved is None and alone and not self.gaps and len(self.B) <= 8:  # a few Cholesky factors cost less
            signal, Pt, _ = rotation(self.B, self.noise)
            identity = np.eye(len(self.K))
            sides = (np.column_stack([z, self.features]) for z in Pt @ self.residual.reshape(len(self.K), -1).T)
            solved = [
                Cholesky((weight * self.K + identity).T).solve(z) for weight, z in zip(signal, sides, strict=True)
            ]
            self.solved = np.array(solved), Pt, np.zeros((0, self.structure.linear.size))
        elif self.solved is None:
            solutions, lost = self.grid.solve_sides(self.residual, self.features)
            self.solved = solutions, self.grid.Pt, lost
        return self.solved

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        groups, cells = self.structure.select(components), (new.position, new.output)
        cross = np.zeros((len(new.inputs), len(self.sites)))
        for group in groups:
            cross += self.hyper(group.between, new.inputs, self.sites)
        solved, Pt, lost = self._solve(alone=wanted == "mean")
        mixing = Pt @ self.B
        mean = unrotate(np.tensordot(cross, solved, (1, 1)).swapaxes(0, 1), Pt, mixing, *cells)
        if wanted == "mean" and not lost.size:
            return mean, NO_SPREAD
        grid = self.grid
        cross = cross @ grid.U
        regained = np.empty((len(new), grid.gaps))  # what the missing cells would have explained
        for o in np.unique(new.output) if grid.gaps else ():
            regained[new.output == o] = cross[new.position[new.output == o]] @ (mixing[:, o] @ grid.correction).T
        mean[:, 1:] -= regained @ lost
        if wanted == "mean":
            return mean, NO_SPREAD
        if wanted == "variance":
            explained = (cross**2 @ (grid.weight.T @ mixing**2))[cells] - (regained**2).sum(axis=1)
            return mean, variance_at(self.hyper, groups, new) - explained
        explained = grid.sandwich(mixing, new.output, cross[new.position]) - regained @ regained.T
        return mean, covariance_at(self.hyper, groups, new) - explained

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid = self.grid
        site, output = self.points.site[members], self.points.output[members]
        solved, Pt, lost = self._solve(alone=False)
        correction = grid.to_cells(grid.correction)[:, *grid.seen].T
        alphas = unrotate(solved, Pt, Pt, self.points.site, self.points.output)
        H = correction[members]
        alphas[:, 1:] -= correction @ lost
        # Λ[(i, o), (k, o′)] = Σ_j P[o, j] P[o′, j] C_j⁻¹[i, k]. Sites at one input have consecutive numbers.
        step = np.where(members < 0, 0, site - site[:, :1])
        P, blocks = grid.Pt.T[output], -H @ H.mT
        for left in range(step.max() + 1):
            for right in range(step.max() + 1):
                i, k = (np.minimum(np.arange(len(grid.U)) + shift, len(grid.U) - 1) for shift in (left, right))
                inverses = ((grid.U[i] * grid.U[k]) @ grid.weight.T)[site[:, 0], None, :]
                blocks += (P * inverses * (step == left)[..., None]) @ (P * (step == right)[..., None]).mT
        return alphas, blocks

    def projected(self) -> np.ndarray:
        return projection(self.features, *self._solve(alone=True))
