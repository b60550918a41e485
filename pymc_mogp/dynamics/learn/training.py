"""Fitting the law and the kind of each face, then replaying the runs to remove bias and to measure the misfit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import linalg

from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.dynamics.learn import regression
from pymc_mogp.dynamics.learn.flow import BlowUp, Flow, Law, at_points
from pymc_mogp.dynamics.learn.law import LawFeatures, LawTerms
from pymc_mogp.dynamics.learn.runs import Domain, Run
from pymc_mogp.dynamics.learn.smoothing import SnapshotSmoother, fit_smoother

KINDS = ("fixed", "insulated")
CLEAR = 0.05  # of the interior's mean square, beyond what noise explains


def faces(domain: Domain, nodes: Sequence[np.ndarray]) -> Iterator[tuple[int, int, list[np.ndarray]]]:
    """Each face's column and side, and the grid `nodes` moved onto it."""
    for column in np.flatnonzero(~domain.periodic).tolist():
        for side, limits in enumerate([domain.low, domain.high]):
            yield column, side, [limits[[c]] if c == column else x for c, x in enumerate(nodes)]


def find_edges(
    smoother: SnapshotSmoother, nodes: Sequence[np.ndarray], weights: Sequence[np.ndarray], noise: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest kind of each face, ``(p, d, 2)``, and whether it is in doubt.

    `weights` and `noise` hold each run's smoothed snapshots and smoothed pure noise, ``(T, p, M)``. A face is
    fixed if the field hardly changes there, and insulated if it is flat across it, both against the `nodes` inside.
    """
    edges = np.full((len(smoother.parameters), len(nodes), 2), "periodic", "U9")
    doubtful = np.zeros(edges.shape, bool)

    def mean_squares(runs: Sequence[np.ndarray], column: int, grid: Sequence[np.ndarray]) -> np.ndarray:
        across = tuple(int(c == column) for c in range(len(nodes)))
        change = [smoother.on_grid(run, grid).var(axis=0).mean(axis=-1) for run in runs]
        slope = [(smoother.on_grid(run, grid, across) ** 2).mean(axis=(0, 2)) for run in runs]
        return np.mean([change, slope], axis=1)

    for column, side, grid in faces(smoother.domain, nodes):
        excess = mean_squares(weights, column, grid) - mean_squares(noise, column, grid)
        excess /= mean_squares(weights, column, nodes)
        edges[:, column, side] = np.take(KINDS, excess.argmin(axis=0))
        doubtful[:, column, side] = excess.min(axis=0) > CLEAR
    return edges, doubtful


MARGIN = 0.05  # of the width, left out at each face, where derivatives are least certain
SAMPLE = 20_000
ROUNDS = 4
STAGES = 4 + ROUNDS
POOR = 0.1  # an unexplained share above this is a failure
NOISIEST = 0.5  # share of any combination of the linear terms that may be noise


class Training:
    """The fit to standardised `runs`. `stages` carries it out.

    Attributes
    ----------
    law : Law
    deviations : (units, size, p) array
        Their sum with standard normal factors has the jackknife's covariance of the law's weights.
    unexplained : (p,) array
        The root mean square error of a replay, beyond what noise explains, over that of the change since
        its start. NaN if the runs cannot be replayed.
    """

    law: Law

    def __init__(self, runs: Sequence[Run], smoother: SnapshotSmoother, terms: LawTerms) -> None:
        self.runs, self.smoother, self.terms = runs, smoother, terms
        self.fields = len(terms.fields)
        self.unexplained = np.full(self.fields, np.nan)
        self.rng = np.random.default_rng(0)

    def stages(self, grow: bool, kernel: Kernel, edges: str | None) -> Iterator[None]:
        """Do the fit, yielding after each stage."""
        self.smoother = fit_smoother(self.runs, self.smoother, grow)
        yield
        self.smooth()
        yield
        self.regress(kernel, edges)
        yield
        estimate, settled = self.law, False
        with suppress(BlowUp):
            for _ in range(ROUNDS):
                settled = settled or self.correct(estimate.weights)
                yield
            self.measure()
        if self.doubtful.any() or np.isnan(self.unexplained).any():  # the replays were not like the runs
            self.law = replace(estimate, edges=np.where(self.doubtful, "unknown", estimate.edges))
            self.unexplained[:] = np.nan
        yield

    def smooth(self) -> None:
        """Smooth the runs, and pure noise at the same points."""
        smoother, domain = self.smoother, self.smoother.domain
        both = [smoother.smooth(run, self.rng.normal(size=run.Y.shape) * smoother.noise[:, None]) for run in self.runs]
        self.weights, self.noise = zip(*both, strict=True)
        margins = MARGIN * domain.width * ~domain.periodic
        limits = zip(domain.low + margins, domain.high - margins, 2 * smoother.harmonics + 1, strict=True)
        self.nodes = [low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in limits]

    def local(self, weights: np.ndarray) -> np.ndarray:
        """``z`` on the grid, ``(T, places, terms)``."""
        parts = [self.smoother.on_grid(weights, self.nodes, order) for order in self.terms.orders]
        return np.concatenate(parts, axis=1).swapaxes(1, 2)

    def moments(self, features: LawFeatures, weights: Sequence[np.ndarray]) -> np.ndarray:
        pairs = ((run.t, self.local(w)) for run, w in zip(self.runs, weights, strict=True))
        return regression.moments(features, self.fields, pairs, len(self.runs))

    def regress(self, kernel: Kernel, edges: str | None) -> None:
        places = (self.local(run).reshape(-1, len(self.terms.labels)) for run in self.weights)
        sample = np.vstack([z[self.rng.integers(len(z), size=1 + SAMPLE // len(self.runs))] for z in places])
        self.require_signal(LawFeatures(sample, None))
        features = LawFeatures(sample, kernel)
        units = self.moments(features, self.weights)
        self.amplitudes = regression.best_amplitudes(units, features)
        self.total = units.sum(axis=0)
        left_out = regression.left_out(units, features, self.amplitudes)
        self.deviations = (left_out - left_out.mean(axis=0)) * np.sqrt(1 - 1 / len(units))
        kinds, doubtful = find_edges(self.smoother, self.nodes, self.weights, self.noise)
        self.doubtful = doubtful & (edges is None)
        self.law = Law(
            self.terms,
            features,
            features.tangent(self.rng.permutation(sample)[:4000]),
            regression.solve(self.total, features, self.amplitudes),
            np.where(kinds == "periodic", kinds, edges or kinds),
            float(np.median(np.concatenate([np.diff(run.t) for run in self.runs]))),
        )

    def require_signal(self, linear: LawFeatures) -> None:
        """Raise if some combination of the terms is mostly noise, so that the runs leave its weight open."""
        signal, noise = (
            self.moments(linear, w).sum(axis=0)[: linear.size, : linear.size] for w in (self.weights, self.noise)
        )
        signal, noise = (m[1:, 1:] - np.outer(m[0, 1:], m[0, 1:]) / m[0, 0] for m in (signal, noise))
        shares, directions = linalg.eigh(noise, signal + noise + 1e-12 * np.trace(signal + noise) * np.eye(len(noise)))
        if not shares[-1] < NOISIEST / (1 + NOISIEST):
            parts = np.abs(directions[:, -1])
            labels = [label for label, part in zip(self.terms.labels, parts, strict=True) if part > 0.3 * parts.max()]
            fault = f"tell {' from '.join(labels)}" if len(labels) > 1 else f"show {labels[0]} above the noise"
            raise ValueError(
                f"The runs do not {fault}, so they leave the law open. Add runs that start from other shapes, "
                "add points, or lower `max_derivative`."
            )

    def replay(self, flow: Flow, starts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each run as the law continues it from its start, measured without noise and smoothed."""
        times = np.unique(np.concatenate([run.t for run in self.runs]))
        wanted = np.transpose([np.isin(times, run.t) for run in self.runs])
        paths: list[list[np.ndarray]] = [[] for _ in self.runs]
        for states, members in zip(flow.advance(flow.start(np.array(starts)), times), wanted, strict=True):
            for k in np.flatnonzero(members):
                paths[k].append(states[k].copy())
        values = (at_points(np.array(path), flow.functions(run.X)) for run, path in zip(self.runs, paths, strict=True))
        return [self.smoother.smooth(run, Y)[1] for run, Y in zip(self.runs, values, strict=True)]

    def correct(self, estimate: np.ndarray) -> bool:
        """Move towards the law whose runs would give the `estimate`; say whether the move was small.

        Noise in ``z`` flattens a regression, and smoothing and quadrature bend it. Noisy replays suffer the same.
        """
        law, size = self.law, self.law.features.size
        replays = self.replay(Flow(law, self.smoother), [run[0] for run in self.weights])
        noisy = ([run + sign * noise for run, noise in zip(replays, self.noise, strict=True)] for sign in (1, -1))
        total = np.sum([self.moments(law.features, weights) for weights in noisy], axis=(0, 1))
        move = estimate - regression.solve(total, law.features, self.amplitudes)
        self.law = replace(law, weights=law.weights + move)
        moved, spread, whole = (np.sum(w * (self.total[:size, :size] @ w)) for w in (move, self.deviations, estimate))
        return moved < max(spread, 0.01**2 * whole)

    def measure(self) -> None:
        """Compare the replays' misfit with the misfit that a true law would leave, inside and at each face."""
        flow = Flow(self.law, self.smoother)
        replays = self.replay(flow, [run[0] for run in self.weights])
        mock = [run + noise for run, noise in zip(replays, self.noise, strict=True)]
        again = self.replay(flow, [run[0] for run in mock])

        def squares(first: Sequence[np.ndarray], second: Sequence[np.ndarray], grid: list[np.ndarray]) -> np.ndarray:
            gaps = (self.smoother.on_grid((a - b)[1:], grid) for a, b in zip(first, second, strict=True))
            return np.array([np.mean(gap**2, axis=2).sum(axis=0) for gap in gaps])

        change = squares(self.weights, [run[:1] for run in self.weights], self.nodes).mean(axis=0)

        def misfit(grid: list[np.ndarray]) -> np.ndarray:
            excess = squares(self.weights, replays, grid) - squares(mock, again, grid)
            return np.sqrt(np.maximum(excess.mean(axis=0) - excess.std(axis=0) / np.sqrt(len(excess)), 0) / change)

        self.unexplained = misfit(self.nodes)
        for column, side, grid in faces(self.smoother.domain, self.nodes):
            self.doubtful[:, column, side] &= misfit(grid) > POOR
