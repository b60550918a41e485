"""A model's covariance as an ordinary `pm.gp` kernel on stacked inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.cov.stacked import as_float, checked_index
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.system import Group, covariance, group_terms, variance
from pymc_mogp.structure.terms import Component, Composite, Reader


class Coregionalized(Composite):
    """``Σ B[o, o′] · k(x, x′)`` over `components`, for stacked inputs of `input_dim` columns."""

    def __init__(self, components: Sequence[Component], input_dim: int, outputs: int, index_column: int):
        super().__init__(input_dim)
        self.components, self.outputs, self.index_column = components, outputs, index_column

    def full(self, X: Any, Xs: Any = None) -> Variable:
        """Return the covariance of every row of `X` with every row of `Xs`, ``(N, M)``."""
        rows, valid, smooth, white = self._read(X)
        if Xs is None:
            return (covariance(smooth, rows) + pt.diag(variance(white, rows))) * valid
        others, others_valid, _, _ = self._read(Xs)
        return covariance(smooth, rows, others) * valid[:, None] * others_valid

    def diag(self, X: Any) -> Variable:
        """Return the variance of each row, ``(N,)``."""
        rows, valid, smooth, white = self._read(X)
        return variance([*smooth, *white], rows) * valid

    def _read(self, X: Any) -> tuple[Variable, Variable, list[Group], list[Group]]:
        """Return the rows, 1 or NaN for each row's index, and the smooth and the white groups."""
        tensor = as_float(X)
        width = tensor.type.shape[-1] or self.input_dim
        if tensor.ndim != 2 or width < 2:
            raise ValueError("`cov_func` takes stacked inputs with an index column: see `build_XY`.")
        form = Form(self.outputs, width - 1, indexed=True, index_column=self.index_column)
        index = checked_index(X, self.index_column % width, self.outputs)
        bad = pt.isnan(index)
        rows = tensor[:, np.argsort(form.order)][:, -1].set(pt.switch(bad, 0.0, index))
        terms = Reader(form, None).components(self.components)
        smooth, white = (group_terms((t for t in terms if t.white == w), self.outputs) for w in (False, True))
        return rows, pt.switch(bad, np.nan, 1.0), smooth, white
