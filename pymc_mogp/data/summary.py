"""What a model keeps of data that are not in memory."""

from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
import xarray as xr

from pymc_mogp.data.moments import Moments

_SAMPLES = ("X", "y", "yerr")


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

    def reduce(self, reduction: Reduction) -> "Summary":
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
    def from_dataset(cls, dataset: xr.Dataset) -> "Summary":
        """Read what `to_dataset` made."""
        arrays = {name: values.to_numpy() for name, values in dataset.data_vars.items()}
        sample = [arrays[name] for name in _SAMPLES if name in arrays]
        return cls(
            Moments(*(arrays[field.name] for field in fields(Moments))), sample, arrays["packed"], arrays["fingerprint"]
        )

    def reduce(self, reduction: Reduction) -> "Summary":
        """Return this summary, if `reduction` is the one that made it."""
        ours, theirs = self.fingerprint, reduction.fingerprint
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-9, atol=1e-12 * np.abs(ours).max()):
            raise ValueError(
                "This summary was made with another basis or another fixed noise. Use the same kernels, and "
                "solver=Hilbert(**settings) with the settings of the first model's `approximation`."
            )
        return self
