"""Training data: finding their form, and checking them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value, shape_of
from pymc_mogp.cov.stacked import Stacked
from pymc_mogp.models.coords import read_labels
from pymc_mogp.structure.arrays import as_data, is_narrow
from pymc_mogp.structure.coregionalized import Coregionalized
from pymc_mogp.structure.factors import subkernels
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.names import as_pandas, by_name, is_count, names_of
from pymc_mogp.structure.points import Points, arrange
from pymc_mogp.structure.survey import Survey
from pymc_mogp.structure.terms import Component, Composite, reads_index


class Declared(NamedTuple):
    """What a model knows of the data's columns before it sees them."""

    components: Sequence[Component]
    input_dim: int | None
    """The number of stacked columns, if the user stated it."""
    index_column: int

    @property
    def kernels(self) -> list[Any]:
        """The kernels that declare their columns."""
        return [c.kernel for c in self.components if isinstance(c.kernel, cov.Covariance)]

    @property
    def coupled(self) -> bool:
        """Whether a kernel is made to read the index."""
        own = (c.kernel for c in self.components if c.mixing is None)
        return any(isinstance(k, cov.Coregion | Stacked | Composite) for kernel in own for k in subkernels(kernel))

    @property
    def stacked_width(self) -> int:
        """The number of stacked columns, going by the kernels alone."""
        if self.input_dim is not None:
            return self.input_dim
        widest = max((kernel.input_dim for kernel in self.kernels), default=1)
        reads = any(k.input_dim == widest and self.index_column % widest in k.active_dims for k in self.kernels)
        return widest + (not self.kernels or (reads and not self.coupled))

    def may_be_unread(self, width: int) -> bool:
        """Say whether all kernels are declared over `width` columns, of which nothing says that one is an index."""
        return self.input_dim is None and not self.coupled and {k.input_dim for k in self.kernels} == {width}


def index_column(cov_func: Any) -> int:
    """Return the column that a stacked covariance reads as the index: the last, unless its parts agree on another."""
    width = getattr(cov_func, "input_dim", 1)
    columns = {
        kernel.index_column % width if isinstance(kernel, Coregionalized) else int(kernel.active_dims[-1])
        for kernel in subkernels(cov_func)
        if isinstance(kernel, cov.Coregion | Stacked | Coregionalized) and kernel.input_dim == width
    }
    return columns.pop() if len(columns) == 1 and width - 1 not in columns else -1


@dataclass(frozen=True, eq=False)
class Data:
    """Checked tensors, with `X` as a matrix, and the points as they are now."""

    form: Form
    labels: tuple
    order: tuple
    """What other arguments are matched to: `labels` or, if those only count, the names of a dim of `y`."""
    X: Variable
    y: Variable
    yerr: Variable | None
    points: Points
    survey: Survey | None = None
    """Set if the data are not in memory. The rest then describes a sample of them."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The present shape of `y`."""
        return self.form.shape(shape_of(self.X)[0])

    @functools.cached_property
    def centre(self) -> np.ndarray:
        """The middle of the range of the inputs as first seen, ``(d,)``."""
        if self.survey is not None:
            return self.survey.extent.mean(axis=1)
        inputs = self.form.split(current_value(self.X), "X")[0]  # type: ignore[arg-type]
        return (inputs.min(axis=0) + inputs.max(axis=0)) / 2

    @property
    def arrange(self) -> Any:
        """The function from the values of `X`, `y` and any `yerr` to the points."""
        return functools.partial(arrange, self.form, "X")


def _form(declared: Declared, X: Any, outputs: int, wide: bool) -> Form:
    X = as_pandas(X)
    value = as_data(X, "X")[1]
    if value.ndim not in (1, 2):
        raise ValueError(f"`X` must have one or two axes, not shape {value.shape}.")
    width = value.shape[1] if value.ndim == 2 else 1
    spare = width == declared.stacked_width or {kernel.input_dim for kernel in declared.kernels} == {width - 1}
    indexed = not wide and (outputs > 1 or (width > 1 and spare))
    if indexed and outputs == 1 and declared.may_be_unread(width) and value[:, declared.index_column].any():
        indexed = False  # the column that the kernels leave out is an input after all
    if width - indexed < 1:
        raise ValueError(
            f"`X` has no column for the output index. Stack the {outputs} outputs with `build_XY`, "
            f"or give `y` one column an output."
        )
    stacked = width - indexed + 1
    if declared.input_dim not in (None, stacked) and (indexed or declared.input_dim != width):
        raise ValueError(f"input_dim={declared.input_dim}, but the inputs and the index make {stacked} columns.")
    if not -stacked <= declared.index_column < stacked:
        raise ValueError(f"`active_dims` names column {declared.index_column}, but there are only {stacked}.")
    large = bool(np.abs(value).max(initial=0) >= 2**31)
    return Form(outputs, stacked - 1, wide, indexed, declared.index_column, names_of(X, 1), is_narrow(X), large)


def by_label(values: Any, labels: tuple, name: str) -> Any:
    """Put the columns of wide values in the order of `labels`."""
    if isinstance(values, xr.DataArray) and values.ndim == 2:
        if not is_count(labels) and set(values.indexes.get(values.dims[0], ())) == set(labels):
            values = values.T
        values = values if values.dims[1] in values.indexes else values.to_numpy()
    values = as_pandas(values)
    return by_name(values, {1: labels}, name) if len(names_of(values, 1) or ()) == len(labels) > 1 else values


def _by_row(values: Any, X: Any, name: str) -> Any:
    """Put pandas rows in the order of those of `X`, if the two have one index in two orders and neither just counts."""
    index = X.index if isinstance(X, pd.Series | pd.DataFrame) else X
    if not (isinstance(values, pd.Series | pd.DataFrame) and isinstance(index, pd.Index)) or values.index.equals(index):
        return values
    rows, wanted = tuple(values.index), tuple(index)
    shuffled = len(rows) == len(wanted) == len({*rows}) and {*rows} == {*wanted}
    return by_name(values, {0: wanted}, name) if shuffled and not (is_count(rows) or is_count(wanted)) else values


def read_observed(declared: Declared, labels: tuple, X: Any, y: Any, yerr: Any) -> Data:
    """Check the arguments of `marginal_likelihood`. A table's columns label outputs that have no labels."""
    if y is None:
        raise TypeError("`marginal_likelihood` needs the values `y`.")
    p, X = len(labels), as_pandas(X)
    y = _by_row(by_label(y, labels, "y"), X, "y")
    table, names = isinstance(y, pd.DataFrame), names_of(y, 1) or ()
    if table and y.shape[1] == p and is_count(labels):
        labels = read_labels(y.columns)
    order = names if is_count(labels) and len(names) == p else labels
    yerr = _by_row(by_label(yerr, order, "yerr"), y if isinstance(y, pd.Series | pd.DataFrame) else X, "yerr")
    symbolic, (tensor, value) = isinstance(y, Variable), as_data(y, "y")
    if value.ndim not in (1, 2) or (value.ndim == 2 and value.shape[1] not in (1, p)):
        raise ValueError(f"`y` must have shape (N,), or (n, {p}) with one column an output, not {value.shape}.")
    wide = value.ndim == 2 and value.shape[1] == p and (p > 1 or table)
    if value.ndim == 2 and not wide:
        tensor, value = tensor[:, 0] if symbolic else pt.constant(value[:, 0]), value[:, 0]
    form = _form(declared, X, p, wide)
    inputs, matrix = form.read(X, "X")
    errors, known = (None, None) if yerr is None else as_data(yerr, "yerr")
    return Data(form, labels, order, inputs, tensor, errors, arrange(form, "X", matrix, value, known))


def read_latent(declared: Declared, labels: tuple, X: Any, axes: int | None) -> Data:
    """Check the inputs of `prior`. The form follows from the result's `axes`, or else from the kernels."""
    p, value = len(labels), as_data(as_pandas(X), "X")[1]
    width = value.shape[-1] if value.ndim > 1 else 1
    wide = axes == 2 if axes else p > 1 and (width == 1 or width < declared.stacked_width)
    form = _form(declared, X, p, wide)
    inputs, matrix = form.read(X, "X")
    if wide and not axes and width > 1 and set(np.unique(matrix[:, declared.index_column])) == set(range(p)):
        error = reads_index(declared.kernels[0], replace(form, columns=width - 1))
        raise ValueError(f"{error} If that column really is an input, pass shape={form.shape(len(matrix))}.")
    return Data(form, labels, labels, inputs, pt.zeros(form.shape(inputs.shape[0])), None, arrange(form, "X", matrix))
