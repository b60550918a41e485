"""When `fit` approximates, and how it sizes the approximation for the length scales that it finds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_mogp.models.optimum import Point
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import Inducing
from pymc_mogp.workflow.budget import cost
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.search import Candidate, optimise
from pymc_mogp.workflow.table import Table

_EXACT = 2.0  # seconds a gradient, up to which a solver of cubic cost is kept: about 4,300 scattered values
_APPROXIMATE = 0.3  # seconds a gradient, up to which an approximation grows
_ROUNDS = 4
_FEWEST = 50  # inducing points


def needs_approximation(table: Table, recipe: Recipe) -> bool:
    """Say whether `table` is too large for every exact solver."""
    linear = len(recipe.shortest) == 1 and "expquad" not in recipe.kernels
    seconds = np.inf if table.outside else cost(table, recipe, "auto")
    return seconds == np.inf if linear else seconds > _EXACT


def _smaller(request: Any) -> Any:
    """Return a coarser approximation, or None."""
    if isinstance(request, Inducing):
        return Inducing(int(0.85 * request.Z)) if request.Z > _FEWEST else None
    m = np.where(request.m > 4, 0.9 * request.m, request.m).astype(int)
    return Hilbert(**request.settings() | {"m": m}) if (m < request.m).any() else None


def _affordable(table: Table, recipe: Recipe, request: Any) -> Any:
    """Return `request`, or the finest of its kind that is within the budget."""
    held = table.sample if isinstance(request, Hilbert) else table  # a basis costs the same for any number of values
    while cost(held, recipe, request) > _APPROXIMATE and (smaller := _smaller(request)):
        request = smaller
    return request


def optimise_approximately(
    table: Table, recipe: Recipe, point: Point, tick: Callable[[], None], inducing: bool
) -> Candidate:
    """Climb from `point` with an approximation, and refine that until it passes its check or the budget ends."""
    probe = recipe.build(table.sample, Inducing(_FEWEST) if inducing else Hilbert(4, 1.2))
    check: Any = probe.check_approximation(point)
    request = _affordable(table, recipe, Inducing(_FEWEST) if inducing and check.ok else check.enough)
    for _ in range(_ROUNDS):
        best = optimise(table, recipe, request, point, tick)
        point, check = best.point, best.gp.check_approximation(best.point)
        if check.ok:
            break
        request = _affordable(table, recipe, check.enough)
        if request != check.enough and best.gp.choice.solver.cost() > _APPROXIMATE / 2:
            break
    return best
