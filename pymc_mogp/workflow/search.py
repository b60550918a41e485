"""``kernel="auto"``: the smoothness and the number of scales, chosen by evidence."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_mogp.models.coregion import LCM
from pymc_mogp.models.leave_out import LeaveOut
from pymc_mogp.models.optimum import Objective, Point, as_trace
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.table import Table

ROUGH, MIDDLE, SMOOTH = "matern12", "matern32", "matern52"
_PAIRS = {
    ROUGH: [(MIDDLE, ROUGH), (ROUGH, MIDDLE), (ROUGH, ROUGH)],
    MIDDLE: [(MIDDLE, ROUGH), (MIDDLE, MIDDLE)],
    SMOOTH: [(SMOOTH, ROUGH), (SMOOTH, SMOOTH)],
}
"""The short and the long term to try, given the best single one. The first is the usual pair: a signal on a drift."""
_SMALL = 450  # values, up to which one dense routine serves every candidate and spares compiling a filter for each
_LS, _SCALE = "ls_log__", "LCM_0_scale_log__"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model at the peak of its posterior."""

    recipe: Recipe
    gp: LCM
    objective: Objective
    point: Point
    height: float

    @cached_property
    def evidence(self) -> float:
        """The log evidence, by Laplace's approximation."""
        if self.height == -np.inf:
            return self.height
        return self.height + self.objective.log_volume(self.objective.vector(self.point))

    @property
    def merit(self) -> float:
        """The evidence, with prior odds against a second scale: a doubtful one slows NUTS for no gain.

        A pooled ``B`` costs little evidence however large it is, so the odds grow with its entries.
        """
        p = self.gp.num_outputs
        return self.evidence - np.log(max(20, p * (p + 1) / 2)) * len(self.recipe.kernels)

    @property
    def held_out(self) -> np.ndarray:
        """The log density of each value given all the others."""
        return next(LeaveOut(self.gp, as_trace(self.gp.model, self.point), "cell").terms(False))[0]


def _fresh(objective: Objective, recipe: Recipe) -> Point:
    """Share each output's variance among the terms, with a tenth for noise, and try several length scales."""
    mean, sd = recipe.log_length_prior()
    start = objective.centre | {"y_noise_log__": objective.centre["y_noise_log__"] - np.log(3)}
    start |= {
        name: value - np.log(4 * len(mean)) / 2 for name, value in start.items() if re.search("_scale|_size", name)
    }
    sd[len(recipe.kernels) :] = 0.0
    trials = [start | {_LS: mean + z * sd} for z in (-1.5, -0.75, 0.0, 0.75, 1.5)]
    return max(trials, key=lambda point: objective(objective.vector(point))[0])


def _split(single: Point, objective: Objective) -> Point:
    """Part the first term into two alike, with a third and three times its length scales."""
    later = {re.sub(r"(?<=^LCM_)\d+", lambda q: str(int(q[0]) + 1), name): value for name, value in single.items()}
    ls, scale = single[_LS], single[_SCALE] - np.log(2) / 2
    size = np.log(2) + np.log(np.mean(np.exp(2 * (scale - objective.centre[_SCALE])))) / 2  # the centre is at 2 spreads
    halves = {_SCALE: scale, "LCM_1_scale_log__": scale, "LCM_1_size_log__": np.array(size)}
    return objective.centre | single | later | halves | {_LS: np.vstack([ls[0] - np.log(3), ls[0] + np.log(3), ls[1:]])}


def optimise(
    table: Table, recipe: Recipe, solver: Any, start: Point | None, tick: Callable[[], None], gain: float = 0.01
) -> Candidate:
    """Build the model and climb from `start`, which may be the peak of the same model with one scale less."""
    gp = recipe.build(table, solver)
    objective = Objective(gp.model, tick)
    if start is None:
        start = _fresh(objective, recipe)
    elif len(start[_LS]) < len(objective.centre[_LS]):
        start = _split(start, objective)
    peak, height = objective.climb(objective.vector(start), gain)
    return Candidate(recipe, gp, objective, objective.point(peak), height)


class Search:
    """Fits candidates to `table`. `report` hears of each gradient, with the candidate's recipe."""

    def __init__(self, table: Table, recipe: Recipe, report: Callable[[Recipe], None]) -> None:
        self.table, self.recipe, self.report = table, recipe, report
        self.solver = "dense" if len(table.rows) <= _SMALL else "auto"
        self.tried: dict[tuple[str, ...], Candidate] = {}

    def fit(self, kernels: tuple[str, ...], start: Point | None = None) -> Candidate:
        """Return the candidate with these `kernels`."""
        if kernels not in self.tried:
            recipe = replace(self.recipe, kernels=kernels)
            self.tried[kernels] = optimise(self.table, recipe, self.solver, start, lambda: self.report(recipe))
        return self.tried[kernels]

    def best(self, pairs: bool) -> Candidate:
        """Return the chosen candidate, of one scale or, if `pairs`, of two.

        Candidates with as many terms have the same priors, so their peaks rank them.
        """
        middle = self.fit((MIDDLE,))
        others = (self.fit((name,), middle.point) for name in (ROUGH, SMOOTH))
        single = next((other for other in others if other.height > middle.height), middle)
        if not pairs:
            return single
        usual, *rest = (self.fit(kernels, middle.point) for kernels in _PAIRS[single.recipe.kernels[0]])
        top = max(single, max(usual, *rest, key=lambda c: c.height), key=lambda c: c.merit)
        if top in (single, usual) or usual.merit < self.fit(usual.recipe.kernels[:1]).merit:
            return top
        # With two scales, smoothness trades against the split between them, and a few outliers can tip the
        # balance. So the usual pair yields only to a gain of two standard errors, as in Vuong's test.
        gains = top.held_out - usual.held_out
        return top if top.evidence - usual.evidence > 2 * gains.std() * np.sqrt(len(gains)) else usual
