"""Each group's kernel at the distinct pairs of points, as a graph."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, count_lags, lag_table, triangle


def _read(structure: GPStructure, points: Points) -> np.ndarray:
    """Return the distinct inputs, up to the last column that a kernel reads. Others would hide a grid, and are zero."""
    width = 1 + max(structure.columns, default=0)
    return points.inputs[:, :width] * np.isin(np.arange(width), structure.columns)


def kernel_tables(structure: GPStructure, observations: Observations) -> tuple[list[Variable], Variable, Variable]:
    """Return a table for each group, `slot` and `position`.

    For points ``i ≤ j``, a group's kernel is ``table[slot[position[i], position[j]]]``.
    """
    groups = structure.groups
    if all(group.stationary for group in groups):
        position, slot, *lags = observations.derive(
            lambda points: [points.position, *lag_table(_read(structure, points))]
        )
        return [group.of_lags(*lags) for group in groups], slot, position
    per_row = any(group.per_row for group in groups)

    def pairs(points: Points) -> list[np.ndarray]:
        X = points.rows if per_row else points.inputs
        return [X, np.arange(len(X), dtype=np.int32) if per_row else points.position, *triangle(len(X))]

    X, position, slot, first, second = observations.derive(pairs)
    X = pt.specify_shape(X, (None, observations.points.inputs.shape[1] + per_row))
    return [group.of_pairs(X, first, second) for group in groups], slot, position


def table_length(structure: GPStructure, points: Points) -> float:
    """Return about how many entries each table has."""
    groups = structure.groups
    if all(group.stationary for group in groups):
        return count_lags(_read(structure, points))
    return len(points if any(group.per_row for group in groups) else points.inputs) ** 2 / 2


def table_cost(structure: GPStructure, points: Points) -> float:
    """Estimate the seconds that the tables and their gradient take."""
    return 2e-8 * table_length(structure, points) * sum(len(group.factors) for group in structure.groups)


def table_memory(structure: GPStructure, points: Points) -> float:
    """Estimate the bytes that the tables, their lags and their gradient take."""
    arrays = 4 + max(structure.columns, default=0) + sum(3 + 2 * len(group.factors) for group in structure.groups)
    return 8.0 * arrays * table_length(structure, points)
