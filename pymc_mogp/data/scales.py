"""The numbers behind the library's priors, which follow the level and the spread of each output."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from pymc_mogp.data.points import Points

_OVERLAP = 5  # the fewest shared inputs at which two spreads are compared


@dataclass(frozen=True)
class DefaultPriors:
    """All that the library's priors are made of. Saved fits hold these numbers, so they outlast new defaults."""

    labels: tuple
    level: tuple[float, ...]
    """The centre of each unknown level."""
    spread: tuple[float, ...]
    """Each output's unit, of which the four next fields are multiples."""
    level_sd: float = 10.0
    scale_sd: float = 2.0
    noise_sd: float = 1.0
    noise_floor: float = 1e-5
    """Without it, data that are free of noise have no finite optimum."""
    count: tuple[int, ...] | None = None
    """Each output's number of values. None for a function that is not observed directly."""
    products: tuple[tuple[float, ...], ...] | None = None
    """The standardised outputs' mean products, which orient a prior of low rank."""
    unit: tuple[float, ...] | None = None
    """Spreads whose ratios are those at the inputs that two outputs share. Pooled sizes are alike in these units."""

    @classmethod
    def standard(cls, labels: tuple) -> Self:
        """Return the priors of a function that is not observed directly."""
        return cls(labels, (0.0,) * len(labels), (1.0,) * len(labels))

    @classmethod
    def from_moments(
        cls, labels: tuple, count: np.ndarray, level: np.ndarray, variance: np.ndarray, centred: bool
    ) -> Self:
        """Return the priors for outputs whose spread is taken about their `level` if `centred`, else about zero."""
        spread = np.sqrt(variance if centred else variance + level**2)
        # An output that never varies takes its size as its spread, and one without data the others' spread.
        spread = np.where(spread > 1e-14 * np.abs(level), spread, np.abs(level))
        spread[spread == 0] = np.exp(np.log(spread[spread > 0]).mean()) if spread.any() else 1.0
        return cls(labels, tuple(level.tolist()), tuple(spread.tolist()), count=tuple(map(int, count)))

    @classmethod
    def measure(cls, labels: tuple, output: np.ndarray, values: np.ndarray, centred: bool) -> Self:
        """Return the priors for `values`, each of which belongs to an `output`."""
        count = np.bincount(output, minlength=len(labels))

        def average(each: np.ndarray) -> np.ndarray:
            return np.bincount(output, each, len(labels)) / np.maximum(count, 1)

        level = average(values)
        level += average(values - level[output])  # exact for a constant output
        return cls.from_moments(labels, count, level, average((values - level[output]) ** 2), centred)

    def mean_products(self, points: Points, values: np.ndarray, centred: bool) -> tuple[tuple[float, ...], ...]:
        """Return `products`, averaged over inputs, with each output read at its nearest observed input."""
        standard = (values - np.take(self.level, points.output) * centred) / np.take(self.spread, points.output)
        inputs = points.inputs / (np.ptp(points.inputs, axis=0) + 1e-300)
        anchors = inputs[:: 1 + len(inputs) // 2000]
        table = np.zeros((len(anchors), len(self.labels)))
        for j in np.unique(points.output):
            own = points.output == j
            table[:, j] = standard[own][KDTree(inputs[points.position[own]]).query(anchors)[1]]
        return tuple(map(tuple, table.T @ table / len(table)))

    def comparable(self, points: Points, values: np.ndarray) -> tuple[float, ...]:
        """Return `unit`. A short record has seen little of a slow swing, so its own spread understates it."""
        standard = (values - np.take(self.level, points.output)) / np.take(self.spread, points.output)
        p, cells = len(self.labels), (points.site, points.output)
        seen, first, second = (sparse.csr_array((standard**k, cells), (points.site[-1] + 1, p)) for k in range(3))
        count, total, squares = ((part.T @ seen).toarray() for part in (seen, first, second))
        variance = squares / np.maximum(count, 1) - (total / np.maximum(count, 1)) ** 2
        weights = count * ((count >= _OVERLAP) & (np.minimum(variance, variance.T) > 1e-12))
        logs = np.log(np.maximum(variance, 1e-12)) / 2
        # Least squares for the log ratios of all pairs, with one more equation that ties each unit to its spread.
        shifts = np.linalg.solve(np.diag(1 + weights.sum(axis=1)) - weights, (weights * (logs - logs.T)).sum(axis=1))
        return tuple((np.exp(shifts) * self.spread).tolist())

    def of_outputs(self, chosen: np.ndarray) -> Self:
        """Return the priors of the outputs numbered in `chosen`."""

        def pick[T](each: tuple[T, ...]) -> tuple[T, ...]:
            return tuple(each[j] for j in chosen)

        own = replace(self, labels=pick(self.labels), level=pick(self.level), spread=pick(self.spread))
        products = self.products and tuple(map(pick, pick(self.products)))
        return replace(
            own, count=self.count and pick(self.count), products=products, unit=self.unit and pick(self.unit)
        )
