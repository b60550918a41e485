"""``kernel="auto"``: the smoothness and the number of scales, chosen by evidence."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_mogp.data.table import Table
from pymc_mogp.inference.objective import Objective, Point, named_logp
from pymc_mogp.inference.peak import curvature, maximise
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.solvers.choice import Quickest
from pymc_mogp.workflow.spec import MIDDLE, ROUGH, SMOOTH, FitSpec

_PAIRS = {
    ROUGH: [(MIDDLE, ROUGH), (ROUGH, ROUGH)],
    MIDDLE: [(MIDDLE, ROUGH), (MIDDLE, MIDDLE)],
    SMOOTH: [(SMOOTH, ROUGH), (SMOOTH, SMOOTH)],
}
"""The short and the long term to try, given the best single one: a smooth signal on a drift, and that kernel twice."""
BRIEF = Quickest(300)
"""The solver for an optimiser. On a few hundred values that is the dense one, whose routine serves every model."""
_FLATTEST = 0.1  # of the curvature: no prior is wider
_LS, _SCALE = "ls_log__", "LCM_0_scale_log__"

type Report = Callable[[FitSpec], None]
"""Hears of each gradient, with the spec that it is for."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model at the peak of its posterior."""

    spec: FitSpec
    gp: MultiOutputGP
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


def _fresh(objective: Objective, spec: FitSpec) -> Point:
    """Share each output's variance among the terms, with a tenth for noise, and try several length scales."""
    mean, sd = spec.log_ls_prior()
    start = dict(objective.centre)
    for name in start:
        if name in ("y_noise_log__", "y_noise_size_log__"):
            start[name] = start[name] - np.log(3)
        elif name.endswith(("_size_log__", "_scale_log__")):
            start[name] = start[name] - np.log(4 * (len(mean) + bool(spec.trend))) / 2
    sd[len(spec.scales) :] = 0.0
    trials = [start | {_LS: mean + z * sd} for z in (-1.5, -0.75, 0.0, 0.75, 1.5)]
    return max(trials, key=lambda point: objective(objective.vector(point))[0])


def _split(single: Point, objective: Objective) -> Point:
    """Part the first term into two alike, with a third and three times its length scales. The seasons move up."""
    ls, scale = single[_LS], single[_SCALE] - np.log(2) / 2
    moved = {re.sub(r"(?<=^LCM_)[1-9]\d*", lambda q: str(int(q[0]) + 1), name): x for name, x in single.items()}
    size = np.log(2) + np.log(np.mean(np.exp(2 * (scale - objective.centre[_SCALE])))) / 2  # the centre is at 2 spreads
    halves = {_SCALE: scale, "LCM_1_size_log__": np.array(size)}
    return objective.centre | moved | halves | {_LS: np.vstack([ls[0] - np.log(3), ls[0] + np.log(3), ls[1:]])}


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

    def __init__(self, table: Table, report: Report) -> None:
        self.table, self.report = table, report
        self.tried = 0

    def fit(self, spec: FitSpec, start: Point | None = None) -> Candidate:
        """Return one candidate."""
        self.tried += 1
        return optimise(self.table, replace(spec, solver=BRIEF), start, self.report)

    def single(self, spec: FitSpec) -> Candidate:
        """Return the best of one scale. The rough one starts afresh: it may be a random walk where others bend."""
        rough, middle = (self.fit(spec.with_kernels((name,))) for name in (ROUGH, MIDDLE))
        smooth = self.fit(spec.with_kernels((SMOOTH,)), middle.point)
        best = max(middle, rough, smooth, key=lambda candidate: candidate.evidence)
        if spec.nugget and (best.point[_LS][0] < np.log(spec.shortest)).all():  # the scale is itself a nugget
            return self.fit(replace(best.spec, nugget=False), best.point)
        return best

    def paired(self, single: Candidate) -> Candidate:
        """Return `single`, or the best of two scales if the evidence is clearly for it."""
        pairs = (self.fit(single.spec.with_kernels(pair), single.point) for pair in _PAIRS[single.spec.kernels[0]])
        best = max(single, max(pairs, key=lambda c: c.logp), key=lambda c: c.penalised_evidence)
        if best is single:
            return single
        found = highest_order(best)
        if (found.point[_LS][0] < found.point[_LS][1]).any():
            return found
        # The long term has come first, so the two kernels trade places.
        return highest_order(self.fit(best.spec.with_kernels(best.spec.kernels[::-1]), single.point))
