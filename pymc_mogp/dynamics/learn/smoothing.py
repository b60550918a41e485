"""Each snapshot as a smooth function: a basis-function GP whose spectrum and noise maximise the evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_mogp.cov.derivatives import Order
from pymc_mogp.dynamics.learn.runs import Domain, Run
from pymc_mogp.dynamics.learn.tensor import Waves, along, scattered
from pymc_mogp.models.optimise import maximise
from pymc_mogp.solvers.lowrank.basis import combinations
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, WeightPosterior, WeightPrior, log_evidence

EXTENSION = 1.5  # period over width, along a column that is not periodic

# Logarithms of the noise variance, the variance, the steepness, the shape, and each column's length scale.
START, BOUNDS = np.log([1e-2, 1, 4, 0.7, 0.4]), np.log([(1e-8, 10), (1e-6, 1e6), (1, 100), (0.02, 8), (3e-3, 10)])
LEEWAY = np.array([2.0, 1.5, 1.0, 1.0, 0.7])  # prior sd of each for a new field, around the training value


def groups(Y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The snapshots of `Y`, ``(T, n)``, that see the same points, and those points."""
    members: dict[bytes, list[int]] = {}
    for row, seen in enumerate(~np.isnan(Y)):
        members.setdefault(seen.tobytes(), []).append(row)
    return ((np.array(rows), np.frombuffer(seen, bool)) for seen, rows in members.items())


@dataclass(frozen=True)
class SnapshotSmoother:
    """Fourier bases, ``(d,)`` `harmonics`, and the `parameters` of each field, ``(p, 4 + d)``."""

    domain: Domain
    harmonics: np.ndarray
    parameters: np.ndarray

    @cached_property
    def axes(self) -> list[Waves]:
        periods = self.domain.width * np.where(self.domain.periodic, 1, EXTENSION)
        return list(map(Waves, self.domain.low, periods, self.harmonics.tolist()))

    @cached_property
    def cycles(self) -> np.ndarray:
        """Each basis function's harmonic along each column, ``(M, d)``."""
        return combinations([axis.fourier.numbers for axis in self.axes])

    @property
    def noise(self) -> np.ndarray:
        """Each field's noise sd."""
        return np.exp(self.parameters[:, 0] / 2)

    def spectrum(self, parameters: np.ndarray) -> np.ndarray:
        """The weights' variances. The shape runs from a Matérn's tail (0) past ExpQuad's (1) to a sharp cut."""
        _, variance, steepness, shape, *lengths = np.exp(parameters)
        decay = steepness * ((1 + self.cycles**2 @ np.square(lengths)) ** shape - 1) / shape
        shares = np.exp(-np.where(decay.real < 60, decay, 60))
        return variance * shares / shares.sum() + ~self.cycles.any(axis=1)  # the level varies on its own

    def features(self, X: np.ndarray) -> np.ndarray:
        return scattered([axis(x) for axis, x in zip(self.axes, X.T, strict=True)])

    def on_grid(self, weights: np.ndarray, nodes: Sequence[np.ndarray], order: Order | None = None) -> np.ndarray:
        """A derivative of the functions with `weights`, ``(..., M)``, on the grid of each column's `nodes`."""
        return along([axis(nodes[c], order[c] if order else 0) for c, axis in enumerate(self.axes)], weights)

    def posterior(self, field: int, sums: SufficientStatistics) -> WeightPosterior:
        return WeightPosterior(sums, WeightPrior.of(self.spectrum(self.parameters[field])), self.noise[[field]] ** 2)

    def smooth(self, run: Run, *others: np.ndarray) -> np.ndarray:
        """Posterior mean weights, ``(1 + others, T, p, M)``, of a run and of `others` with the same gaps."""
        Phi, Y = self.features(run.X), np.nan_to_num([run.Y, *others]) * ~np.isnan(run.Y)
        gram, weights = Phi.T @ Phi, Y @ Phi
        for field in range(Y.shape[2]):
            for rows, seen in groups(run.Y[:, field]):
                unseen, cross = Phi[~seen], weights[:, rows, field]
                sums = SufficientStatistics(
                    (gram - unseen.T @ unseen)[None], cross.reshape(-1, 1, len(gram)), np.zeros(1), np.zeros(1)
                )
                weights[:, rows, field] = self.posterior(field, sums).mean().reshape(cross.shape)
        return weights

    def tuned(self, runs: Sequence[Run], centre: np.ndarray | None) -> "SnapshotSmoother":
        """With the parameters that best explain a sample of the snapshots, and lie near any `centre`."""
        found, count = [], int(np.clip(1e9 / len(self.cycles) ** 3, 3, 12))
        for field, start in enumerate(self.parameters):
            every = [(run, rows, seen) for run in runs for rows, seen in groups(run.Y[:, field])]
            # Steps of the golden ratio spread the sample over runs and over times alike.
            picked = np.argsort(np.arange(len(every)) * 0.618034 % 1)[:count]
            sample = [
                SufficientStatistics.of(self.features(run.X[seen]), run.Y[rows, field][:, seen].T)
                for run, rows, seen in (every[k] for k in picked)
            ]
            found.append(self.best_parameters(sample, start, None if centre is None else centre[field]))
        return replace(self, parameters=np.array(found))

    def best_parameters(
        self, sample: Sequence[SufficientStatistics], start: np.ndarray, centre: np.ndarray | None
    ) -> np.ndarray:
        kind, snapshots = np.minimum(np.arange(len(start)), 4), sum(len(sums.cross) for sums in sample)

        def log_posterior(parameters: np.ndarray, size: float = 1.0) -> tuple[float, np.ndarray]:
            prior, noise = WeightPrior.of(self.spectrum(parameters)), np.exp(parameters[:1])
            parts = [log_evidence(sums, prior, noise) for sums in sample]
            # A complex step differentiates the spectrum exactly.
            slopes = [self.spectrum(parameters + step).imag * 1e20 for step in 1e-20j * np.eye(len(start))]
            gradient = np.array(slopes) @ sum(part.spectra[0] for part in parts)
            gradient[0] += noise[0] * sum(part.variances[0] for part in parts)
            away = 0 * start if centre is None else (parameters - centre) / LEEWAY[kind]
            value = sum(part.value for part in parts) - away @ away / 2
            return value / size, (gradient - away / LEEWAY[kind]) / size

        # The first step is the gradient itself. A long one can end on the plateau of flat spectra.
        size = max(np.abs(log_posterior(start)[1]).max(), snapshots)
        return maximise(partial(log_posterior, size=size), start, 0.5 * snapshots / size, 80, BOUNDS[kind])[0]
