"""A forecast from one measured field, and its spread."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pymc_mogp.dynamics.learn.flow import BlowUp, Flow, Law, at_points
from pymc_mogp.dynamics.learn.runs import Run
from pymc_mogp.dynamics.learn.smoothing import SnapshotSmoother, fit_smoother
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics

REACH = 0.5  # of a term's range in training: how far beyond it a GP law is used
REFINEMENTS = (1.0, 1.5, 2.25, 3.4)
ROUGHEST = 3e-3  # norm that the finest coefficients of a resolved field may gain
CHUNK = 2048


@dataclass(frozen=True)
class Forecaster:
    """What a fit leaves, for standardised fields. `Training` describes the parts."""

    law: Law
    smoother: SnapshotSmoother
    grow: bool
    deviations: np.ndarray
    unexplained: np.ndarray

    def paths(
        self, start: Run, times: np.ndarray, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[Flow, np.ndarray]]:
        """Yield the states at each of the rising `times`: the best estimate's, then those of the `draws`."""
        smoother = fit_smoother([start], self.smoother, self.grow, self.smoother.parameters)
        Phi, weights = smoother.features(start.X), []
        for field, y in enumerate(start.Y[0]):
            posterior = smoother.posterior(field, SufficientStatistics.of(Phi[~np.isnan(y)], y[~np.isnan(y)]))
            weights.append([posterior.mean()[0, 0], *(posterior.draw(rng)[0, 0] for _ in range(draws))])
        members = np.swapaxes(weights, 0, 1)
        deviations = np.tensordot(rng.normal(size=(draws, len(self.deviations))), self.deviations, 1)
        try:
            flow, best = self.resolved(smoother, members[:1], times)
            others = flow.advance(flow.start(members[1:]), times, deviations) if draws else (s[:0] for s in best)
            for first, rest in zip(best, others, strict=True):
                yield flow, np.concatenate([first, rest])
        except BlowUp as error:
            raise ValueError(
                f"The learned law blows up from this field, or is too stiff, at t = {error.args[0]:g}."
            ) from None

    def resolved(
        self, smoother: SnapshotSmoother, weights: np.ndarray, times: np.ndarray
    ) -> tuple[Flow, list[np.ndarray]]:
        """The coarsest flow that resolves the path from `weights`, and that path."""
        for refinement in REFINEMENTS:
            flow = Flow(self.law, smoother, refinement)
            start = flow.start(weights)
            path = list(flow.advance(start, times))
            for time, state in zip([0.0, *times], [start, *path], strict=True):
                self.require_familiar(flow.local(state)[0], time)
            if flow.roughness(np.concatenate(path)).max() < flow.roughness(start)[0] + ROUGHEST:
                return flow, path
        raise ValueError("From this field, the learned law forms fronts too sharp to follow. Forecast a shorter time.")

    def require_familiar(self, z: np.ndarray, time: float) -> None:
        """Raise if `z` goes far beyond the values from which a GP law was learned."""
        features = self.law.features
        beyond = np.quantile(np.maximum(features.low - z, z - features.high), 0.98, axis=0) / (
            features.high - features.low
        )
        for term in features.read[beyond[features.read] > REACH]:
            raise ValueError(
                f"At t = {time:g}, {self.law.terms.labels[term]} lies {beyond[term]:.0%} of its range in training "
                "beyond that range, where a GP law knows nothing. Add runs that reach such values."
            )

    def moments(self, flow: Flow, path: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance, ``(T, p, n)``, at `X`, from a `path`, ``(T, members, p, m)``, that begins at 0."""
        mean, variance = np.zeros((2, len(path), path.shape[2], len(X)))
        for rows in (slice(k, k + CHUNK) for k in range(0, len(X), CHUNK)):
            functions = flow.functions(X[rows])
            for k, states in enumerate(path):
                values = at_points(states, functions)
                mean[k, :, rows] = values[0]
                variance[k, :, rows] = np.sum((values[1:] - values[0]) ** 2, axis=0) / max(len(values) - 1, 1)
        change = np.mean(flow.on_nodes(path[:, 0] - path[0, 0]) ** 2, axis=-1)
        return mean, variance + flow.tolerance**2 + (self.unexplained**2 * np.maximum.accumulate(change))[..., None]
