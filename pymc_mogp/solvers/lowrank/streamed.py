"""The evidence as a graph: from sums, or from values that pass through a fixed basis in chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.backends.native import Native
from pymc_mogp.backends.ops import log_density
from pymc_mogp.solvers.lowrank.evidence import evidence
from pymc_mogp.solvers.lowrank.regression import Prior, Sums
from pymc_mogp.solvers.lowrank.totals import Reducer


def evidence_of_sums(sums: Sums, prior: Prior, variances: Any, linear: Variable) -> Variable:
    """Return `regression.evidence` as a graph. `linear` is the prior covariance of the linear terms' coefficients."""
    data = [pt.as_tensor(sums.count).astype("float64"), np.array(current_value(sums.gram) is None)]
    return log_density(Native(evidence), [*prior, variances, *sums[:3], linear], data)


@dataclass(frozen=True, eq=False)
class _Streamed:
    """One pass makes the sums, and a second takes their gradient back to the values. Neither keeps the features."""

    reducer: Reducer
    share: bool
    """Whether outputs may share a Gram matrix, which leaves no gradient in the weights."""

    def __call__(self, *arrays: np.ndarray) -> tuple:
        (spectra, B, variances, linear, weight, residual, features, X, output), reducer = arrays, self.reducer
        targets = np.column_stack([residual, features])
        *sums, count = reducer.sums(X, output, weight, targets, len(variances), share=self.share)
        arguments = spectra, B, variances, *sums, linear, count, np.array(not self.share)
        *results, dgram, dcross, dsquares, dlinear = Native(evidence)(*arguments)
        dweight, dresidual = np.zeros(len(X)), np.empty(len(X))
        folded = [] if self.share else list(map(reducer.fold, dgram))
        for o, rows in reducer.by_output(output, len(variances)):
            table, own = reducer.table(X.take(rows, axis=0)), targets.take(rows, axis=0)
            pull = own @ dsquares[o]
            through = reducer.linear(table, dcross[: None if folded else 1, o])
            dresidual[rows] = weight[rows] * (through[:, 0] + 2 * pull[:, 0])
            if folded:
                dweight[rows] = reducer.quadratic(table, folded[o]) + np.einsum("it,it->i", own, through + pull)
        return *results, dlinear, dweight, dresidual


def evidence_of_values(
    reducer: Reducer, prior: Prior, variances: Any, linear: Variable, p: int, values: Sequence[Variable]
) -> Variable:
    """Return the evidence as a graph. `values` are the weights, residuals, monomials, rows and outputs."""
    fixed = [current_value(tensor) is not None for tensor in values]
    if not all(fixed):
        return log_density(_Streamed(reducer, share=fixed[0]), [*prior, variances, linear, *values[:2]], values[2:])

    def sums(weight: np.ndarray, residual: np.ndarray, features: np.ndarray, X: np.ndarray, output: np.ndarray) -> Sums:
        return reducer.sums(X, output, weight, np.column_stack([residual, features]), p)

    return evidence_of_sums(Sums(*derive(sums, values)), prior, variances, linear)
