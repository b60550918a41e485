"""A law on a grid: advancing smoothed fields in time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pymc_mogp.dynamics.learn.galerkin import Circle, Interval, Line
from pymc_mogp.dynamics.learn.integrate import integrate
from pymc_mogp.dynamics.learn.law import LawFeatures, LawTerms
from pymc_mogp.dynamics.learn.smoothing import EXTENSION, SnapshotSmoother
from pymc_mogp.dynamics.learn.tensor import along, scattered


@dataclass(frozen=True)
class Law:
    """``F`` for standardised fields. `interval` is the usual time between snapshots."""

    terms: LawTerms
    features: LawFeatures
    tangent: np.ndarray  # (1 + terms, size)
    weights: np.ndarray  # (size, p)
    edges: np.ndarray  # (p, d, 2)
    interval: float


class Flow:
    """Advances states, ``(members, p, m)``, on `refinement` times the resolution of `smoother`."""

    def __init__(self, law: Law, smoother: SnapshotSmoother, refinement: float = 1.0) -> None:
        self.law, self.smoother, domain = law, smoother, smoother.domain
        padding, harmonics = 1.0 if law.features.kernel is None else 1.25, refinement * smoother.harmonics

        def line(c: int, ends: list[str]) -> Line:
            if domain.periodic[c]:
                return Circle(domain.low[c], domain.high[c], int(harmonics[c]), padding)
            return Interval(domain.low[c], domain.high[c], int(np.pi / EXTENSION * harmonics[c]) + 4, padding, ends)

        self.tolerance = float(np.clip(smoother.noise.min() / 50, 1e-5, 5e-4))
        self.lines = [[line(c, ends) for c, ends in enumerate(field)] for field in law.edges.tolist()]
        self.derivatives = [
            (field, [line(line.nodes, n) for line, n in zip(lines, order, strict=True)])
            for order in law.terms.orders
            for field, lines in enumerate(self.lines)
        ]
        slopes = (law.tangent @ law.weights)[1:].reshape(-1, len(self.lines), len(self.lines))
        self.stiff = np.array([self.damping(lines, slopes[:, k, k]) for k, lines in enumerate(self.lines)])

    def damping(self, lines: list[Line], slopes: np.ndarray) -> np.ndarray:
        """The diagonal part of a field's law: that of its own even derivatives."""
        total = np.zeros(())
        for order, slope in zip(self.law.terms.orders, slopes, strict=True):
            factors = [
                line.free * (n % 2 == 0) * (-line.curvature) ** (n // 2) for line, n in zip(lines, order, strict=True)
            ]
            total = total + slope * reduce(np.kron, factors)
        return np.minimum(total, 0.0)

    def start(self, weights: np.ndarray) -> np.ndarray:
        """The states for the smoother's `weights`, ``(members, p, M)``."""
        values = self.smoother.on_grid(weights, [line.nodes for line in self.lines[0]])
        return np.stack([along([l.start for l in lines], values[:, k]) for k, lines in enumerate(self.lines)], axis=1)

    def local(self, states: np.ndarray) -> np.ndarray:
        """``z`` at the nodes, ``(members, nodes, terms)``."""
        return np.stack([along(matrices, states[:, k]) for k, matrices in self.derivatives], axis=1).swapaxes(1, 2)

    def advance(
        self, states: np.ndarray, times: np.ndarray, deviations: np.ndarray | float = 0.0
    ) -> Iterator[np.ndarray]:
        """Yield the states at each of the rising `times`. Each member's law may have its own `deviations`."""
        weights = np.broadcast_to(self.law.weights + deviations, (len(states), *self.law.weights.shape))

        def rest(a: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):  # a step that is too long is taken again
                rate = self.law.features.rate(self.local(a), weights)
                parts = [along([line.project for line in lines], rate[..., k]) for k, lines in enumerate(self.lines)]
                return np.stack(parts, axis=1) - self.stiff * a

        return integrate(self.stiff, rest, states, times, self.law.interval, self.tolerance)

    def functions(self, X: np.ndarray) -> np.ndarray:
        """Each field's functions at the points `X`, ``(p, m, n)``."""
        return np.array([scattered([line(x) for line, x in zip(lines, X.T, strict=True)]).T for lines in self.lines])

    def on_nodes(self, states: np.ndarray) -> np.ndarray:
        """The fields at the nodes, ``(members, p, nodes)``."""
        return np.stack([along(matrices, states[:, k]) for k, matrices in self.derivatives[: len(self.lines)]], axis=1)

    def roughness(self, states: np.ndarray) -> np.ndarray:
        """The largest norm of a field's finest coefficients, for each member."""
        fine = [~reduce(np.kron, [~line.fine for line in lines]) for lines in self.lines]
        return np.linalg.norm(states * fine, axis=-1).max(axis=-1)


def at_points(states: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """The fields, ``(members, p, n)``, given `Flow.functions` at some points."""
    return (states.swapaxes(0, 1) @ functions).swapaxes(0, 1)
