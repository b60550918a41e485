"""`Observations`: the one owner of a model's data and of their layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import (
    Bind,
    Hyperparameters,
    current_value,
    is_constant,
    is_frozen,
    known_value,
    shape_of,
)
from pymc_mogp.backends.interpret import fill_masks
from pymc_mogp.data.arrays import as_data
from pymc_mogp.data.format import DeclaredColumns, InputFormat
from pymc_mogp.data.labels import as_pandas, by_name, is_count, names_of, read_labels
from pymc_mogp.data.moments import Moments, Source
from pymc_mogp.data.points import Points, arrange


@dataclass(frozen=True, eq=False)
class Observations:
    """Checked tensors, with `X` as a matrix, and their observed cells as sorted `points`.

    The tensors may be ``pm.Data``. Then `points` are those of one moment, and `derive` and `at` follow the changes.
    """

    form: InputFormat
    labels: tuple
    X: Variable
    y: Variable
    yerr: Variable | None
    points: Points
    arrange: Memo[Points]
    """Checks and sorts the values of `tensors`, unless it has just done so."""
    dim_labels: tuple = ()
    """The names along a dim of `y`, if `labels` only count."""
    latent: bool = False
    """`y` is the function itself, and so has no gaps."""
    source: Source | None = None
    """Set if the data are not in memory. The rest then describes a sample of them."""

    @classmethod
    def of(cls, form: InputFormat, labels: tuple, X: Variable, y: Variable, yerr: Variable | None = None) -> Self:
        """Check and sort the data."""
        memo = Memo(partial(arrange, form, "X"))
        points = memo(*(known_value(tensor) for tensor in (X, y, yerr) if tensor is not None))
        return cls(form, labels, X, y, yerr, points, memo)

    @property
    def order(self) -> tuple:
        """The labels to which other arguments are matched."""
        return self.dim_labels or self.labels

    @cached_property
    def tensors(self) -> list[Variable]:
        """`X`, `y` and any `yerr`: all that the layout depends on. A latent `y` counts as zero."""
        y = pt.zeros(self.form.shape(self.X.shape[0])) if self.latent else self.y
        return [self.X, y, *self.errors]

    @property
    def errors(self) -> list[Variable]:
        """`yerr` in a list, or an empty one."""
        return [] if self.yerr is None else [self.yerr]

    @cached_property
    def fixed(self) -> bool:
        """Whether `points` can never change."""
        return all(map(is_frozen, self.tensors))

    @property
    def values(self) -> list[np.ndarray]:
        """The present values of `tensors`. A random `y` counts as zero."""
        X, y = self.tensors[:2]
        inputs, outputs = current_value(X), current_value(y)
        if inputs is None:
            raise ValueError("The inputs must be an array or `pm.Data`; they may not depend on random variables.")
        outputs = np.zeros(self.form.shape(len(inputs))) if outputs is None else outputs
        return [inputs, outputs, *map(known_value, self.errors)]

    @property
    def shape(self) -> tuple[int, ...]:
        """The present shape of `y`."""
        return self.form.shape(shape_of(self.X)[0])

    @property
    def count(self) -> int:
        """``N``."""
        return int(self.source.moments.count.sum()) if self.source else len(self.points)

    @cached_property
    def moments(self) -> Moments:
        """The extent and moments of all the data."""
        return self.source.moments if self.source else Moments.measure(self.form, *self.values)

    @property
    def centre(self) -> np.ndarray:
        """The middle of the range of the observed inputs, ``(d,)``."""
        if self.source:
            return self.moments.extent.mean(axis=1)
        return (self.points.inputs.min(axis=0) + self.points.inputs.max(axis=0)) / 2

    def derive(self, function: Callable[[Points], Sequence[np.ndarray]]) -> list[Variable]:
        """Return the arrays ``function(points)`` as tensors that follow the data."""
        memo = self.arrange
        return derive(lambda *arrays: function(memo(*arrays)), self.tensors, function(self.points))

    def at(self, hyper: Hyperparameters | None = None) -> Self:
        """Return the observations with the `points` that they have at `hyper`, or else now."""
        if self.fixed:
            return self
        values = self.values if hyper is None else map(hyper.value, self.tensors)
        return replace(self, points=self.arrange(*values))

    def bound(self, y: Variable, bind: Bind) -> Self:
        """Return the observations as a log density sees them: with the value `y`, and PyMC's inputs."""

        def final(tensor: Variable) -> Variable:  # nothing replaces a constant from here on, even if it has a name
            return pt.constant(known_value(tensor)) if is_constant(tensor) else tensor

        yerr = None if self.yerr is None else final(bind(self.yerr))
        bound = replace(self, X=final(bind(self.X)), y=final(y), yerr=yerr)
        fill_masks(bound.tensors)
        return replace(bound, points=self.arrange(*bound.values))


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


def read_observed(columns: DeclaredColumns, labels: tuple, X: Any, y: Any, yerr: Any = None) -> Observations:
    """Check the arguments of `marginal_likelihood`. A table's columns label outputs that have no labels."""
    if y is None:
        raise TypeError("`marginal_likelihood` needs the values `y`.")
    p = len(labels)
    X = as_pandas(X)
    y = _by_row(by_label(y, labels, "y"), X, "y")
    is_table = isinstance(y, pd.DataFrame)
    if is_table and y.shape[1] == p and is_count(labels):
        labels = read_labels(y.columns)
    names = names_of(y, 1) or ()
    dim_labels = names if is_count(labels) and len(names) == p else ()
    yerr = by_label(yerr, dim_labels or labels, "yerr")
    yerr = _by_row(yerr, y if isinstance(y, pd.Series | pd.DataFrame) else X, "yerr")
    tensor, value = as_data(y, "y")
    if value.ndim not in (1, 2) or (value.ndim == 2 and value.shape[1] not in (1, p)):
        raise ValueError(f"`y` must have shape (N,), or (n, {p}) with one column an output, not {value.shape}.")
    form = columns.format_of(X, p, wide=value.shape[1:] == (p,) and (p > 1 or is_table))
    if value.shape[1:] == (1,) and not form.wide:
        tensor = tensor[:, 0] if isinstance(y, Variable) else pt.constant(value[:, 0])
    errors = None if yerr is None else as_data(yerr, "yerr")[0]
    return replace(Observations.of(form, labels, form.read(X, "X")[0], tensor, errors), dim_labels=dim_labels)
