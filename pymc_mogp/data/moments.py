"""What stands for data that are not in memory: moments and sums, which merge exactly from those of their parts."""

from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
import xarray as xr

from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.points import observed_cells

_SAMPLES = ("X", "y", "yerr")


@dataclass(frozen=True, eq=False)
class Moments:
    """What sizing a basis and scaling the priors need of the data."""

    rows: np.ndarray
    """The number of rows of `X`, ``()``."""
    extent: np.ndarray
    """The lowest and highest input of each column, ``(d, 2)``, rows without a value included."""
    count: np.ndarray
    """Each output's number of values, ``(p,)``."""
    means: np.ndarray
    """Each output's mean of the inputs, the value and the known variance, ``(p, d + 2)``."""
    scatter: np.ndarray
    """The sums of products of their deviations, ``(p, d + 2, d + 2)``."""

    @classmethod
    def measure(cls, form: InputFormat, X: np.ndarray, *observed: np.ndarray) -> Moments:
        """Check and measure `X`, `y` and any `yerr`."""
        p = form.outputs
        output, inputs, values, errors = observed_values(form, X, *observed)
        table = np.vstack([inputs.T, values, errors])
        means, scatter = np.zeros((p, len(table))), np.zeros((p, len(table), len(table)))
        count = np.bincount(output, minlength=p)
        for o in np.flatnonzero(count):
            own = table.compress(output == o, axis=1)
            deviations = own - own[:, :1]  # exact for a constant
            means[o] = own[:, 0] + (shift := deviations.mean(axis=1))
            deviations -= shift[:, None]
            scatter[o] = deviations @ deviations.T
        extent = [(column.min(initial=np.inf), column.max(initial=-np.inf)) for column in X.T]
        if form.indexed:
            del extent[form.index_column]
        return cls(np.array(float(len(X))), np.array(extent), count.astype(float), means, scatter)

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows."""
        count, step = self.count + other.count, other.means - self.means
        share = other.count / np.maximum(count, 1)
        between = (self.count * share)[:, None, None] * step[:, :, None] * step[:, None, :]
        low = np.minimum(self.extent[:, 0], other.extent[:, 0])
        high = np.maximum(self.extent[:, 1], other.extent[:, 1])
        means, scatter = self.means + share[:, None] * step, self.scatter + other.scatter + between
        return Moments(self.rows + other.rows, np.column_stack([low, high]), count, means, scatter)

    @property
    def complete(self) -> bool:
        """Whether every row holds a value of every output."""
        return bool((self.count == self.rows).all())

    def residuals(self, intercept: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each output's values, less `intercept` plus `slopes`, ``(p, d)``."""
        weights = np.column_stack([-slopes, np.ones(len(slopes))])
        mean = (weights * self.means[:, :-1]).sum(axis=1) - intercept
        squares = np.einsum("oi,oij,oj->o", weights, self.scatter[:, :-1, :-1], weights)
        return mean * (self.count > 0), np.abs(squares) / np.maximum(self.count, 1)


def observed_values(
    form: InputFormat, X: np.ndarray, y: np.ndarray, yerr: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Check data that may be empty. Return each observed cell's output, inputs, value and known variance, unsorted."""
    inputs, output = form.split(X, "X") if len(X) else (np.zeros((0, form.columns)), np.zeros(0, np.int32))
    cell = np.flatnonzero(observed_cells(form, len(X), y, yerr))
    errors = np.zeros(len(cell)) if yerr is None else yerr.ravel()[cell] ** 2
    return output[cell], inputs[cell // form.outputs if form.wide else cell], y.ravel()[cell], errors


class Reduction(Protocol):
    """A function from rows of `X`, `y` and any `yerr` to sums, which add up over any parts of the data."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the sums."""

    @property
    def fingerprint(self) -> np.ndarray:
        """Numbers that tell this reduction from any other."""

    def __call__(self, X: np.ndarray, *observed: np.ndarray) -> np.ndarray: ...


class Source(Protocol):
    """Data that are not in memory."""

    @property
    def moments(self) -> Moments:
        """Their extent and moments."""

    def reduce(self, reduction: Reduction) -> Summary:
        """Return their sums."""


@dataclass(frozen=True, eq=False)
class Summary:
    """The sums that stand for a data set under one basis. `marginal_likelihood` takes it in place of the data."""

    moments: Moments
    sample: list[np.ndarray]
    """A few thousand rows of `X`, `y` and any `yerr`."""
    packed: np.ndarray
    """The sums, one row an output."""
    fingerprint: np.ndarray
    """Numbers that tell the basis and the fixed noise that the sums were made with."""

    def to_dataset(self) -> xr.Dataset:
        """Return the summary as arrays of floats, which netCDF can hold."""
        arrays = vars(self.moments) | dict(zip(_SAMPLES, self.sample, strict=False))
        arrays |= {"packed": self.packed, "fingerprint": self.fingerprint}
        return xr.Dataset({name: ([f"{name}_{k}" for k in range(a.ndim)], a) for name, a in arrays.items()})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Summary:
        """Read what `to_dataset` made."""
        arrays = {name: values.to_numpy() for name, values in dataset.data_vars.items()}
        sample = [arrays[name] for name in _SAMPLES if name in arrays]
        return cls(
            Moments(*(arrays[field.name] for field in fields(Moments))), sample, arrays["packed"], arrays["fingerprint"]
        )

    def reduce(self, reduction: Reduction) -> Summary:
        """Return this summary, if `reduction` is the one that made it."""
        ours, theirs = self.fingerprint, reduction.fingerprint
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-9, atol=1e-12 * np.abs(ours).max()):
            raise ValueError(
                "This summary was made with another basis or another fixed noise. Use the same kernels, and "
                "solver=Hilbert(**settings) with the settings of the first model's `approximation`."
            )
        return self
