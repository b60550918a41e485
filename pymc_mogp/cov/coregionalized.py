"""A model's covariance as an ordinary `pm.gp` kernel on stacked inputs."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.cov.factors import subkernels
from pymc_mogp.cov.stacked import Stacked, checked_index
from pymc_mogp.cov.structure import Group, covariance, group_terms, variance
from pymc_mogp.cov.terms import Component, Composite, KernelReader, summands
from pymc_mogp.data.arrays import as_float
from pymc_mogp.data.format import DeclaredColumns, InputFormat


class Coregionalized(Composite):
    """``Σ B[o, o′] · k(x, x′)`` over `components`, for stacked inputs.

    `stated` is their number of columns, if the user has said so, and `input_dim` if data have shown it.
    """

    def __init__(
        self,
        components: Sequence[Component],
        outputs: int,
        index_column: int = -1,
        stated: int | None = None,
        input_dim: int | None = None,
    ) -> None:
        self.components, self.outputs, self.index_column = components, outputs, index_column
        self.columns = _declared_columns(components, index_column, stated)
        super().__init__(input_dim or self.columns.stacked_width)

    @classmethod
    def of(cls, cov_func: cov.BaseCovariance, outputs: int) -> Coregionalized:
        """Return any stacked covariance as the sum of its summands."""
        if isinstance(cov_func, Coregionalized):
            return cls(cov_func.components, outputs, cov_func.index_column, cov_func.columns.stated)
        return cls(list(map(Component, summands(cov_func))), outputs, _index_column(cov_func))

    def full(self, X: Tensor, Xs: Tensor = None) -> Variable:
        """Return the covariance of every row of `X` with every row of `Xs`, ``(N, M)``."""
        rows, valid, smooth, white = self._read(X)
        if Xs is None:
            return (covariance(smooth, rows) + pt.diag(variance(white, rows))) * valid
        others, others_valid, _, _ = self._read(Xs)
        return covariance(smooth, rows, others) * valid[:, None] * others_valid

    def diag(self, X: Tensor) -> Variable:
        """Return the variance of each row, ``(N,)``."""
        rows, valid, smooth, white = self._read(X)
        return variance([*smooth, *white], rows) * valid

    def _read(self, X: Tensor) -> tuple[Variable, Variable, list[Group], list[Group]]:
        """Return the rows, 1 or NaN for each row's index, and the smooth and the white groups."""
        tensor = as_float(X)
        width = tensor.type.shape[-1] or self.input_dim
        if tensor.ndim != 2 or width < 2:
            raise ValueError("`cov_func` takes stacked inputs with an index column: see `build_XY`.")
        form = InputFormat(self.outputs, width - 1, indexed=True, index_column=self.index_column)
        index = checked_index(X, self.index_column % width, self.outputs)
        bad = pt.isnan(index)
        rows = tensor[:, np.argsort(form.order)][:, -1].set(pt.switch(bad, 0.0, index))
        terms = KernelReader(form, None).components(self.components)
        smooth, white = (group_terms((t for t in terms if t.white == w), self.outputs) for w in (False, True))
        return rows, pt.switch(bad, np.nan, 1.0), smooth, white


def _declared_columns(components: Sequence[Component], index_column: int, stated: int | None) -> DeclaredColumns:
    kernels = [c.kernel for c in components if isinstance(c.kernel, cov.Covariance)]
    stacked = (part for c in components if c.mixing is None for part in subkernels(c.kernel))
    coupled = any(isinstance(part, cov.Coregion | Stacked | Composite) for part in stacked)
    widths = frozenset(kernel.input_dim for kernel in kernels)
    widest = max(widths, default=1)
    reads_all = any(k.input_dim == widest and index_column % widest in k.active_dims for k in kernels)
    lacks_index = not kernels or (reads_all and not coupled)
    return DeclaredColumns(stated, index_column, widths, stated or widest + lacks_index, coupled)


def _index_column(cov_func: cov.BaseCovariance) -> int:
    """Return the column that a stacked covariance reads as the index: the last, unless its parts agree on another."""
    width = getattr(cov_func, "input_dim", 1)
    columns = {
        kernel.index_column % width if isinstance(kernel, Coregionalized) else int(kernel.active_dims[-1])
        for kernel in subkernels(cov_func)
        if isinstance(kernel, cov.Coregion | Stacked | Coregionalized) and kernel.input_dim == width
    }
    return columns.pop() if len(columns) == 1 and width - 1 not in columns else -1
