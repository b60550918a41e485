"""The solver that always applies: one Cholesky factor (Rasmussen and Williams 2006, algorithm 2.1 and eq. 5.9)."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.lapack import fortran, product, product_transposed, solve_and_invert
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import Selection, covariance_at, variance_at
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.base import Parameters, Solver, add_noise
from pymc_mogp.solvers.factor import Cholesky, log_normal, square_root, symmetric
from pymc_mogp.solvers.linear import integrate
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Posterior, Wanted
from pymc_mogp.solvers.tables import kernel_tables, table_cost, table_memory


def dense() -> Callable:
    """Return `Dense.evaluate`."""

    def dense(
        residual: np.ndarray,
        noise_per_value: np.ndarray,
        tables: np.ndarray,
        B: np.ndarray,
        noise: np.ndarray,
        prior: np.ndarray,
        features: np.ndarray,
        slot: np.ndarray,
        position: np.ndarray,
        output: np.ndarray,
        site: np.ndarray,
    ) -> tuple:
        N, p = len(residual), len(noise)
        C = np.empty((N, N))
        for i in range(N):
            row, slots, others, outputs = C[i, i:], slot[position[i]], position[i:], output[i:]
            for j in range(N - i):
                row[j] = 0.0
            for g in range(len(B)):
                table, b = tables[g], B[g, output[i]]
                for j in range(N - i):
                    row[j] += b[np.uint32(outputs[j])] * table[np.uint32(slots[np.uint32(others[j])])]
            row[0] += noise_per_value[i]
            for j in range(i, N):
                if site[j] != site[i]:
                    break
                C[i, j] += noise[output[i], output[j]]

        m, sides = features.shape[1], np.zeros((1 + len(prior), N))
        for i in range(N):
            sides[0, i] = residual[i]
            for t in range(m):
                sides[1 + output[i] * m + t, i] = features[i, t]
        solved = sides.copy()
        logdet = solve_and_invert(C, solved)
        mixing, penalty, dprior = integrate(product_transposed(sides, solved), prior)
        alphas, left = product(mixing, solved), product(mixing[:1], sides)[0]

        # The gradient in C is (Σ ααᵀ − C⁻¹) / 2, and each entry above the diagonal stands for two.
        fortran("dsyrk", "L", "N", N, len(alphas), 1.0, alphas, N, -1.0, C, N)
        dtables, dB, dnoise = np.zeros(tables.shape), np.zeros(B.shape), np.zeros((p, p))
        dnoise_per_value, dresidual, quadratic = np.empty(N), np.empty(N), 0.0
        for i in range(N):
            row, slots, others, outputs = C[i, i:], slot[position[i]], position[i:], output[i:]
            row[0] *= 0.5
            for g in range(len(B)):
                table, b, dtable, db = tables[g], B[g, output[i]], dtables[g], dB[g, output[i]]
                for j in range(N - i):
                    o, k = np.uint32(outputs[j]), np.uint32(slots[np.uint32(others[j])])
                    dtable[k] += row[j] * b[o]
                    db[o] += row[j] * table[k]
            for j in range(i, N):
                if site[j] != site[i]:
                    break
                dnoise[output[i], output[j]] += C[i, j]
            dnoise_per_value[i], dresidual[i] = row[0], -alphas[0, i]
            quadratic += alphas[0, i] * left[i]
        for g in range(len(B)):
            symmetric(dB[g])
        symmetric(dnoise)
        return log_normal(quadratic + logdet + penalty, N), dresidual, dnoise_per_value, dtables, dB, dnoise, dprior

    return dense


class Dense(Solver):
    """``O(N³)`` time and ``O(N²)`` memory."""

    name = "dense"
    evaluate = NumbaRoutine(dense)

    @cached_property
    def design(self) -> np.ndarray:
        """``H``."""
        return self.structure.linear.design(self.points).toarray()

    def describe(self) -> str:
        return f"one {len(self.points):,} × {len(self.points):,} matrix"

    def cost(self) -> float:
        N, groups, K = len(self.points), self.structure.groups, self.structure.linear.size
        entry = 6e-9 + 2e-9 * len(groups) + 7e-11 * K
        return 2e-6 + entry * N**2 + 2.4e-11 * N**3 + table_cost(self.structure, self.points)

    def memory(self) -> float:
        return 32.0 * len(self.points) ** 2 + table_memory(self.structure, self.points)

    def parameters(self) -> Parameters:
        groups, p = self.structure.groups, self.structure.outputs
        tables, slot, position = kernel_tables(self.structure, self.observations)
        stacked = pt.stack(tables) if groups else np.zeros((0, 0))
        B = pt.stack([group.B for group in groups]) if groups else np.zeros((0, p, p))
        prior, monomials = self.linear_parameters()
        output, site = self.observations.derive(lambda points: [points.output, points.site])
        return Parameters([stacked, B, self.structure.noise, prior], [monomials, slot, position, output, site])

    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> Posterior:
        return _Factorised(self, hyper, residual, noise_per_value)

    def conditional_draw(
        self, hyper: Hyperparameters, components: Selection, new: Points, rng: np.random.Generator
    ) -> np.ndarray:
        N, M = len(self.points), len(new)
        inputs = len(self.points.inputs) + len(new.inputs)
        # A prior draw factorises each kernel at all inputs. The conditional covariance may be the smaller job.
        if len(self.structure.groups) * inputs**3 < M * (N + M) ** 2 or M > N + 2000:
            return super().conditional_draw(hyper, components, new, rng)
        mean, covariance = self.posterior(hyper).predict(components, new, "covariance")
        prior = variance_at(hyper, self.structure.select(components), new)
        root = square_root(covariance, np.maximum(prior, covariance.diagonal()))
        return mean + root @ rng.standard_normal(root.shape[1])


class _Factorised(Posterior):
    def __init__(
        self, solver: Dense, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray
    ) -> None:
        super().__init__(solver.structure, solver.points, hyper)
        C = add_noise(
            covariance_at(hyper, self.structure.groups, self.points),
            hyper,
            self.structure,
            self.points,
            noise_per_value,
        )
        self.factor = Cholesky(C.T, overwrite=True)
        self.sides = np.column_stack([residual, solver.design])
        self.alphas = self.factor.solve(self.sides)
        self.chunk = max(2**20 // len(residual), 256)

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        groups = self.structure.select(components)
        cross = covariance_at(self.hyper, groups, self.points, new)
        mean = cross.T @ self.alphas
        if wanted == "mean":
            return mean, NO_SPREAD
        V = self.factor.whiten_rows(cross)
        if wanted == "variance":
            return mean, variance_at(self.hyper, groups, new) - np.einsum("ij,ij->j", V, V)
        return mean, covariance_at(self.hyper, groups, new) - V.T @ V

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.alphas, self.factor.inverse_blocks(members)

    def projected(self) -> np.ndarray:
        return self.sides[:, 1:].T @ self.alphas
