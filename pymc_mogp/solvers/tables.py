"""Each group's kernel at the distinct pairs of points, as a graph."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.pairs import count_lags, lag_table, triangle
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.system import Group


def kernel_tables(groups: Sequence[Group], layout: Layout) -> tuple[list[Variable], Variable, Variable]:
    """Return a table for each group, `slot` and `position`.

    For points ``i ≤ j``, a group's kernel is ``table[slot[position[i], position[j]]]``.
    """
    if all(group.stationary for group in groups):
        position, slot, *lags = layout.derive(lambda points: [points.position, *lag_table(points.inputs)])
        return [group.of_lags(*lags) for group in groups], slot, position
    per_row = any(group.per_row for group in groups)

    def pairs(points: Points) -> list[np.ndarray]:
        X = points.rows if per_row else points.inputs
        return [X, np.arange(len(X), dtype=np.int32) if per_row else points.position, *triangle(len(X))]

    X, position, slot, first, second = layout.derive(pairs)
    X = pt.specify_shape(X, (None, layout.points.inputs.shape[1] + per_row))
    return [group.of_pairs(X, first, second) for group in groups], slot, position


def table_length(groups: Sequence[Group], points: Points) -> float:
    """Return about how many entries each table has."""
    if all(group.stationary for group in groups):
        return count_lags(points.inputs)
    return len(points if any(group.per_row for group in groups) else points.inputs) ** 2 / 2


def table_cost(groups: Sequence[Group], points: Points) -> float:
    """Estimate the seconds that the tables and their gradient take."""
    return 2e-8 * table_length(groups, points) * sum(len(group.factors) for group in groups)


def table_memory(groups: Sequence[Group], points: Points) -> float:
    """Estimate the bytes that the tables, their lags and their gradient take."""
    arrays = 3 + points.inputs.shape[1] + sum(3 + 2 * len(group.factors) for group in groups)
    return 8.0 * arrays * table_length(groups, points)
