"""The functions along one column in which fields are smoothed and advanced."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from pymc_mogp.solvers.lowrank.basis import Fourier


def along(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Multiply the last axis of `values` by the Kronecker product of `matrices`."""
    lead, after = values.shape[:-1], 1
    for matrix in reversed(matrices):
        rows, columns = matrix.shape
        values = values.reshape(-1, columns) @ matrix.T if after == 1 else matrix @ values.reshape(-1, columns, after)
        after *= rows
    return values.reshape(*lead, after)


class Waves:
    """A constant and `harmonics` pairs of waves along one column, each with a mean square of 1."""

    def __init__(self, low: float, period: float, harmonics: int) -> None:
        self.fourier = Fourier(0, period, harmonics, low)

    def __call__(self, x: np.ndarray, order: int = 0) -> np.ndarray:
        """Each function's derivative of that `order` at `x`, ``(len(x), 2 harmonics + 1)``."""
        return self.fourier.values(x, order, np) * np.sqrt(self.fourier.period)


class Line:
    """The functions along one column.

    Attributes
    ----------
    nodes : (q,) array
        Where a law is evaluated.
    project, start : (m, q) arrays
        From a rate at the nodes, and from a field there, to coefficients.
    curvature : (m,) array
        The eigenvalues of ``−∂²``.
    free, fine : (m,) bool arrays
        Which functions evolve, and which are the last fifth of them.
    """

    nodes: np.ndarray
    project: np.ndarray
    start: np.ndarray
    curvature: np.ndarray
    free: np.ndarray
    fine: np.ndarray

    def __call__(self, x: np.ndarray, order: int = 0) -> np.ndarray:
        """Each function's derivative of that `order` at `x`, ``(len(x), m)``."""
        raise NotImplementedError


class Circle(Waves, Line):
    """Waves, with `padding` times the nodes that a linear law needs."""

    def __init__(self, low: float, high: float, harmonics: int, padding: float) -> None:
        super().__init__(low, high - low, harmonics)
        self.nodes = np.linspace(low, high, int(padding * (2 * harmonics + 1)), endpoint=False)
        self.project = self.start = self(self.nodes).T / len(self.nodes)
        self.curvature = self.fourier.frequencies**2
        self.free, self.fine = self.curvature >= 0, self.curvature > 0.8**2 * self.curvature.max()


class Interval(Line):
    """Polynomials that vanish at a fixed end and are flat at an insulated one, then two that hold fixed values."""

    def __init__(self, low: float, high: float, degree: int, padding: float, ends: Sequence[str]) -> None:
        self.low, self.half, self.degree = low, (high - low) / 2, degree
        inner, weights = legendre.leggauss(int(padding * (degree + 1)))
        self.nodes, weights = np.r_[low, low + self.half * (inner + 1), high], np.r_[0, weights / 2, 0]
        fixed = np.array(ends) == "fixed"

        self.series = np.eye(degree + 1)
        conditions = np.where(fixed[:, None], self(self.nodes[[0, -1]]), self.half * self(self.nodes[[0, -1]], 1))
        self.series = linalg.null_space(conditions)
        stiffness, mass = (f.T * weights @ f for f in (self(self.nodes, 1), self(self.nodes)))
        curvature, rotation = linalg.eigh(stiffness, mass)
        held = np.zeros((degree + 1, 2))
        held[:2] = [[0.5, 0.5], [-0.5, 0.5]] if fixed.all() else [fixed, [0, 0]]
        self.series = np.hstack([self.series @ rotation, held])

        rank, values = np.arange(degree + 1), self(self.nodes)
        self.curvature, self.free = np.r_[curvature, 0, 0], rank < degree - 1
        self.fine = self.free & (rank >= 0.8 * (degree - 1))
        self.project = self.free[:, None] * values.T * weights
        at_ends = np.zeros_like(self.project)
        at_ends[[-2, -1], [0, -1]] = fixed
        self.start = at_ends + self.project - self.project @ values @ at_ends

    def __call__(self, x: np.ndarray, order: int = 0) -> np.ndarray:
        series = legendre.legder(self.series, order, 1 / self.half)
        return legendre.legvander((x - self.low) / self.half - 1, len(series) - 1) @ series
