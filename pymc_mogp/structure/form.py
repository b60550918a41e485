"""The form in which a user gives inputs and gets results: stacked or wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.structure.arrays import as_data, is_narrow, refuse
from pymc_mogp.structure.names import as_pandas, by_name


@dataclass(frozen=True)
class Form:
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

    def shape(self, length: Any) -> tuple:
        """Return the shape of the results for `length` rows of `X`."""
        return (length, self.outputs) if self.wide else (length,)

    def read(self, X: Any, name: str) -> tuple[Variable, np.ndarray]:
        """Return `X`, checked, as a float matrix: the tensor and its present value."""
        X = as_pandas(X) if self.names is None else by_name(X, {1: self.names}, name, "the training inputs")
        tensor, value = as_data(X, name)
        narrow, large = is_narrow(X), np.abs(value).max(initial=0) >= 2**31
        if (narrow and (self.large or np.ptp(value, axis=0).max() >= 2**31)) or (large and self.narrow):
            raise ValueError(
                "`pm.Data` has wrapped the inputs around: it stores integers in 32 bits, which do not hold such "
                "numbers as milliseconds since 1970. Convert them to floats first."
            )
        if value.ndim == 1:
            value = value[:, None]
            tensor = tensor[:, None] if isinstance(X, Variable) else pt.constant(value)
        self.split(value, name)
        return tensor, value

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
        """Return `rows` for a tensor. It is checked again whenever ``pm.Data`` changes."""
        [rows] = derive(lambda value: [self.rows(value, name)], [X])
        return pt.specify_shape(rows, (None, self.columns + 1))
