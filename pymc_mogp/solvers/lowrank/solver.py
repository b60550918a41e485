"""The `Solver` over any kind of `Features`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, current_value, is_constant
from pymc_mogp.solvers.base import Normals, Solver
from pymc_mogp.solvers.latent import at_points, mix
from pymc_mogp.solvers.lowrank.conditioned import Reader, Regression, Summed
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.products import products
from pymc_mogp.solvers.lowrank.regression import Sums, draw_weights
from pymc_mogp.solvers.lowrank.streamed import evidence_of_sums, evidence_of_values
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.system import Group, Selection, System, variance

NEEDS_NOISE = "every value needs noise above zero"


def weight_space_cost(size: int, channels: int, separable: bool) -> float:
    """Estimate the seconds of the evidence and its gradient for `size` features."""
    blocks, order = (channels, size) if separable else (1, channels * size)
    return 2e-5 + blocks * (1.4e-11 * order**3 + 2e-9 * order**2)


def fixed_weights(system: System) -> bool:
    """Say whether the noise of an output's values keeps its proportions, whatever the hyperparameters."""
    return not system.uneven or (not system.uneven_white and is_constant(system.variances))


class LowRank(Solver):
    """``O(p³M³)`` time, plus ``O(N M²)`` if the features depend on the hyperparameters."""

    name = "lowrank"

    def __init__(self, system: System, points: Points, features: Features) -> None:
        super().__init__(system, points)
        self.features = features

    @property
    def complete(self) -> bool:
        """Whether all outputs have the same Gram matrix."""
        whole = len(self.points) == (self.points.site[-1] + 1) * self.system.outputs
        return bool(whole) and not self.system.uneven and not self.features.per_row

    def obstacle(self) -> str | None:
        known = current_value(self.system.variances)
        silent = known is not None and not self.system.uneven and not known[self.points.output].all()
        return NEEDS_NOISE if silent else None

    def describe(self) -> str:
        return self.features.describe()

    def cost(self) -> float:
        M, separable, reducer = (
            self.features.size,
            self.complete and len(self.system.groups) == 1,
            self.features.reducer,
        )
        passes = (
            0.0 if not reducer or fixed_weights(self.system) else len(self.points) * (4e-7 + 1e-10 * reducer.moments)
        )
        return weight_space_cost(M, self.features.channels, separable) + passes + self._rows() * M * (2e-8 + 1e-10 * M)

    def memory(self) -> float:
        M, p = self.features.size, self.features.channels
        blocks = 1 if self.complete and len(self.system.groups) == 1 else p
        return 8.0 * M**2 * p * (3 * blocks + 5) + 64.0 * self._rows() * M

    def latent_cost(self) -> float:
        return 1e-5 + 2e-9 * self.latent_memory() / 8

    def latent_memory(self) -> float:
        rows = len(self.points if self.features.per_row else self.points.inputs)
        return (16.0 if self.features.reducer else 64.0) * rows * self.features.size

    def log_density(self, layout: Layout, residual: Variable, extra: Variable) -> Variable:
        system, features = self.system, self.features
        (monomials, X, output), linear = layout.derive(self._cells), system.linear.covariance()
        prior, noise = features.prior(), system.variances[output] + extra
        weight, variances, logp = pt.ones(output.shape, "float64"), system.variances, 0.0
        if system.uneven or features.per_row:
            weight, variances, logp = 1.0 / noise, np.ones(features.channels), -pt.log(noise).sum() / 2
        if features.reducer:
            logp += evidence_of_values(
                features.reducer, prior, variances, linear, system.outputs, [weight, residual, monomials, X, output]
            )
        else:
            sums = self._sums(layout, residual, weight, monomials)
            logp += evidence_of_sums(sums, prior, variances, linear)
        if features.remainder:  # Titsias's term, −Σ (k − q) / 2 noise
            exact = variance(system.groups, pt.specify_shape(X, (None, self.points.inputs.shape[1] + 1)))
            captured = pt.dot(prior.spectra, pt.diagonal(sums.gram, axis1=1, axis2=2).T)
            logp += ((captured * pt.diagonal(prior.B, axis1=1, axis2=2) / variances).sum() - (exact / noise).sum()) / 2
        return pt.switch(pt.isnan(logp), -np.inf, logp)

    def condition(self, at: At, residual: np.ndarray | Summed, extra: Any) -> Regression:
        if isinstance(residual, Summed):
            return Regression(self.features, self.points, at, residual)
        features, points = self.features, self.points
        noise, reducer = at.value(self.system.variances)[points.output] + extra, features.reducer_at(at)
        variances, channel = np.ones(features.channels), points.output % features.channels
        if not (self.system.uneven or features.per_row):
            variances = at.value(self.system.variances)
        features.require(points.inputs, "X")
        X = points.rows if features.per_row else points.rows[:, :-1]
        targets = np.column_stack([residual, features.monomials(points)])
        sums = reducer.sums(X, channel, variances[channel] / noise, targets, features.channels)
        return Regression(features, points, at, Summed(sums, variances, lambda: (residual, extra)))

    def latent(self, layout: Layout, normals: Normals, jitter: float) -> Variable:
        features, p = self.features, self.features.channels
        (spectra, B), (raw, K) = features.prior(), self._raw(layout)
        ends = np.cumsum([0, *map(len, features.spans)])
        Z, weights = normals((p, int(ends[-1]))), pt.zeros((features.size, p), "float64")
        for g, span in enumerate(features.spans):
            part = Z[:, ends[g] : ends[g + 1]] * pt.sqrt(spectra[g][span] + np.float64(1e-300))
            weights = weights[span].inc(mix(B[g], part, p, jitter))
        if features.remainder:
            diagonal = pt.diag(K)
            root = pt.linalg.cholesky(K + pt.diag(jitter * diagonal + pt.eq(diagonal, 0.0)))
            weights = pt.linalg.solve_triangular(root.T, weights, lower=False)
        return at_points(pt.dot(raw, weights), layout, p, self._row)

    def draw(self, at: At, groups: Sequence[Group], points: Points, rng: np.random.Generator) -> np.ndarray:
        if not groups:
            return np.zeros(len(points))
        reader = Reader(self.features, at, frozenset(term.component for group in groups for term in group.terms))
        self.features.require(points.inputs, "X")
        values = reader.values(points, draw_weights(reader.prior.matrices, rng)[None])[:, 0]
        if self.features.remainder:  # drawn independently, which gives each value its exact variance
            values += np.sqrt(np.maximum(reader.remainder(points), 0.0)) * rng.standard_normal(len(points))
        return values

    def conditional_draw(
        self, at: At, residual: Any, extra: Any, components: Selection, new: Points, rng: np.random.Generator
    ) -> np.ndarray:
        return self.condition(at, residual, extra).draw(components, new, rng)

    def _rows(self) -> int:
        """Return the rows of features that each gradient holds in memory."""
        return 0 if self.features.reducer else len(self.points) // (self.system.outputs if self.complete else 1)

    def _cells(self, points: Points) -> list[np.ndarray]:
        self.features.require(points.inputs, "X")
        return [self.features.monomials(points), points.rows, points.output]

    def _row(self, points: Points) -> np.ndarray:
        return np.arange(len(points), dtype=np.int32) if self.features.per_row else points.position

    def _raw(self, layout: Layout) -> tuple[Variable, Any]:
        """Return `Features.graph` at the distinct inputs, or at every point."""
        features, reducer = self.features, self.features.reducer

        def table(points: Points) -> list[np.ndarray]:
            features.require(points.inputs, "X")
            X = points.rows if features.per_row else points.inputs
            return [reducer.features(X) if reducer else X]

        [X] = layout.derive(table)
        if reducer:
            return pt.specify_shape(X, (None, features.size)), np.zeros((0, 0))
        return features.graph(pt.specify_shape(X, (None, self.points.inputs.shape[1] + features.per_row)))

    def _sums(self, layout: Layout, residual: Variable, weight: Variable, monomials: Variable) -> Sums:
        M, p, (raw, K) = self.features.size, self.features.channels, self._raw(layout)
        m = self.system.linear.size // p
        [count] = layout.derive(lambda points: [np.bincount(points.output % p, minlength=p)])
        if layout.fixed and self.complete:
            row, targets = self.points.site_position, pt.concatenate([residual.reshape((-1, p)), monomials[::p]], 1)
            sums = products(raw, K, np.ones(len(row)), targets, row, np.array([0, len(row)]), (1, M + p + m))
            own = M + np.column_stack([np.arange(p), np.tile(p + np.arange(m), (p, 1))])  # each output's targets
            squares = sums.ravel()[own[:, :, None] * (M + p + m) + own[:, None]]
            return Sums(sums[:, :M, :M], sums[0, :, :M][own.T], squares, count)

        def by_output(points: Points) -> list[np.ndarray]:
            order = np.argsort(points.output % p, kind="stable")
            return [order, self._row(points)[order], np.searchsorted(points.output[order] % p, np.arange(p + 1))]

        order, row, bounds = layout.derive(by_output)
        targets = pt.concatenate([residual[:, None], monomials], 1)
        sums = products(raw, K, weight[order], targets[order], row, bounds, (p, M + 1 + m))
        return Sums(sums[:, :M, :M], sums[:, M:, :M].transpose(1, 0, 2), sums[:, M:, M:], count)
