"""What the multi-output kernels share: checked stacked inputs, and one formula for every layout."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.gp.cov import Covariance
from pytensor.graph.basic import Constant
from pytensor.raise_op import Assert
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.data.arrays import as_float

type Kernel = Covariance
"""A `pm.gp.cov` kernel, or a number or tensor among the parts of a sum or a product."""


def require(value: Tensor, test: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise if `value` is a constant with an entry that fails `test`."""
    tensor = pt.as_tensor_variable(value)
    if isinstance(tensor, Constant) and not (passed := np.ravel(test(tensor.data))).all():
        raise ValueError(f"{rule}, but holds {np.ravel(tensor.data)[~passed][0]:g}.")


def checked_index(X: Tensor, column: int, num_outputs: int) -> TensorVariable:
    """The index column of `X`, ``(N,)``, as floats.

    A value that names no output raises: at once for an array, and on evaluation for a tensor. JAX drops
    assertions, so the value is also replaced by NaN.
    """
    rule = f"The output index (column {column}) must be a whole number from 0 to {num_outputs - 1}"
    X = pt.as_tensor_variable(X)
    if isinstance(X, Constant):
        index = X.data[:, column].astype(float)
        if (bad := np.flatnonzero(~np.isin(index, np.arange(num_outputs)))).size:
            raise ValueError(f"{rule}, but row {bad[0]} holds {index[bad[0]]:g}.")
        return as_float(index)
    index = as_float(X[:, column])
    valid = pt.eq(index, pt.clip(pt.floor(index), 0, num_outputs - 1))
    return Assert(rule + ".")(pt.switch(valid, index, np.nan), valid.all())


class Stacked(Covariance):
    """A covariance between rows ``(x, output)`` that depends on ``x − x′`` and the two outputs.

    Subclasses write `between` once, for arguments of any shape.

    Parameters
    ----------
    input_dim : int
        Columns of the stacked inputs, the index included.
    num_outputs : int
        ``p``.
    active_dims : sequence of int, optional
        The input columns to read, then the index column. All columns by default.
    """

    def __init__(self, input_dim: int, num_outputs: int, active_dims: Sequence[int] | None = None):
        super().__init__(input_dim, active_dims)
        if self.n_dims < 2:
            raise ValueError(
                f"{type(self).__name__} reads at least one input column and then the index column, so "
                "`input_dim` counts the index too: use 2 for a time series."
            )
        self.num_outputs = num_outputs

    def between(self, lags: list[TensorVariable], pair: TensorVariable) -> TensorVariable:
        """Covariance at ``x − x′`` (one tensor a column) of outputs ``i, j``, with ``pair = i p + j``."""
        raise NotImplementedError

    def full(self, X: Tensor, Xs: Tensor = None) -> TensorVariable:
        """Covariance of every row of `X` with every row of `Xs`, ``(N, M)``."""
        left = self._columns(X)
        right = left if Xs is None else self._columns(Xs)
        return self._evaluate([c[:, None] for c in left], [c[None, :] for c in right])

    def pairs(self, Xa: Tensor, Xb: Tensor) -> TensorVariable:
        """Covariance of each row of `Xa` with the same row of `Xb`, ``(L,)``."""
        return self._evaluate(self._columns(Xa), self._columns(Xb))

    def diag(self, X: Tensor) -> TensorVariable:
        """Variance of each row, ``(N,)``."""
        return self.pairs(X, X)

    def _evaluate(self, left: list[TensorVariable], right: list[TensorVariable]) -> TensorVariable:
        lags = [a - b for a, b in zip(left[:-1], right[:-1], strict=True)]
        pair = left[-1] * self.num_outputs + right[-1]
        bad = pt.isnan(pair)
        return self.between(lags, pt.switch(bad, 0, pair).astype("int64")) * pt.switch(bad, np.nan, 1.0)

    def _columns(self, X: Tensor) -> list[TensorVariable]:
        """The active input columns, then the index; each ``(N,)``."""
        tensor = as_float(X)
        if tensor.ndim != 2 or tensor.type.shape[1] not in (None, self.input_dim):
            raise ValueError(
                f"{type(self).__name__} takes stacked inputs of {self.input_dim} columns, the output index "
                f"included, but got shape {tensor.type.shape}. `build_XY` stacks them."
            )
        *inputs, last = (int(column) for column in self.active_dims)
        return [*(tensor[:, column] for column in inputs), checked_index(X, last, self.num_outputs)]
