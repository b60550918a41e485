"""Predictions from the posterior of the weights."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.backends.evaluate import At
from pymc_mogp.solvers.base import Conditioned, Wanted, reserve
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.regression import Posterior, Sums
from pymc_mogp.solvers.lowrank.totals import times
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.system import Selection, covariance_at, variance_at

Blocks = Callable[[int, int], np.ndarray]
"""The covariance of one channel's weights with another's, ``(M, M)``, or its diagonal if that is all it has."""


class Summed(NamedTuple):
    """Residuals that are already reduced. It may stand in for them in `LowRank.condition`."""

    sums: Sums
    variances: np.ndarray
    """The noise variance of a value of unit weight, for each channel."""
    values: Callable[[], tuple[np.ndarray, Any]]
    """Returns `residual` and `extra`, which only leave-one-out needs."""


class Reader:
    """The function that `components` make of their weights, at one value of the hyperparameters."""

    def __init__(self, features: Features, at: At, components: Selection | None) -> None:
        system, self.features, self.at = features.system, features, at
        whole = components is None or system.select(components) == system.groups
        self.components = None if whole else components
        self.groups = system.groups if self.components is None else system.select(self.components)
        self.reducer, self.prior = features.reducer_at(at, self.components), features.prior_at(at, self.components)

    def moments(self, points: Points, weights: np.ndarray | None, blocks: Blocks | None = None) -> np.ndarray:
        """Return its values for `weights`, ``(channels, M)``, and its variances for `blocks`, ``(2, N)``."""
        reducer, result, folded = self.reducer, np.zeros((2, len(points))), {}
        step = reducer.chunk * max(len(points) // len(points.inputs), 1)
        for span in (slice(start, start + step) for start in range(0, len(points), step)):
            X, row, channel = self._rows(points.part(span))
            table, (values, variances) = reducer.table(X), result[:, span]
            if weights is not None:
                values[:] = reducer.linear(table, weights)[row, channel]
            for o in np.flatnonzero(np.bincount(channel)).tolist() if blocks else ():
                if o not in folded:
                    folded[o] = reducer.fold(blocks(o, o))  # type: ignore[misc]
                variances[channel == o] = reducer.quadratic(table[row[channel == o]], folded[o])
        return result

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
        return self.covariance(points, blocks) if joint else self.moments(points, None, blocks)[1]

    def exact(self, points: Points, joint: bool) -> np.ndarray:
        """Return the exact prior's variances, or its `joint` covariance."""
        return (covariance_at if joint else variance_at)(self.at, self.groups, points)

    def remainder(self, points: Points, joint: bool = False) -> np.ndarray:
        """Return what the features leave of `exact`."""
        matrices = self.prior.matrices
        return self.exact(points, joint) - self.spread(points, lambda o, other: matrices[o, other], joint)

    def _rows(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows at which the features are needed, and each point's row and channel."""
        if self.features.per_row:
            return points.rows, np.arange(len(points)), np.zeros(len(points), int)
        return points.inputs, points.position, points.output


class Regression(Conditioned):
    """The low-rank model given the data."""

    def __init__(self, features: Features, points: Points, at: At, summed: Summed) -> None:
        self.features, self.points, self.at, self.summed = features, points, at, summed

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> tuple[np.ndarray, Any]:
        self.features.require(new.inputs, "Xnew")
        (reader, posterior), remainder = self._posterior(components), self.features.remainder

        def blocks(o: int, other: int) -> np.ndarray:  # with a remainder, the change from the exact prior
            return posterior.covariance(o, other) - np.diag(posterior.matrices[o, other] * remainder)

        mean, spread = reader.moments(new, posterior.mean()[0], blocks if wanted == "variance" else None)
        if wanted == "mean":
            return mean, None
        spread = reader.covariance(new, blocks) if wanted == "covariance" else spread
        return mean, spread + reader.exact(new, wanted == "covariance") if remainder else spread

    def draw(self, components: Selection, new: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw `components` at `new`."""
        self.features.require(new.inputs, "Xnew")
        reader, posterior = self._posterior(components)
        values = reader.moments(new, posterior.draw(rng)[0])[0]
        if not self.features.remainder:
            return values
        reserve(48.0 * len(new) ** 2, f"A joint draw at {len(new):,} points", "`predict_posterior` works in chunks.")
        scale = np.sqrt(reader.exact(new, joint=False)) + 1e-150
        spectrum, vectors = np.linalg.eigh(reader.remainder(new, joint=True) / scale / scale[:, None])
        return values + scale * (vectors @ (np.sqrt(np.maximum(spectrum, 0.0)) * rng.standard_normal(len(new))))

    def leave_out(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (residual, extra), points, (reader, posterior) = self.summed.values(), self.points, self._posterior(None)
        noise, covariance = (
            self.at.value(self.features.system.variances)[points.output] + extra,
            cache(posterior.covariance),
        )
        present, identity = members >= 0, np.eye(members.shape[1])
        both, own = present[:, :, None] & present[:, None, :], np.where(present, noise[members], 1.0)
        alpha = (residual - reader.moments(points, posterior.mean()[0])[0]) / noise
        # C⁻¹ = N⁻¹ − N⁻¹ H N⁻¹, where H is the posterior covariance of the function.
        H = both * self._blocks(lambda part, joint: reader.spread(part, covariance, joint), members)
        blocks = (identity - H / own[:, None, :]) / own[:, :, None]
        if not self.features.remainder:
            return alpha, blocks
        # A value that is left out is predicted like a new one, so the remainder adds to its variance.
        growth = identity + blocks @ (both * self._blocks(reader.remainder, members))
        alpha[members[present]] = np.linalg.solve(growth, (alpha[members] * present)[..., None])[..., 0][present]
        return alpha, np.linalg.solve(growth, blocks)

    def _posterior(self, components: Selection | None) -> tuple[Reader, Posterior]:
        reader = Reader(self.features, self.at, components)
        # Inducing values belong to the whole function, and a part reads them through its own covariance.
        part = None if reader.components is None or self.features.remainder else reader.prior
        prior = reader.prior if part is None else self.features.prior_at(self.at)
        return reader, Posterior(self.summed.sums, prior, self.summed.variances, part)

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
