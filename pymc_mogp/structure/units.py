"""What the library's priors and means know of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.structure.points import Points


@dataclass(frozen=True, eq=False)
class Units:
    """Each output's `level` and `spread`, ``(p,)``, and its standardised `values` at `points`, if any."""

    labels: tuple
    level: np.ndarray
    spread: np.ndarray
    points: Points | None = None
    values: np.ndarray | None = None

    @classmethod
    def standard(cls, labels: tuple) -> "Units":
        """Return the units of a function that is not observed directly."""
        return cls(labels, np.zeros(len(labels)), np.ones(len(labels)))

    @classmethod
    def measure(cls, labels: tuple, points: Points, values: np.ndarray, centred: bool) -> "Units":
        """Return the units of `values`. Their spread is about their own mean if `centred`, else about zero."""
        p, output = len(labels), points.output
        count = np.maximum(np.bincount(output, minlength=p), 1)
        level = np.bincount(output, values, p) / count
        level += np.bincount(output, values - level[output], p) / count  # exact for a constant output
        deviations = values - level[output] * centred
        spread = np.sqrt(np.bincount(output, deviations**2, p) / count)
        # An output that never varies takes its size as its spread, and one without data the others' spread.
        spread = np.where(spread > 1e-14 * np.abs(level), spread, np.abs(level))
        spread[spread == 0] = np.exp(np.log(spread[spread > 0]).mean()) if spread.any() else 1.0
        return cls(labels, level, spread, points, deviations / spread[output])

    @property
    def sparse(self) -> np.ndarray:
        """Mark the outputs with fewer than two values, which say nothing of their scale."""
        p = len(self.labels)
        return np.zeros(p, bool) if self.points is None else np.bincount(self.points.output, minlength=p) < 2

    @cached_property
    def second_moments(self) -> np.ndarray:
        """The outputs' products, ``(p, p)``, averaged over inputs, each read at its nearest observed input."""
        p = len(self.labels)
        if self.points is None or self.values is None:
            return np.ones((p, p))
        inputs = self.points.inputs / (np.ptp(self.points.inputs, axis=0) + 1e-300)
        anchors = inputs[:: 1 + len(inputs) // 2000]
        table = np.zeros((len(anchors), p))
        for j in np.unique(self.points.output):
            own = self.points.output == j
            table[:, j] = self.values[own][KDTree(inputs[self.points.position[own]]).query(anchors)[1]]
        return table.T @ table / len(table)
