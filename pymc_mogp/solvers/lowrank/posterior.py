"""Predictions from the posterior of the weights."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import block_diag

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.machine import reserve
from pymc_mogp.cov.structure import Selection, covariance_at, variance_at
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.factor import draw_remainder
from pymc_mogp.solvers.lowrank.features import Features, times
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, WeightPosterior
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Posterior, Wanted

Blocks = Callable[[int, int], np.ndarray]
"""The covariance of one channel's weights with another's, ``(M, M)``, or its diagonal if that is all it has."""


class Expansion:
    """The function that `components` make of their weights, at one value of the hyperparameters."""

    def __init__(self, features: Features, hyper: Hyperparameters, components: Selection | None) -> None:
        structure, self.features, self.hyper = features.structure, features, hyper
        whole = components is None or structure.select(components) == structure.groups
        self.components = None if whole else components
        self.groups = structure.groups if self.components is None else structure.select(self.components)
        self.reducer = features.reducer_at(hyper, self.components)
        self.prior = features.prior_at(hyper, self.components)

    def values(self, points: Points, weights: np.ndarray) -> np.ndarray:
        """Return its values for each of `weights`, ``(R, channels, M)``, as ``(N, R)``."""
        return self.moments(points, weights, None)[0]

    def moments(self, points: Points, weights: np.ndarray, blocks: Blocks | None) -> tuple[np.ndarray, np.ndarray]:
        """Return `values`, and its variances for `blocks`."""
        reducer, folded = self.reducer, {}
        values, variances = np.empty((len(points), len(weights))), np.zeros(len(points))
        step = reducer.chunk * max(len(points) // len(points.inputs), 1)
        for span in (slice(start, start + step) for start in range(0, len(points), step)):
            X, row, channel = self._rows(points.part(span))
            table = reducer.table(X)
            for o in np.flatnonzero(np.bincount(channel)).tolist():
                members = np.flatnonzero(channel == o)
                own = table[row[members]]
                if len(weights):
                    values[span][members] = reducer.linear(own, weights[:, o])
                if blocks:
                    if o not in folded:
                        folded[o] = reducer.fold(blocks(o, o))
                    variances[span][members] = reducer.quadratic(own, folded[o])
        return values, variances

    def covariance(self, points: Points, blocks: Blocks) -> np.ndarray:
        """Return its covariance, given that of the weights."""
        X, row, channel = self._rows(points)
        Phi, result = self.reducer.features(X), np.empty((len(row), len(row)))
        members = {o: np.flatnonzero(channel == o) for o in np.unique(channel)}
        for o, left in members.items():
            for other, right in ((other, right) for other, right in members.items() if other >= o):
                result[np.ix_(left, right)] = block = times(Phi[row[left]], blocks(o, other)) @ Phi[row[right]].T
                result[np.ix_(right, left)] = block.T
        return result

    def spread(self, points: Points, blocks: Blocks, joint: bool) -> np.ndarray:
        """Return its variances, or its `joint` covariance."""
        return self.covariance(points, blocks) if joint else self.moments(points, np.empty(0), blocks)[1]

    def exact(self, points: Points, joint: bool) -> np.ndarray:
        """Return the exact prior's variances, or its `joint` covariance."""
        return (covariance_at if joint else variance_at)(self.hyper, self.groups, points)

    def remainder(self, points: Points, joint: bool = False) -> np.ndarray:
        """Return what the features leave of `exact`."""
        matrices = self.prior.matrices
        return self.exact(points, joint) - self.spread(points, lambda o, other: matrices[o, other], joint)

    def _rows(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows at which the features are needed, and each point's row and channel."""
        if self.features.per_row:
            return points.rows, np.arange(len(points)), np.zeros(len(points), int)
        return points.inputs, points.position, points.output


class LowRankPosterior(Posterior):
    """The low-rank model given the `sums` of the data.

    `variances` is the noise of a value of unit weight, for each channel. `residuals` returns `residual` and
    `noise_per_value`, which only leave-one-out needs.
    """

    def __init__(
        self,
        features: Features,
        points: Points,
        hyper: Hyperparameters,
        sums: SufficientStatistics,
        variances: np.ndarray,
        residuals: Callable[[], tuple[np.ndarray, np.ndarray]],
    ) -> None:
        super().__init__(features.structure, points, hyper)
        self.features, self.sums, self.variances, self.residuals = features, sums, variances, residuals
        self._solved: dict[Selection | None, tuple[Expansion, WeightPosterior]] = {}

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        self.features.require(new.inputs, "Xnew")
        expansion, posterior = self._weights(components)
        remainder = self.features.remainder

        def blocks(o: int, other: int) -> np.ndarray:  # with a remainder, the change from the exact prior
            return posterior.covariance(o, other) - np.diag(posterior.matrices[o, other] * remainder)

        mean, spread = expansion.moments(new, posterior.mean(), blocks if wanted == "variance" else None)
        if wanted == "mean":
            return mean, NO_SPREAD
        spread = expansion.covariance(new, blocks) if wanted == "covariance" else spread
        return mean, spread + expansion.exact(new, wanted == "covariance") if remainder else spread

    def draw(self, components: Selection, new: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw `components` at `new`."""
        self.features.require(new.inputs, "Xnew")
        expansion, posterior = self._weights(components)
        means = expansion.values(new, np.concatenate([posterior.draw(rng, 1), posterior.mean()[1:]]))
        values = means[:, 0]
        if self.structure.linear.size:
            loadings, centre = self.loadings(components, new, means)
            values += loadings @ (centre + rng.standard_normal(len(centre)))
        if not self.features.remainder:
            return values
        reserve(48.0 * len(new) ** 2, f"A joint draw at {len(new):,} points", "`predict_posterior` works in chunks.")
        return values + draw_remainder(expansion.remainder(new, joint=True), expansion.exact(new, joint=False), rng)

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, noise_per_value = self.residuals()
        expansion, posterior = self._weights(None)
        points = self.points
        noise = self.hyper.value(self.structure.variances)[points.output] + noise_per_value
        covariance = cache(posterior.covariance)
        sides = np.column_stack([residual, self.structure.linear.design(points).toarray()])
        alphas = (sides - expansion.values(points, posterior.mean())) / noise[:, None]
        own = np.where(members >= 0, noise[members], 1.0)
        # C⁻¹ = N⁻¹ − N⁻¹ V N⁻¹, where V is the posterior covariance of the function.
        V = self._blocks(lambda part, joint: expansion.spread(part, covariance, joint), members)
        return alphas, (np.eye(members.shape[1]) - V / own[:, None, :]) / own[:, :, None]

    def leave_out(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        alpha, blocks = super().leave_out(members)
        if not self.features.remainder:
            return alpha, blocks
        # A value that is left out is predicted like a new one, so the remainder adds to its variance.
        present = members >= 0
        both = present[:, :, None] & present[:, None, :]
        growth = np.eye(members.shape[1]) + both * blocks @ (
            both * self._blocks(self._weights(None)[0].remainder, members)
        )
        alpha[members[present]] = np.linalg.solve(growth, (alpha[members] * present)[..., None])[..., 0][present]
        return alpha, np.linalg.solve(growth, blocks)

    def projected(self) -> np.ndarray:
        scaled = self.sums.squares[:, 1:] / self.variances[:, None, None]
        _, posterior = next(iter(self._solved.values()))
        return np.column_stack([scaled[..., 0].ravel(), block_diag(*scaled[..., 1:])]) - posterior.explained()[1:]

    def _weights(self, components: Selection | None) -> tuple[Expansion, WeightPosterior]:
        """Return the reader of `components`, and the posterior of its weights given each side."""
        if components not in self._solved:
            expansion, sums = Expansion(self.features, self.hyper, components), self.sums
            # Inducing values belong to the whole function, and a part reads them through its own covariance.
            part = None if expansion.components is None or self.features.remainder else expansion.prior
            prior = expansion.prior if part is None else self.features.prior_at(self.hyper)
            _, p, M = sums.cross.shape
            design = np.eye(p)[:, None, :, None] * sums.cross[1:]
            sides = sums._replace(cross=np.concatenate([sums.cross[:1], design.reshape(-1, p, M)]))
            self._solved[components] = expansion, WeightPosterior(sides, prior, self.variances, part)
        return self._solved[components]

    def _blocks(self, spread: Callable[[Points, bool], np.ndarray], members: np.ndarray) -> np.ndarray:
        """Return the block of a covariance for each row of `members`. Neighbouring rows hold neighbouring points."""
        if members.shape[1] == 1:
            return spread(self.points, False)[members, None]
        parts, step = [], max(256 // members.shape[1], 1)
        for rows in (members[start : start + step] for start in range(0, len(members), step)):
            first = rows[0, 0]
            local = np.maximum(rows - first, 0)
            parts.append(spread(self.points.part(slice(first, rows.max() + 1)), True)[local[..., None], local[:, None]])
        return np.concatenate(parts)
