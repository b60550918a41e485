"""What `fit` can afford, going by the solvers' estimates of a gradient's time, which do not depend on the machine."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.data.table import Table
from pymc_mogp.solvers.choice import AUTO, Exact
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.spec import FitSpec

_SEARCH = 0.06  # seconds a gradient while kernels are compared
_SEARCH_VALUES = 50_000
_SMALL = 500  # values, on which every model is within every budget
_PAIR = 0.1, 10.0  # a second scale may take this many seconds a gradient, or this many times as long as one
_PAIR_OUTPUTS = 20  # beyond which a second B has too many entries to weigh


def cost(table: Table, spec: FitSpec, solver: Request = AUTO) -> float:
    """Return the seconds of one gradient, or infinity if the memory would not do. A small table counts as free."""
    if solver == AUTO and len(table.rows) <= _SMALL:
        return 0.0
    try:
        return replace(spec, solver=solver).build(table)._solver.cost()
    except TooLargeError:
        return np.inf


def affords_pair(table: Table, spec: FitSpec) -> bool:
    """Say whether to try two scales. With two ``B``, some solvers slow down and the Kronecker one does not apply."""
    if spec.solver == Exact("kronecker") or len(table.schema.labels) > _PAIR_OUTPUTS:
        return False
    one, two = (cost(table, spec.with_kernels(("matern32",) * count), spec.solver) for count in (1, 2))
    return two <= max(_PAIR[0], _PAIR[1] * one)


def for_search(table: Table, spec: FitSpec) -> Table:
    """Return `table`, or a part of it on which the exact solvers fit `spec` quickly."""
    if len(table.rows) <= _SEARCH_VALUES and cost(table, spec) <= _SEARCH:
        return table
    size = min(0.7 * len(table.rows), _SEARCH_VALUES)
    while cost(part := _clusters(table, size), spec) > _SEARCH and size > 30 * len(table.schema.labels):
        size *= 0.7
    return part


def _clusters(table: Table, size: float) -> Table:
    """Return about `size` values, in clusters: neighbours show the short scales, and the clusters the long ones."""
    inputs = table.inputs / (np.ptp(table.inputs, axis=0) + 1e-300)
    output = table.rows[:, -2]
    each = int(size / len(table.schema.labels)) + 1
    d = inputs.shape[1]
    rng = np.random.default_rng(0)
    centres = inputs[rng.choice(len(inputs), int(each ** (d / (d + 1))))]
    shuffled = rng.permutation(len(inputs))
    order = shuffled[np.argsort(KDTree(centres).query(inputs[shuffled])[0], kind="stable")]
    kept = [order[output[order] == j][:each] for j in range(len(table.schema.labels))]
    return Table(table.schema, table.rows[np.sort(np.concatenate(kept))])
