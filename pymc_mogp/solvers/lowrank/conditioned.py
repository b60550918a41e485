"""Predictions from the posterior of the weights."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.backends.evaluate import At
from pymc_mogp.solvers.base import Conditioned, Wanted, reserve
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.regression import Posterior, Sums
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

    def values(self, weights: np.ndarray, points: Points) -> np.ndarray:
        """Return the function with `weights`, ``(channels, M)``."""
        return np.concatenate([(Phi @ weights.T)[row, channel] for Phi, row, channel in self._chunks(points)])

    def variances(self, blocks: Blocks, points: Points) -> np.ndarray:
        """Return its variances, given the covariance of the weights."""
        parts = []
        for Phi, row, channel in self._chunks(points):
            parts.append(part := np.empty(len(row)))
            for o in np.unique(channel):
                own = Phi[row[channel == o]]
                part[channel == o] = np.einsum("ij,ij->i", _times(own, blocks(o, o)), own)
        return np.concatenate(parts)

    def covariance(self, blocks: Blocks, points: Points) -> np.ndarray:
        """Return its covariance, given that of the weights."""
        Phi, row, channel = self._table(points)
        result, members = np.empty((len(row), len(row))), {o: np.flatnonzero(channel == o) for o in np.unique(channel)}
        for o, left in members.items():
            for other, right in ((other, right) for other, right in members.items() if other >= o):
                result[np.ix_(left, right)] = block = _times(Phi[row[left]], blocks(o, other)) @ Phi[row[right]].T
                result[np.ix_(right, left)] = block.T
        return result

    def remainder(self, points: Points, joint: bool = False) -> np.ndarray:
        """Return the variances, or the `joint` covariance, of what the features leave of the exact prior."""
        exact, captured = (covariance_at, self.covariance) if joint else (variance_at, self.variances)
        matrices = self.prior.matrices
        return exact(self.at, self.groups, points) - captured(lambda o, other: matrices[o, other], points)

    def _table(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features, and each point's row of them and its channel."""
        if self.features.per_row:
            return self.reducer.features(points.rows), np.arange(len(points)), np.zeros(len(points), int)
        return self.reducer.features(points.inputs), points.position, points.output

    def _chunks(self, points: Points) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        step = max(2**20 // self.features.size, 1024)
        return (self._table(points.part(slice(start, start + step))) for start in range(0, len(points), step))


def _times(Phi: np.ndarray, block: np.ndarray) -> np.ndarray:
    return Phi @ block if block.ndim == 2 else Phi * block


class _Answer:
    """The posterior of one selection of components."""

    def __init__(self, reader: Reader, summed: Summed) -> None:
        features, self.reader = reader.features, reader
        # Inducing values belong to the whole function, and a part reads them through its own covariance.
        part = None if reader.components is None or features.remainder else reader.prior
        prior = reader.prior if part is None else features.prior_at(reader.at)
        self.posterior = Posterior(summed.sums, prior, summed.variances, part)
        self.blocks = cache(self.posterior.covariance)

    def mean(self, points: Points) -> np.ndarray:
        return self.reader.values(self.posterior.mean()[0], points)

    def spread(self, points: Points, joint: bool, remainder: bool) -> np.ndarray:
        spread = (self.reader.covariance if joint else self.reader.variances)(self.blocks, points)
        return spread + self.reader.remainder(points, joint) if remainder else spread


class Regression(Conditioned):
    """The low-rank model given the data."""

    def __init__(self, features: Features, points: Points, at: At, summed: Summed) -> None:
        self.features, self.points, self.at, self.summed = features, points, at, summed

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> tuple[np.ndarray, Any]:
        answer = self._answer(components, new)
        spread = None if wanted == "mean" else answer.spread(new, wanted == "covariance", self.features.remainder)
        return answer.mean(new), spread

    def draw(self, components: Selection, new: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw `components` at `new`."""
        answer = self._answer(components, new)
        values = answer.reader.values(answer.posterior.draw(rng)[0], new)
        if not self.features.remainder:
            return values
        reserve(48.0 * len(new) ** 2, f"A joint draw at {len(new):,} points", "`predict_posterior` works in chunks.")
        scale = np.sqrt(variance_at(self.at, answer.reader.groups, new)) + 1e-150
        spectrum, vectors = np.linalg.eigh(answer.reader.remainder(new, joint=True) / scale / scale[:, None])
        return values + scale * (vectors @ (np.sqrt(np.maximum(spectrum, 0.0)) * rng.standard_normal(len(new))))

    def leave_out(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (residual, extra), points, answer = self.summed.values(), self.points, self._whole
        noise = self.at.value(self.features.system.variances)[points.output] + extra
        present, identity = members >= 0, np.eye(members.shape[1])
        both, own = present[:, :, None] & present[:, None, :], np.where(present, noise[members], 1.0)
        alpha = (residual - answer.mean(points)) / noise
        # C⁻¹ = N⁻¹ − N⁻¹ H N⁻¹, where H is the posterior covariance of the function.
        H = both * self._blocks(lambda part, joint: answer.spread(part, joint, False), members)
        blocks = (identity - H / own[:, None, :]) / own[:, :, None]
        if not self.features.remainder:
            return alpha, blocks
        # A value that is left out is predicted like a new one, so the remainder adds to its variance.
        growth = identity + blocks @ (both * self._blocks(answer.reader.remainder, members))
        alpha[members[present]] = np.linalg.solve(growth, (alpha[members] * present)[..., None])[..., 0][present]
        return alpha, np.linalg.solve(growth, blocks)

    @cached_property
    def _whole(self) -> _Answer:
        return _Answer(Reader(self.features, self.at, None), self.summed)

    def _answer(self, components: Selection, new: Points) -> _Answer:
        self.features.require(new.inputs, "Xnew")
        return _Answer(Reader(self.features, self.at, components), self.summed)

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
