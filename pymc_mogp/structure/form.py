"""The form in which a user gives inputs and gets results: stacked or wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.structure.arrays import as_data, refuse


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
    """The column names of the training inputs, if they came as a DataFrame."""

    @property
    def order(self) -> list[int]:
        """For each of the user's stacked columns, its place in a *row*: the inputs, then the index."""
        places = list(range(self.columns))
        places.insert(self.index_column % (self.columns + 1), self.columns)
        return places

    def shape(self, length: Any) -> tuple:
        """Return the shape of the results for `length` rows of `X`."""
        return (length, self.outputs) if self.wide else (length,)

    def read(self, X: Any, name: str) -> tuple[Variable, np.ndarray]:
        """Return `X`, checked, as a float matrix: the tensor and its present value."""
        if isinstance(X, pd.DataFrame) and self.names is not None and tuple(X.columns) != self.names:
            if missing := [column for column in self.names if column not in X.columns]:
                raise ValueError(f"`{name}` lacks the columns {missing} of the training inputs.")
            X = X[list(self.names)]
        tensor, value = as_data(X, name)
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
