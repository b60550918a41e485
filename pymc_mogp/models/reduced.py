"""A GP on a fixed basis, which reads its data once, into sums."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.gp import mean as stock
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import At, current_value, is_constant
from pymc_mogp.models.means import Mean
from pymc_mogp.models.process import Process, State
from pymc_mogp.models.variables import Bind
from pymc_mogp.solvers.lowrank.approximation import refusal
from pymc_mogp.solvers.lowrank.conditioned import Summed
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.solver import NEEDS_NOISE, LowRank
from pymc_mogp.solvers.lowrank.streamed import evidence_of_sums
from pymc_mogp.solvers.lowrank.totals import Reducer, Totals
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.linear import Monomial, monomials_at, selection
from pymc_mogp.structure.points import sort_points
from pymc_mogp.structure.survey import Cells, Survey
from pymc_mogp.structure.units import Units


def is_affine(part: Any) -> bool:
    """Say whether a part of a `Mean` is a constant plus a linear function of the inputs."""
    if isinstance(part, list) or type(part) is stock.Add:
        return all(map(is_affine, part if isinstance(part, list) else [part.m1, part.m2]))
    if type(part) in (stock.Constant, stock.Linear):
        return all(n == 1 for n in pt.as_tensor(part.c if type(part) is stock.Constant else part.b).type.shape)
    return isinstance(part, Variable) or type(part) is stock.Zero


def _coefficients(mean: Mean, survey: Survey) -> Variable:
    """Return an affine mean's value at the centre of the data and its slopes, ``(p, 1 + d)``."""
    p, steps = len(survey.count), np.ptp(survey.extent, axis=1)
    steps = np.where(steps > 0, steps, 1.0)
    probes = survey.extent.mean(axis=1) + np.vstack([0 * steps, np.diag(steps)])
    rows = np.column_stack([np.repeat(probes, p, axis=0), np.tile(np.arange(p), len(probes))])
    values = mean(pt.constant(rows)).reshape((len(probes), p)).T
    return pt.concatenate([values[:, :1], (values[:, 1:] - values[:, :1]) / steps], axis=1)


def whole_units(units: Units, survey: Survey, mean: Mean, centred: bool) -> Units:
    """Return the `units` of a sample with the level and spread of all the data, less `mean` if that is known."""
    known, d = current_value(_coefficients(mean, survey)), len(survey.extent)
    known = np.zeros((len(survey.count), 1 + d)) if known is None else known
    mixture, seen = np.column_stack([-known[:, 1:], np.ones(len(known))]), np.flatnonzero(survey.count)
    level = (mixture * (survey.means[:, :-1] - [*survey.extent.mean(axis=1), 0])).sum(axis=1) - known[:, 0]
    squares = np.einsum("oi,oij,oj->o", mixture, survey.scatter[:, :-1, :-1], mixture)
    # Two values an output have the same mean and spread.
    pairs = level[seen, None] + np.sqrt(np.abs(squares[seen]) / survey.count[seen])[:, None] * [-1, 1]
    points = sort_points(np.arange(pairs.size)[:, None], np.repeat(seen, 2), np.arange(pairs.size), None)
    whole = Units.measure(units.labels, points, pairs.ravel(), centred)
    return replace(units, level=whole.level, spread=whole.spread)


def require_noise(variances: np.ndarray) -> None:
    """Raise unless all noise `variances` are positive."""
    if not (variances > 0).all():
        raise refusal(NEEDS_NOISE)


class Reduction(NamedTuple):
    """Turns rows of data into sums, whose targets are the value less its output's level, and `monomials`."""

    form: Form
    reducer: Reducer
    survey: Survey
    floor: np.ndarray | None
    """With error bars, each output's fixed noise variance. Without, all values have weight 1."""
    higher: list[Monomial]
    """The linear terms' monomials of more than the first degree."""

    @property
    def monomials(self) -> list[Monomial]:
        """The constant and each centred input, which an affine mean needs, and then `higher`."""
        return [(), *((column,) for column in range(self.form.columns)), *self.higher]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the sums."""
        return self.form.outputs, self.reducer.length(1 + len(self.monomials))

    @property
    def fingerprint(self) -> np.ndarray:
        """Numbers that differ between bases, between fixed noises, and between targets."""
        probe = self.survey.extent @ [0.382, 0.618]
        noise = [] if self.floor is None else np.log(self.floor + 1e-300)
        return np.concatenate([self.reducer.features(probe[None])[0], noise, *((-1, *m) for m in self.higher)])

    def __call__(self, X: np.ndarray, *observed: np.ndarray) -> np.ndarray:
        (inputs, output, values, errors), _ = Cells.read(self.form, X, *observed)
        noise, centre = np.ones(len(output)), self.survey.extent.mean(axis=1)
        if self.floor is not None:
            require_noise(noise := self.floor[output] + errors)
        targets = np.column_stack(
            [values - self.survey.means[output, -2], monomials_at(inputs - centre, self.monomials)]
        )
        return self.reducer.pack(inputs, output, 1 / noise, targets, self.form.outputs)


def _reduce(features: Features, reduction: Reduction, summary: Any, X: np.ndarray, *observed: np.ndarray) -> Totals:
    features.require(reduction.form.split(X, "X")[0], "X")
    packed = summary.packed if summary else reduction(X, *observed)
    return reduction.reducer.unpack(packed, 1 + len(reduction.monomials))


class ReducedProcess(Process):
    """A `Process` whose cost does not grow with the data. `source` has the data, unless they are in memory."""

    def __init__(self, *arguments: Any, survey: Survey, source: Any) -> None:
        super().__init__(*arguments)
        self.solver: LowRank = self.request(self.system, self.data.points)  # type: ignore[assignment,operator]
        known, p = self.data.yerr is not None, self.form.outputs
        floor = current_value(self.system.variances) if known else None
        wanted = self.system.linear.monomials
        higher = [monomial for monomial in wanted if len(monomial) > 1]
        self.reduction = Reduction(self.form, self.solver.features.reducer, survey, floor, higher)  # type: ignore[arg-type]
        self.summary = source and source.reduce(self.reduction)
        self.variances = pt.constant(np.ones(p)) if known else self.system.variances
        offset = np.column_stack([survey.means[:, -2], np.zeros((p, self.form.columns))])
        affine = offset - _coefficients(self.mean, survey)
        residual = pt.concatenate([np.ones((p, 1)), affine, np.zeros((p, len(higher)))], axis=1)
        picked = np.insert(selection(wanted, self.reduction.monomials), 0, 0.0, axis=1)  # the first target is the value
        self.mixture = pt.concatenate([residual[:, None], np.tile(picked, (p, 1, 1))], axis=1)
        """Makes the residual and the linear terms' monomials of the reduction's targets."""
        self._totals: Callable[..., Totals] = Memo(partial(_reduce, self.solver.features, self.reduction, self.summary))

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        if obstacle := self.solver.obstacle():
            raise refusal(obstacle)
        tensors = self.tensors(value, bind)
        if any(current_value(tensor) is None for tensor in tensors):
            return super().log_density(value, bind)
        totals = Totals(*derive(self._totals, tensors))
        prior, linear = self.solver.features.prior(), self.system.linear.covariance()
        evidence = evidence_of_sums(totals.sums(self.mixture), prior, self.variances, linear)
        return evidence + totals.log_weight.sum() / 2 + self.validity

    def state(self, at: At) -> State:
        def values() -> tuple[np.ndarray, np.ndarray]:
            if self.summary:
                raise ValueError("Leave-one-out needs every value, and this GP holds only sums. Fit a part in memory.")
            return super(ReducedProcess, self).state(at)[1:]

        self.require_valid(at)
        tensors = self.tensors(self.data.y)
        fixed = all(map(is_constant, tensors))
        totals = self._fixed_totals if fixed else self._totals(*map(at.value, tensors))
        summed = Summed(totals.sums(at.value(self.mixture)), at.value(self.variances), values)
        return State(self.solver if fixed else super().state(at).solver, summed, None)

    @cached_property
    def _fixed_totals(self) -> Totals:
        return self._totals(*map(current_value, self.tensors(self.data.y)))
