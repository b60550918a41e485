"""Advancing fields under a law, ``da/dt = L a + N(a)``, by the exponential Runge-Kutta method of Krogstad (2005)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import factorial

import numpy as np

from pymc_mogp.dynamics.learn.galerkin import Circle, Interval, Line, along
from pymc_mogp.dynamics.learn.law import LawFeatures, LawTerms
from pymc_mogp.dynamics.learn.smoothing import EXTENSION, SnapshotSmoother
from pymc_mogp.solvers.lowrank.basis import row_products

MAX_STEPS = 20_000


class BlowUp(ArithmeticError):
    """The solution cannot be followed past the time in ``args[0]``."""


def phi(x: np.ndarray) -> list[np.ndarray]:
    """``φ₀ = exp`` to ``φ₃``, where ``φₖ(x) = x φₖ₊₁(x) + 1/k!``."""
    small = np.abs(x) < 0.1
    safe = np.where(small, 1.0, x)
    first = np.expm1(safe) / safe
    second = (first - 1) / safe
    third = np.where(small, np.polyval([1 / factorial(k) for k in range(10, 2, -1)], x), (second - 0.5) / safe)
    second = np.where(small, x * third + 0.5, second)
    return [np.exp(x), np.where(small, x * second + 1, first), second, third]


def integrate(
    L: np.ndarray,
    N: Callable[[np.ndarray], np.ndarray],
    a: np.ndarray,
    times: np.ndarray,
    step: float,
    tolerance: float,
) -> Iterator[np.ndarray]:
    """Yield the state at each of the rising `times`, from `a` at 0. The steps do not depend on the `times`.

    `step` is the first one tried, and `tolerance` bounds the norm of a step's error along the last axis.
    """
    now, rate, wanted = 0.0, N(a), iter(times)
    time, shortest = next(wanted), 1e-9 * step
    for _ in range(MAX_STEPS):
        half, whole = phi(step / 2 * L), phi(step * L)
        middle = half[0] * a + step / 2 * half[1] * rate
        second = N(middle) - rate
        third = N(middle + step * half[2] * second) - rate
        fourth = N(whole[0] * a + step * (whole[1] * rate + 2 * whole[2] * third)) - rate
        # Along the step, N is taken to be rate + linear θ + quadratic θ² / 2.
        terms = [a, step * rate, step * (2 * second + 2 * third - fourth), 4 * step * (fourth - second - third)]
        end = np.sum([f * term for f, term in zip(whole, terms, strict=True)], axis=0)
        last = N(end)
        error = np.linalg.norm(step * (4 * whole[3] - whole[2]) * (last - rate - fourth), axis=-1).max()
        error = np.nan_to_num(error / tolerance, nan=np.inf)
        if error <= 1:
            while time <= now + step:
                share = (time - now) / step
                yield np.sum([share**k * f * terms[k] for k, f in enumerate(phi(share * step * L))], axis=0)
                if (time := next(wanted, None)) is None:
                    return
            now, a, rate = now + step, end, last
        step *= np.clip(0.9 * (error + 1e-12) ** -0.25, 0.2, 3)
        if step < shortest or np.abs(a).max() > 1e6:
            break
    raise BlowUp(now)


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
        padding = 1.0 if law.features.kernel is None else 1.25
        harmonics = refinement * smoother.harmonics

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
        return np.array([row_products([line(x) for line, x in zip(lines, X.T, strict=True)]).T for lines in self.lines])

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
