"""What "relative" means for an unknown."""

import numpy as np

from pymc_mogp.dynamics.pde.problem import PDESystem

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
