"""A system's residuals and their linearisation at given points, and the scales against which they count."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.pde.problem import PDESystem
from pymc_mogp.dynamics.pde.terms import PointwiseFunction, Slot

TINY = 1e-150


def spread(values: np.ndarray) -> np.ndarray:
    """The size of each row of `values`: its range, so that a large offset hides nothing."""
    peak = np.abs(values).max(axis=-1)
    return np.clip(np.ptp(values, axis=-1), 1e-3 * peak, peak) + TINY


def natural_units(problem: PDESystem, points: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Sizes of the unknowns, up to a common factor, at which they weigh alike in the equations."""
    z = np.zeros((len(problem.slots), len(points)))
    z[problem.value_rows] = guess
    weight = np.zeros((len(problem.equations.names), len(guess)))
    for row, slopes in zip(weight, problem.equations.slopes(points, problem.named(z)).values(), strict=True):
        for (name, order), slope in slopes.items():
            row[problem.outputs.index(name)] += np.median(abs(slope)) / np.prod(np.ptp(points, axis=0) ** order)
    # Least squares for log weight[i, j] + log unit[j] = log size of equation i.
    i, j = np.nonzero(np.isfinite(weight) & (weight > 0))
    design = np.hstack([np.eye(len(guess))[j], np.eye(len(weight))[i]])
    return np.exp(np.linalg.lstsq(design, -np.log(weight[i, j]))[0][: len(guess)])


class Scales:
    """Sizes and relative differences of the unknowns, given the guess, ``(outputs, points)``."""

    def __init__(self, problem: PDESystem, points: np.ndarray, guess: np.ndarray) -> None:
        self.problem, self.guess = problem, np.abs(guess).max(axis=1)
        self.units = natural_units(problem, points, guess)

    def floored(self, sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`sizes`, except that an unknown which vanishes is measured against its guess, or the others."""
        peak = np.abs(values).max(axis=1)
        others = self.units * (np.max(peak / self.units) or 1 / self.units.max())
        reference = np.where(self.guess > 0, self.guess, others)
        sizes = np.where(peak < 1e-7 * reference, np.where(peak > 0, 1e-2, 1.0) * reference, sizes)
        return np.where(self.problem.logged[:, 0], 1.0, sizes)

    def magnitudes(self, values: np.ndarray) -> np.ndarray:
        """The prior standard deviation that suits `values`, ``(outputs, points)``."""
        return self.floored(np.sqrt(np.mean(values**2, axis=1)), values)

    def sizes(self, z: np.ndarray) -> np.ndarray:
        """The size of each unknown's GP, against which errors count."""
        values = z[self.problem.value_rows]
        return self.floored(spread(values), values)

    def difference(self, z: np.ndarray, other: np.ndarray) -> np.ndarray:
        """``|other − z|`` over each value, taken between a tenth of the unknown's size and all of it."""
        rows, size = self.problem.value_rows, self.sizes(z)[:, None]
        scale = np.where(self.problem.logged, 1.0, np.clip(np.abs(z[rows]), size / 10, size))
        return np.nan_to_num(np.abs(other[rows] - z[rows]) / scale, nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Block:
    """The rows of one named equation, and the points at which they stand."""

    name: str
    terms: PointwiseFunction
    rows: slice
    points: slice


class Rows:
    """The equations at `X` and the conditions at their points, as one vector of residuals.

    Methods take ``z``, ``(slots, points)``, over `points`: `X` and then each condition's.
    """

    def __init__(self, problem: PDESystem, X: np.ndarray) -> None:
        self.problem, self.X = problem, X
        groups = [(X, problem.equations), *problem.conditions]
        self.points = np.vstack([points for points, _ in groups])
        self.groups: list[tuple[slice, PointwiseFunction]] = []
        self.blocks: list[Block] = []
        start = self.count = 0
        for points, terms in groups:
            span = slice(start, start := start + len(points))
            self.groups.append((span, terms))
            for name in terms.names:
                self.blocks.append(Block(name, terms, slice(self.count, self.count + len(points)), span))
                self.count += len(points)
        self.inequality = np.zeros(self.count, dtype=bool)
        for block in self.blocks:
            self.inequality[block.rows] = block.name in block.terms.inequalities
        evolving = [b for b in self.blocks if b.terms is problem.equations and b.name in problem.evolve]
        # The rows that advance an unknown, and where in `z.ravel()` that unknown stands.
        self.evolving = np.array([np.r_[b.rows] for b in evolving], dtype=int).ravel()
        self.advanced = np.array(
            [self._positions((problem.evolve[b.name], problem.zero), b) for b in evolving], dtype=int
        ).ravel()
        self.logged = np.repeat([problem.evolve[b.name] in problem.positive for b in evolving], len(X))
        cells = [(np.r_[b.rows], self._positions(slot, b)) for b in self.blocks for slot in b.terms.reads[b.name]]
        self.cells = tuple(np.hstack([*cells, (self.evolving, self.advanced)]))

    def _positions(self, slot: Slot, block: Block) -> np.ndarray:
        return self.problem.slots.index(slot) * len(self.points) + np.r_[block.points]

    def _each(self, method: Callable, z: np.ndarray) -> list:
        return [
            part
            for span, terms in self.groups
            for part in method(terms, self.points[span], self.problem.named(z[:, span])).values()
        ]

    def state(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unknown that each evolving row advances, and its derivative in its own slot."""
        value = z.ravel()[self.advanced]
        slope = np.where(self.logged, np.exp(value), 1.0)
        return np.where(self.logged, slope, value), slope

    def residual(self, z: np.ndarray) -> np.ndarray:
        """Every row's residual; for an inequality, its slack."""
        return np.concatenate(self._each(PointwiseFunction.values, z))

    def violation(self, residual: np.ndarray) -> np.ndarray:
        """`residual`, with zero for the inequalities that hold."""
        return np.where(self.inequality, np.minimum(residual, 0.0), residual)

    def jacobian(self, z: np.ndarray, dt: float = np.inf) -> sparse.csr_array:
        """Derivative in ``z.ravel()`` of the residual, less ``u / dt`` in the evolving rows."""
        entries = [slope for slopes in self._each(PointwiseFunction.slopes, z) for slope in slopes.values()]
        data = np.concatenate([*entries, -self.state(z)[1] / dt])
        return sparse.csr_array((data, self.cells), shape=(self.count, z.size))

    def term_sizes(self, L: sparse.csr_array, z: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """How large the terms of each row of ``L z`` are, given the size of each unknown's GP."""
        extent = np.ptp(self.points, axis=0)
        size = dict(zip(self.problem.outputs, sizes, strict=True))
        typical = [
            max(size[name] / np.prod(extent**order), np.abs(values).max() * any(order))
            for (name, order), values in self.problem.named(z).items()
        ]
        terms = abs(L) @ np.repeat(typical, len(self.points))
        for block in self.blocks:  # every term of an equation may vanish at a few points
            terms[block.rows] = np.maximum(terms[block.rows], np.median(terms[block.rows]) / 10)
        return terms

    def relative(self, z: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each row's violation over the size of its terms."""
        terms = self.term_sizes(self.jacobian(z), z, sizes)
        violation = np.abs(self.violation(self.residual(z)))
        return np.where(np.isfinite(violation + terms), violation / (terms + TINY), np.inf)

    def undefined(self, z: np.ndarray) -> np.ndarray:
        """The rows whose residual or slope is not finite."""
        return np.flatnonzero(~np.isfinite(self.residual(z) + self.jacobian(z).sum(axis=1)))

    def describe(self, row: int) -> str:
        """Which equation `row` is, and where."""
        block = next(b for b in self.blocks if row < b.rows.stop)
        point = self.points[block.points][row - block.rows.start]
        return f"{block.name!r} at x = ({', '.join(f'{value:.4g}' for value in point)})"
