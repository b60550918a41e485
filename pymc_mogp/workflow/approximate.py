"""When `fit` approximates, and how it sizes the approximation for the length scales that it finds."""

from dataclasses import replace

import numpy as np

from pymc_mogp.data.table import Table
from pymc_mogp.inference.objective import Point
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import FEWEST_INDUCING, Inducing
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow.budget import cost
from pymc_mogp.workflow.search import Candidate, Report, optimise
from pymc_mogp.workflow.spec import FitSpec

_EXACT = 2.0  # seconds a gradient, up to which a solver of cubic cost is kept: about 4,300 scattered values
_APPROXIMATE = 0.3  # seconds a gradient, up to which an approximation grows
_ROUNDS = 4


def needs_approximation(table: Table, spec: FitSpec) -> bool:
    """Say whether `table` is too large for every exact solver."""
    linear = len(spec.shortest) == 1 and "expquad" not in spec.kernels
    seconds = np.inf if table.outside else cost(table, spec)
    return seconds == np.inf if linear else seconds > _EXACT


def _affordable(table: Table, spec: FitSpec, request: Request) -> Request:
    """Return `request`, or the finest of its kind that is within the budget."""
    held = table.sample if request.sums else table  # a basis costs the same for any number of values
    while cost(held, spec, request) > _APPROXIMATE and (smaller := request.coarser()):
        request = smaller
    return request


def optimise_approximately(table: Table, spec: FitSpec, point: Point, report: Report, inducing: bool) -> Candidate:
    """Maximise from `point` with an approximation, and refine that until it passes its check or the budget ends."""
    probe = replace(spec, solver=Inducing(FEWEST_INDUCING) if inducing else Hilbert(4, 1.2)).build(table.sample)
    check = probe.check_approximation(point)
    assert check
    request = _affordable(table, spec, Inducing(FEWEST_INDUCING) if inducing and check.ok else check.enough)
    for _ in range(_ROUNDS):
        best = optimise(table, replace(spec, solver=request), point, report)
        point, check = best.point, best.gp.check_approximation(best.point)
        if check is None or check.ok:
            break
        request = _affordable(table, spec, check.enough)
        if request != check.enough and best.gp._solver.cost() > _APPROXIMATE / 2:
            break
    return best
