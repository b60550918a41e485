"""The format in which a user gives inputs and gets results: stacked or wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import is_data
from pymc_mogp.data.arrays import as_data, asserted, is_narrow, refuse
from pymc_mogp.data.labels import as_pandas, by_name, names_of


def output_of(rows: Variable) -> Variable:
    """Return the index column of `rows` as integers."""
    return rows[:, -1].astype("int32")


def _is_large(values: np.ndarray) -> bool:
    return bool(np.abs(values).max(initial=0) >= 2**31)


@dataclass(frozen=True)
class InputFormat:
    """How to read `X`. A *cell* is one output at one row of `X`; cells are counted as in ``y.ravel()``."""

    outputs: int
    """``p``."""
    columns: int
    """``d``, without the index."""
    wide: bool = False
    """Every row stands for all outputs."""
    indexed: bool = False
    """`X` has an index column. It has none in wide form, and needs none for one output."""
    index_column: int = -1
    """Where the index stands among ``d + 1`` stacked columns."""
    names: tuple | None = None
    """The column names of the training inputs, if they had any."""
    narrow: bool = False
    """The training inputs are 32-bit integers in ``pm.Data``."""
    large: bool = False
    """Some of them would not fit those."""

    @property
    def order(self) -> list[int]:
        """For each of the user's stacked columns, its place in a *row*: the inputs, then the index."""
        places = list(range(self.columns))
        places.insert(self.index_column % (self.columns + 1), self.columns)
        return places

    @property
    def input_names(self) -> tuple | None:
        """`names` without that of the index."""
        return self.names and tuple(self.names[self.order.index(k) if self.indexed else k] for k in range(self.columns))

    def shape(self, length: int | Variable) -> tuple:
        """Return the shape of the results for `length` rows of `X`."""
        return (length, self.outputs) if self.wide else (length,)

    def read(self, X: Any, name: str) -> tuple[Variable, np.ndarray]:
        """Return `X` as floats, with its columns in order: the tensor and its present value. `split` checks them."""
        X = as_pandas(X) if self.names is None else by_name(X, {1: self.names}, name, "the training inputs")
        tensor, value = as_data(X, name)
        wrapped = is_narrow(X) and (self.large or _is_large(np.ptp(value, axis=0)))
        if wrapped or (self.narrow and _is_large(value)):
            raise ValueError(
                "`pm.Data` has wrapped the inputs around: it stores integers in 32 bits, which do not hold such "
                "numbers as milliseconds since 1970. Convert them to floats first."
            )
        if value.ndim == 1:
            value = value[:, None]
            tensor = tensor[:, None] if isinstance(X, Variable) else pt.constant(value)
        return tensor, value

    def read_symbolic(self, X: Variable, name: str) -> Variable:
        """Return inputs that have no value yet as a matrix of floats."""
        matrix, width = (X[:, None] if X.ndim == 1 else X).astype("float64"), self.columns + self.indexed
        if matrix.ndim != 2 or matrix.type.shape[1] not in (None, width):
            raise ValueError(
                f"`{name}` must have {width} column(s), as the training inputs do, not shape {X.type.shape}."
            )
        return pt.specify_shape(matrix, (None, width))

    def split(self, X: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Check `X`. Return its inputs, ``(n, d)``, and the output of each cell."""
        if X.ndim != 2 or X.shape[1] != self.columns + self.indexed:
            more = " and the output index (see `build_XY`)" if self.indexed else ", with no output index"
            raise ValueError(f"`{name}` must have {self.columns} input column(s){more}; its shape is {X.shape}.")
        if not len(X):
            raise ValueError(f"`{name}` has no rows.")
        if self.indexed:
            column = self.index_column % X.shape[1]
            index, X = X[:, column], np.delete(X, column, axis=1)
            rule = f"The output index in `{name}` (column {column}) must be a whole number from 0 to {self.outputs - 1}"
            refuse(index != np.clip(np.floor(index), 0, self.outputs - 1), index, rule)
        else:
            index = np.tile(np.arange(self.outputs), len(X))
        refuse(~np.isfinite(X), X, f"`{name}` must be finite")
        return X, index.astype(np.int32)

    def rows(self, X: np.ndarray, name: str) -> np.ndarray:
        """Return the row of each cell, ``(cells, d + 1)``."""
        inputs, output = self.split(X, name)
        return np.column_stack([np.repeat(inputs, len(output) // len(inputs), axis=0), output])

    def symbolic_rows(self, X: Variable, name: str) -> Variable:
        """Return `rows` for a tensor. ``pm.Data`` is checked again whenever it changes."""
        if is_data(X):
            [rows] = derive(lambda value: [self.rows(value, name)], [X])
        elif self.indexed:
            rows = X[:, np.argsort(self.order)]
            valid = pt.eq(rows[:, -1, None], np.arange(self.outputs)).any(axis=1).all()
            rows = asserted(
                rows, valid, f"The output index in `{name}` must be a whole number from 0 to {self.outputs - 1}."
            )
        else:
            output = pt.tile(np.arange(self.outputs, dtype=float), X.shape[0])
            rows = pt.concatenate([pt.repeat(X, self.outputs, axis=0), output[:, None]], axis=1)
        return pt.specify_shape(rows, (None, self.columns + 1))


@dataclass(frozen=True)
class DeclaredColumns:
    """What a model knows of the columns of `X` before it sees them. Widths count the index."""

    stated: int | None = None
    """The number of stacked columns, if the user stated it."""
    index_column: int = -1
    widths: frozenset[int] = frozenset()
    """The `input_dim` of each kernel."""
    stacked_width: int = 2
    """The number of stacked columns, going by the kernels alone."""
    coupled: bool = False
    """Whether a kernel is made to read the index."""
    form: InputFormat | None = None
    """The format of earlier data, which further data must share."""

    def may_be_unread(self, width: int) -> bool:
        """Say whether all kernels are declared over `width` columns, of which nothing says that one is an index."""
        return self.stated is None and not self.coupled and self.widths == {width}

    def format_of(self, X: Any, outputs: int, wide: bool) -> InputFormat:
        """Return the format of the user's `X`."""
        if self.form:
            return self.form
        X = as_pandas(X)
        value = as_data(X, "X")[1]
        if value.ndim not in (1, 2):
            raise ValueError(f"`X` must have one or two axes, not shape {value.shape}.")
        width = value.shape[1] if value.ndim == 2 else 1
        spare = width == self.stacked_width or self.widths == {width - 1}
        indexed = not wide and (outputs > 1 or (width > 1 and spare))
        if indexed and outputs == 1 and self.may_be_unread(width) and value[:, self.index_column].any():
            indexed = False  # the column that the kernels leave out is an input after all
        if width - indexed < 1:
            raise ValueError(
                f"`X` has no column for the output index. Stack the {outputs} outputs with `build_XY`, "
                f"or give `y` one column an output."
            )
        stacked = width - indexed + 1
        if self.stated not in (None, stacked) and (indexed or self.stated != width):
            raise ValueError(f"input_dim={self.stated}, but the inputs and the index make {stacked} columns.")
        if not -stacked <= self.index_column < stacked:
            raise ValueError(f"`active_dims` names column {self.index_column}, but there are only {stacked}.")
        names, large = names_of(X, 1), _is_large(value)
        return InputFormat(outputs, stacked - 1, wide, indexed, self.index_column, names, is_narrow(X), large)
