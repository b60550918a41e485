"""What `fit` can afford, going by the solvers' estimates of a gradient's time, which do not depend on the machine."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.solvers.base import TooLargeError
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.table import Table

_SEARCH = 0.06  # seconds a gradient while kernels are compared
_SEARCH_VALUES = 50_000
_PAIR = 0.1, 10.0  # a second scale may take this many seconds a gradient, or this many times as long as one
_PAIR_OUTPUTS = 20  # beyond which a second B has too many entries to weigh


def cost(table: Table, recipe: Recipe, solver: Any) -> float:
    """Return the seconds of one gradient, or infinity if the memory would not do."""
    try:
        return recipe.build(table, solver).choice.solver.cost()
    except TooLargeError:
        return np.inf


def affords_pair(table: Table, recipe: Recipe, solver: Any) -> bool:
    """Say whether to try two scales. With two ``B``, some solvers slow down and the Kronecker one does not apply."""
    if solver == "kronecker" or len(table.schema.labels) > _PAIR_OUTPUTS:
        return False
    one, two = (cost(table, replace(recipe, kernels=("matern32",) * count), solver) for count in (1, 2))
    return two <= max(_PAIR[0], _PAIR[1] * one)


def for_search(table: Table, recipe: Recipe) -> Table:
    """Return `table`, or a part of it on which the exact solvers fit `recipe` quickly."""
    if len(table.rows) <= _SEARCH_VALUES and cost(table, recipe, "auto") <= _SEARCH:
        return table
    size = min(0.7 * len(table.rows), _SEARCH_VALUES)
    while cost(part := _clusters(table, size), recipe, "auto") > _SEARCH and size > 30 * len(table.schema.labels):
        size *= 0.7
    return part


def _clusters(table: Table, size: float) -> Table:
    """Return about `size` values, in clusters: neighbours show the short scales, and the clusters the long ones."""
    inputs, output = table.inputs / (np.ptp(table.inputs, axis=0) + 1e-300), table.rows[:, -2]
    each, d, rng = int(size / len(table.schema.labels)) + 1, inputs.shape[1], np.random.default_rng(0)
    centres = inputs[rng.choice(len(inputs), int(each ** (d / (d + 1))))]
    shuffled = rng.permutation(len(inputs))
    order = shuffled[np.argsort(KDTree(centres).query(inputs[shuffled])[0], kind="stable")]
    kept = [order[output[order] == j][:each] for j in range(len(table.schema.labels))]
    return Table(table.schema, table.rows[np.sort(np.concatenate(kept))])
