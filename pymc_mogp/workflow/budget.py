"""What `fit` can afford, going by the solvers' estimates of a gradient's time, which do not depend on the machine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.data.table import Table
from pymc_mogp.solvers.choice import AUTO, Exact
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.spec import FitSpec

_SEARCH = 0.02, 0.06  # seconds a gradient while kernels are compared: on a series, which has more terms, and elsewhere
_SEARCH_VALUES = 50_000
_SMALL = 500  # values, on which every model is within every budget
_COUPLED = 20  # outputs, beyond which no further B joins the first by itself


class Limit(NamedTuple):
    """A gradient with one more term may take so many `seconds`, or so many `times` as long as without."""

    seconds: float
    times: float


SCALE, NUGGET = Limit(0.1, 10.0), Limit(0.05, 2.0)
HARMONICS, ANY_SEASON = Limit(0.03, 1.0), Limit(1.0, 100.0)


def cost(table: Table, spec: FitSpec, solver: Request = AUTO) -> float:
    """Return the seconds of one gradient, or infinity if the memory would not do. A small table counts as free."""
    if solver == AUTO and len(table.rows) <= _SMALL:
        return 0.0
    try:
        return replace(spec, solver=solver).build(table)._solver.cost()
    except TooLargeError:
        return np.inf


def may_couple(spec: FitSpec) -> bool:
    """Say whether the solver that was asked for can take several ``B`` exactly."""
    return spec.solver.exact and spec.solver != Exact("kronecker")


def within(table: Table, plain: FitSpec, rich: FitSpec, limit: Limit) -> bool:
    """Say whether `rich` keeps to `limit`, beside `plain`."""
    seconds = cost(table, rich, rich.solver)
    return seconds <= limit.seconds or seconds <= limit.times * cost(table, plain, plain.solver) < np.inf


def affords(table: Table, plain: FitSpec, rich: FitSpec, limit: Limit) -> bool:
    """Say whether to add a term with a ``B``. Some solvers then slow down, and the Kronecker one does not apply."""
    return may_couple(rich) and len(table.schema.labels) <= _COUPLED and within(table, plain, rich, limit)


def for_search(table: Table, spec: FitSpec) -> Table:
    """Return `table`, or a part of it on which the exact solvers fit `spec` quickly."""
    seconds = _SEARCH[len(table.schema.axes) > 1]
    if len(table.rows) <= _SEARCH_VALUES and cost(table, spec) <= seconds:
        return table
    size = min(0.7 * len(table.rows), _SEARCH_VALUES)
    while cost(part := _clusters(table, size), spec) > seconds and size > 30 * len(table.schema.labels):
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
