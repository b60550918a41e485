"""Each snapshot as a smooth function: a GP on as large a basis as the points can fill, tuned by evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.cov.derivatives import Order
from pymc_mogp.dynamics.learn.galerkin import Waves, along
from pymc_mogp.dynamics.learn.runs import Domain, Run
from pymc_mogp.inference.peak import maximise
from pymc_mogp.solvers.lowrank.basis import combinations, row_products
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
        return list(map(Waves, self.domain.low, periods, self.harmonics.tolist(), strict=True))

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
        return row_products([axis(x) for axis, x in zip(self.axes, X.T, strict=True)])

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

    def tuned(self, runs: Sequence[Run], centre: np.ndarray | None) -> SnapshotSmoother:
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
        kind = np.minimum(np.arange(len(start)), 4)
        snapshots = sum(len(sums.cross) for sums in sample)

        def log_posterior(parameters: np.ndarray, size: float = 1.0) -> tuple[float, np.ndarray]:
            prior = WeightPrior.of(self.spectrum(parameters))
            noise = np.exp(parameters[:1])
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


FIRST_HARMONICS = {1: 16, 2: 8, 3: 3}
MAX_SIZE = 1400


def too_coarse(smoother: SnapshotSmoother, points: float) -> np.ndarray:
    """Along which columns so many `points` would show more than the basis holds."""
    outermost = smoother.cycles == smoother.harmonics
    coarse = np.zeros(len(smoother.harmonics), bool)
    for parameters, noise in zip(smoother.parameters, smoother.noise, strict=True):
        last = (smoother.spectrum(parameters)[:, None] * outermost).max(axis=0)
        coarse |= last > max(0.2 * noise**2 / points, 1e-7)
    return coarse


def nyquist(runs: Sequence[Run], domain: Domain) -> np.ndarray:
    """The most harmonics along each column that a grid with the runs' distinct coordinates tells apart."""
    distinct = np.max([[len(np.unique(x)) for x in run.X.T] for run in runs], axis=0)
    return np.maximum((distinct - 1) * np.where(domain.periodic, 1, EXTENSION) - 1, 2).astype(int) // 2


def noise_ceilings(run: Run, domain: Domain) -> np.ndarray:
    """About the most noise that each field can have, given how much neighbouring points differ at the start."""
    ceilings = []
    for y in run.Y[0]:
        X, y = run.X[~np.isnan(y)] / domain.width, y[~np.isnan(y)]
        pairs = KDTree(X).query(X, 2)[1]
        ceilings.append(np.sqrt(np.mean(np.diff(y[pairs]) ** 2) / 2))
    return np.array(ceilings)


def fit_smoother(
    runs: Sequence[Run], start: SnapshotSmoother, grow: bool, centre: np.ndarray | None = None
) -> SnapshotSmoother:
    """Tune `start` to `runs`, and if `grow`, enlarge its basis until that holds all that the points show."""
    points = float(np.mean([np.isfinite(run.Y).sum(axis=-1).mean() for run in runs]))
    smoother, ceilings = start.tuned(runs, centre), noise_ceilings(runs[0], start.domain)
    while grow:
        hidden = (smoother.noise > 1.2 * ceilings).any()  # waves far beyond the spectrum pass for noise
        coarse = too_coarse(smoother, points) | hidden
        harmonics = np.clip(np.ceil(1.4 * smoother.harmonics) * coarse, None, nyquist(runs, start.domain))
        harmonics = np.maximum(harmonics, smoother.harmonics).astype(int)
        if not len(smoother.cycles) < np.prod(2 * harmonics + 1) <= min(MAX_SIZE, 2 * points):
            break
        if hidden:  # start afresh, from a spectrum that reaches them
            broad = np.r_[START[:4], -np.log(harmonics)]
            smoother = replace(smoother, parameters=np.tile(broad, (len(ceilings), 1)))
            centre = None
        smoother = replace(smoother, harmonics=harmonics).tuned(runs, centre)
    return smoother


def first_smoother(runs: Sequence[Run], domain: Domain, n_basis: int | Sequence[int] | None) -> SnapshotSmoother:
    """An untuned smoother, with `n_basis` functions along each column if that is given."""
    d, fields = len(domain.columns), runs[0].Y.shape[1]
    counts = np.array(2 * np.minimum(FIRST_HARMONICS[d], nyquist(runs, domain)) + 1 if n_basis is None else n_basis)
    if counts.shape not in [(), (d,)] or counts.dtype.kind not in "iu" or (counts < 3).any():
        raise ValueError(f"`n_basis` must be a whole number of at least 3, or one for each column; got {n_basis!r}.")
    harmonics = np.broadcast_to(counts // 2, d)
    if (size := np.prod(2.0 * harmonics + 1)) > 3 * MAX_SIZE:
        raise ValueError(f"`n_basis` counts along each column, so it makes {size:,.0f}; the limit is {3 * MAX_SIZE:,}.")
    return SnapshotSmoother(domain, harmonics, np.tile(START[np.minimum(np.arange(4 + d), 4)], (fields, 1)))
