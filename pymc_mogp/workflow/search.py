"""``kernel="auto"``: the smoothness and the number of scales, chosen by evidence."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_mogp.data.table import Table
from pymc_mogp.inference.objective import Objective, Point, named_logp
from pymc_mogp.inference.peak import curvature, maximise
from pymc_mogp.inference.trace import as_trace
from pymc_mogp.models.coregion import LCM
from pymc_mogp.solvers.choice import Quickest
from pymc_mogp.workflow.spec import FitSpec

ROUGH, MIDDLE, SMOOTH = "matern12", "matern32", "matern52"
_PAIRS = {
    ROUGH: [(MIDDLE, ROUGH), (ROUGH, MIDDLE), (ROUGH, ROUGH)],
    MIDDLE: [(MIDDLE, ROUGH), (MIDDLE, MIDDLE)],
    SMOOTH: [(SMOOTH, ROUGH), (SMOOTH, SMOOTH)],
}
"""The short and the long term to try, given the best single one. The first is the usual pair: a signal on a drift."""
BRIEF = Quickest(300)
"""The solver for an optimiser. On a few hundred values that is the dense one, whose routine serves every model."""
_FLATTEST = 0.1  # of the curvature: no prior is wider
_LS, _SCALE, _NOISE = "ls_log__", "LCM_0_scale_log__", "y_noise_log__"

type Report = Callable[[FitSpec], None]
"""Hears of each gradient, with the spec that it is for."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model at the peak of its posterior."""

    spec: FitSpec
    gp: LCM
    objective: Objective
    point: Point
    logp: float

    def again(self, start: Point, gain: float = 0.01) -> Candidate:
        """Return the same model at the peak that lies uphill of `start`."""
        peak, logp = maximise(self.objective, self.objective.vector(start), gain)
        return replace(self, point=self.objective.point(peak), logp=logp)

    @cached_property
    def evidence(self) -> float:
        """The log evidence, by Laplace's approximation."""
        if self.logp == -np.inf:
            return self.logp
        values = np.linalg.eigvalsh(curvature(self.objective, self.objective.vector(self.point)))
        return self.logp + float(np.log(2 * np.pi / np.maximum(values, _FLATTEST)).sum() / 2)

    @property
    def penalised_evidence(self) -> float:
        """The evidence, with prior odds against a second scale: a doubtful one slows NUTS for no gain.

        A pooled ``B`` costs little evidence however large it is, so the odds grow with its entries.
        """
        p = self.gp.num_outputs
        return self.evidence - np.log(max(20, p * (p + 1) / 2)) * len(self.spec.kernels)

    @property
    def held_out(self) -> np.ndarray:
        """The log density of each value given all the others."""
        return next(self.gp._leave_out(as_trace(self.gp.model, self.point), "cell").terms(False))[0]


def _fresh(objective: Objective, spec: FitSpec) -> Point:
    """Share each output's variance among the terms, with a tenth for noise, and try several length scales."""
    mean, sd = spec.log_ls_prior()
    start = objective.centre | {_NOISE: objective.centre[_NOISE] - np.log(3)}
    for q in range(len(mean)):
        size = f"LCM_{q}_size_log__" if f"LCM_{q}_size_log__" in start else f"LCM_{q}_scale_log__"
        start[size] = start[size] - np.log(4 * len(mean)) / 2
    sd[len(spec.scales) :] = 0.0
    trials = [start | {_LS: mean + z * sd} for z in (-1.5, -0.75, 0.0, 0.75, 1.5)]
    return max(trials, key=lambda point: objective(objective.vector(point))[0])


def _split(single: Point, objective: Objective) -> Point:
    """Part the first term into two alike, with a third and three times its length scales."""
    ls, scale = single[_LS], single[_SCALE] - np.log(2) / 2
    start = objective.centre | single
    for q, part in itertools.product(range(1, len(ls)), ("scale_log__", "partial_logodds__")):  # seasons move up
        if f"LCM_{q}_{part}" in single:
            start[f"LCM_{q + 1}_{part}"] = single[f"LCM_{q}_{part}"]
    size = np.log(2) + np.log(np.mean(np.exp(2 * (scale - objective.centre[_SCALE])))) / 2  # the centre is at 2 spreads
    halves = {_SCALE: scale, "LCM_1_scale_log__": scale, "LCM_1_size_log__": np.array(size)}
    return start | halves | {_LS: np.vstack([ls[0] - np.log(3), ls[0] + np.log(3), ls[1:]])}


def optimise(table: Table, spec: FitSpec, start: Point | None, report: Report, gain: float = 0.01) -> Candidate:
    """Build the model and maximise from `start`, which may be the peak of the same model with one scale less."""
    gp = spec.build(table)
    objective = Objective(gp.model, named_logp(gp.model), partial(report, spec))
    if start is None:
        start = _fresh(objective, spec)
    elif len(start[_LS]) < len(spec.components):
        start = _split(start, objective)
    return Candidate(spec, gp, objective, start, -np.inf).again(start, gain)


def highest_order(best: Candidate) -> Candidate:
    """Return the highest peak that swapping two terms' length scales leads to, along all inputs or along one."""
    count, inputs = len(best.spec.scales), best.point[_LS].shape[1]
    alone = [[j] for j in range(inputs)] if inputs > 1 else []
    for pair, columns in itertools.product(itertools.combinations(range(count), 2), [range(inputs), *alone]):
        ls = best.point[_LS].copy()
        ls[np.ix_(pair, columns)] = ls[np.ix_(pair[::-1], columns)]
        other = best.again(best.point | {_LS: ls})
        best = other if other.logp > best.logp + 0.1 else best
    return best


class KernelSearch:
    """Fits candidates to `table`."""

    def __init__(self, table: Table, spec: FitSpec, report: Report) -> None:
        self.table, self.report = table, report
        self.spec = replace(spec, solver=BRIEF)
        self.tried: dict[tuple[str, ...], Candidate] = {}

    def fit(self, kernels: tuple[str, ...], start: Point | None = None) -> Candidate:
        """Return the candidate with these `kernels`."""
        if kernels not in self.tried:
            self.tried[kernels] = optimise(self.table, self.spec.with_kernels(kernels), start, self.report)
        return self.tried[kernels]

    def in_order(self, best: Candidate) -> Candidate:
        """Return `best` at its highest peak. If the long term is then the first, the two kernels trade places."""
        found = highest_order(best)
        if len(best.spec.scales) == 1 or (found.point[_LS][0] < found.point[_LS][1]).any():
            return found
        return highest_order(self.fit(best.spec.kernels[::-1], self.fit((MIDDLE,)).point))

    def best(self, pairs: bool) -> Candidate:
        """Return the chosen candidate, of one scale or, if `pairs`, of two.

        Candidates with as many terms have the same priors, so their peaks rank them.
        """
        middle = self.fit((MIDDLE,))
        others = (self.fit((name,), middle.point) for name in (ROUGH, SMOOTH))
        single = next((other for other in others if other.logp > middle.logp), middle)
        if not pairs:
            return single
        usual, *rest = (self.fit(kernels, middle.point) for kernels in _PAIRS[single.spec.kernels[0]])
        top = max(single, max(usual, *rest, key=lambda c: c.logp), key=lambda c: c.penalised_evidence)
        if top in (single, usual) or usual.penalised_evidence < self.fit(usual.spec.kernels[:1]).penalised_evidence:
            return top
        # With two scales, smoothness trades against the split between them, and a few outliers can tip the
        # balance. So the usual pair yields only to a gain of two standard errors, as in Vuong's test.
        gains = top.held_out - usual.held_out
        return top if top.evidence - usual.evidence > 2 * gains.std() * np.sqrt(len(gains)) else usual
