"""The low-rank solver on a fixed basis, which reads its data once, into sums."""

from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import Bind, Hyperparameters, current_value, folded, known_value
from pymc_mogp.cov.linear import Monomial, monomials_at, selection
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.moments import Moments, Source, observed_values
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.lowrank.features import Features, Reducer, Totals
from pymc_mogp.solvers.lowrank.posterior import LowRankPosterior
from pymc_mogp.solvers.lowrank.solver import LowRank, require_noise


class BasisReduction(NamedTuple):
    """Turns rows of data into sums, whose targets are the value less its output's `level`, and `monomials`."""

    form: InputFormat
    reducer: Reducer
    moments: Moments
    origin: np.ndarray
    floor: np.ndarray | None
    """With error bars, each output's fixed noise variance. Without, all values have weight 1."""
    higher: list[Monomial]
    """The linear terms' monomials of more than the first degree."""

    @property
    def level(self) -> np.ndarray:
        """Each output's sample mean."""
        return self.moments.means[:, -2]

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
        probe = self.moments.extent @ [0.382, 0.618]
        noise = [] if self.floor is None else np.log(self.floor + 1e-300)
        return np.concatenate([self.reducer.features(probe[None])[0], noise, *((-1, *m) for m in self.higher)])

    def __call__(self, X: np.ndarray, *observed: np.ndarray) -> np.ndarray:
        output, inputs, values, errors = observed_values(self.form, X, *observed)
        noise = np.ones(len(output)) if self.floor is None else self.floor[output] + errors
        require_noise(noise)
        targets = np.column_stack([values - self.level[output], monomials_at(inputs - self.origin, self.monomials)])
        return self.reducer.pack(inputs, output, 1 / noise, targets, self.form.outputs)


def _reduce(features: Features, reduction: BasisReduction, source: Source | None, *data: np.ndarray) -> Totals:
    features.require(reduction.form.split(data[0], "X")[0], "X")
    packed = source.reduce(reduction).packed if source else reduction(*data)
    return reduction.reducer.unpack(packed, 1 + len(reduction.monomials))


class Summed(LowRank):
    """For an affine mean and fixed weights. A gradient never reads the values, so its cost does not grow with them."""

    @cached_property
    def reduction(self) -> BasisReduction:
        """The way from the data to their sums."""
        assert self.features.reducer
        data, linear = self.observations, self.structure.linear
        floor = known_value(self.structure.variances) if self.weighted else None
        higher = [monomial for monomial in linear.monomials if len(monomial) > 1]
        return BasisReduction(data.form, self.features.reducer, data.moments, linear.origin, floor, higher)

    @cached_property
    def mixture(self) -> Variable:
        """The weights that make the residual and the linear terms' monomials of the reduction's targets."""
        reduction, p = self.reduction, self.structure.outputs
        offset = np.column_stack([reduction.level, np.zeros((p, len(reduction.origin)))])
        affine = offset - self.structure.mean.coefficients(reduction.origin, reduction.moments.extent)
        residual = pt.concatenate([np.ones((p, 1)), affine, np.zeros((p, len(reduction.higher)))], axis=1)
        picked = selection(self.structure.linear.monomials, reduction.monomials)
        picked = np.insert(picked, 0, 0.0, axis=1)  # the first target is the value
        return folded(pt.concatenate([residual[:, None], np.tile(picked, (p, 1, 1))], axis=1))

    @cached_property
    def totals(self) -> Memo[Totals]:
        """The sums, as a function of the values of `Observations.tensors`."""
        return Memo(partial(_reduce, self.features, self.reduction, self.observations.source))

    def bound(self, observations: Observations, bind: Bind) -> Self:
        solver = super().bound(observations, bind)
        solver.reduction, solver.totals = self.reduction, self.totals
        return solver

    def log_density(self) -> Variable:
        tensors = self.observations.tensors
        if any(current_value(tensor) is None for tensor in tensors):
            return super().log_density()
        totals = Totals(*derive(self.totals, tensors))
        return self.evidence(totals.sums(self.mixture)) + totals.log_weight.sum() / 2

    def posterior(self, hyper: Hyperparameters) -> LowRankPosterior:
        def residuals() -> tuple[np.ndarray, np.ndarray]:
            if self.observations.source:
                raise ValueError("Leave-one-out needs every value, and this GP holds only sums. Fit a part in memory.")
            return hyper.value(self.residuals[0]), hyper.value(self.residuals[1])

        totals = self._fixed_totals if self.fixed else self.totals(*map(hyper.value, self.observations.tensors))
        sums = totals.sums(hyper.value(self.mixture))
        return LowRankPosterior(self.features, self.points, hyper, sums, hyper.value(self.variances), residuals)

    @cached_property
    def _fixed_totals(self) -> Totals:
        return self.totals(*self.observations.values)
