"""The extent and moments of data, which merge exactly from those of their parts."""

from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.structure.form import Form
from pymc_mogp.structure.points import observed_cells


class Cells(NamedTuple):
    """The observed cells of some rows of data, in their own order."""

    inputs: np.ndarray
    """``(N, d)``."""
    output: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    """The known variances, or zeros."""

    @classmethod
    def read(cls, form: Form, X: np.ndarray, y: np.ndarray, yerr: np.ndarray | None = None) -> tuple["Cells", Any]:
        """Check the data, which may be empty. Return the cells, and the inputs of all rows, observed or not."""
        inputs, output = form.split(X, "X") if len(X) else (np.zeros((0, form.columns)), np.zeros(0, np.int32))
        cell = np.flatnonzero(observed_cells(form, len(X), y, yerr))
        errors = np.zeros(len(cell)) if yerr is None else yerr.ravel()[cell] ** 2
        return cls(inputs[cell // form.outputs if form.wide else cell], output[cell], y.ravel()[cell], errors), inputs


class Survey(NamedTuple):
    """What sizing a basis and scaling the priors need of the data."""

    rows: np.ndarray
    """The number of rows of `X`, ``()``."""
    extent: np.ndarray
    """The lowest and highest input of each column, ``(d, 2)``, rows without a value included."""
    count: Any
    """Each output's number of values, ``(p,)``."""
    means: np.ndarray
    """Each output's mean of the inputs, the value and the known variance, ``(p, d + 2)``."""
    scatter: np.ndarray
    """The sums of products of their deviations, ``(p, d + 2, d + 2)``."""

    @classmethod
    def measure(cls, form: Form, X: np.ndarray, *observed: np.ndarray) -> "Survey":
        """Check and measure `X`, `y` and any `yerr`."""
        (cells, inputs), p = Cells.read(form, X, *observed), form.outputs
        table = np.vstack([cells.inputs.T, cells.values, cells.errors])
        means, scatter = np.zeros((p, len(table))), np.zeros((p, len(table), len(table)))
        count = np.bincount(cells.output, minlength=p)
        for o in np.flatnonzero(count):
            own = table.compress(cells.output == o, axis=1)
            deviations = own - own[:, :1]  # exact for a constant
            means[o] = own[:, 0] + (shift := deviations.mean(axis=1))
            deviations -= shift[:, None]
            scatter[o] = deviations @ deviations.T
        extent = [(column.min(initial=np.inf), column.max(initial=-np.inf)) for column in inputs.T]
        return cls(np.array(float(len(X))), np.array(extent), count.astype(float), means, scatter)

    def merge(self, other: "Survey") -> "Survey":
        """Return the survey of both sets of rows."""
        count, step = self.count + other.count, other.means - self.means
        share = other.count / np.maximum(count, 1)
        between = (self.count * share)[:, None, None] * step[:, :, None] * step[:, None, :]
        low, high = np.minimum(self.extent[:, 0], other.extent[:, 0]), np.maximum(self.extent[:, 1], other.extent[:, 1])
        means, scatter = self.means + share[:, None] * step, self.scatter + other.scatter + between
        return Survey(self.rows + other.rows, np.column_stack([low, high]), count, means, scatter)

    @property
    def complete(self) -> bool:
        """Whether every row holds a value of every output."""
        return bool((self.count == self.rows).all())
