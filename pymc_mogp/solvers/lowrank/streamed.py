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


def evidence_of_sums(sums: Sums, prior: Prior, variances: Any) -> Variable:
    """Return `regression.evidence` as a graph."""
    data = [pt.as_tensor(sums.count).astype("float64"), np.array(current_value(sums.gram) is None)]
    return log_density(Native(evidence), [*prior, variances, *sums[:3]], data)


@dataclass(frozen=True, eq=False)
class _Streamed:
    """One pass makes the sums, and a second takes their gradient back to the values. Neither keeps the features."""

    reducer: Reducer
    share: bool
    """Whether outputs may share a Gram matrix, which leaves no gradient in the weights."""

    def __call__(self, *arrays: np.ndarray) -> tuple:
        (spectra, B, variances, weight, residual, X, output), reducer = arrays, self.reducer
        sums = reducer.sums(X, output, weight, residual, len(variances), share=self.share)
        *results, dgram, [dcross], dsquares = Native(evidence)(spectra, B, variances, *sums, np.array(not self.share))
        dweight, dresidual = np.zeros(len(X)), np.empty(len(X))
        folded = [] if self.share else list(map(reducer.fold, dgram))
        for o, rows in reducer.by_output(output, len(variances)):
            table, r = reducer.table(X.take(rows, axis=0)), residual[rows]
            pull = reducer.linear(table, dcross[o, None])[:, 0] + r * dsquares[o]
            dresidual[rows] = weight[rows] * (pull + r * dsquares[o])
            if folded:
                dweight[rows] = reducer.quadratic(table, folded[o]) + r * pull
        return *results, dweight, dresidual


def evidence_of_values(reducer: Reducer, prior: Prior, variances: Any, p: int, values: Sequence[Variable]) -> Variable:
    """Return the evidence as a graph, given as `values` the weights, the residuals, their inputs and their outputs."""
    fixed = [current_value(tensor) is not None for tensor in values]
    if not all(fixed):
        return log_density(_Streamed(reducer, share=fixed[0]), [*prior, variances, *values[:2]], values[2:])
    sums = derive(lambda weight, residual, X, output: reducer.sums(X, output, weight, residual, p), values)
    return evidence_of_sums(Sums(*sums), prior, variances)
