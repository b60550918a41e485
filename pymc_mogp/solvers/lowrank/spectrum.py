"""A term's spectral density, along the directions in which it varies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.cov.matern import HalfIntegerMatern
from pymc_mogp.cov.stacked import as_float
from pymc_mogp.structure.factors import Factor, length_scales
from pymc_mogp.structure.terms import Term

_PERIODIC = (cov.Periodic, cov.WrappedPeriodic, cov.Cosine)
MOST_COLUMNS = 3


class _Rough(HalfIntegerMatern):
    """Matérn 1/2, for the spectral density that PyMC's lacks."""

    degree = 0


def _with_density(kernel: Any) -> Any:
    """Return `kernel` or its equal, if it has a spectral density that belongs to its formula."""
    if type(kernel) in (cov.Matern12, cov.Exponential):
        return _Rough(kernel.n_dims, kernel.ls * (2.0 if type(kernel) is cov.Exponential else 1.0))
    for kind in type(kernel).__mro__ if isinstance(kernel, cov.Stationary) else ():
        if "power_spectral_density" in vars(kind) and kind is not cov.Stationary:
            return kernel
        if "full_from_distance" in vars(kind):
            break
    return None


class Direction(NamedTuple):
    """The `place`-th column that `factor` reads."""

    factor: Factor
    place: int

    @property
    def column(self) -> int:
        """The input column."""
        return self.factor.active[self.place]

    @property
    def periodic(self) -> bool:
        """Whether the factor repeats."""
        return type(self.factor.kernel) in _PERIODIC

    @property
    def pure(self) -> bool:
        """Whether the factor is its first harmonic."""
        return type(self.factor.kernel) is cov.Cosine

    @property
    def length(self) -> Variable:
        """The period, or else the length scale."""
        if self.pure or not self.periodic:
            return length_scales(self.factor.kernel)[self.place]
        return pt.broadcast_to(as_float(self.factor.kernel.period).ravel(), (len(self.factor.active),))[self.place]

    def correlation(self, lags: Any) -> Variable:
        """Return the factor along this direction, at `lags` in units of `length`."""
        lags, columns = as_float(lags) * self.length, range(self.factor.index)
        return self.factor.of_lags([lags if column == self.column else pt.zeros_like(lags) for column in columns])

    def series(self, harmonics: int) -> Variable:
        """Return the two-sided Fourier coefficients of a periodic factor, from the constant on.

        For `Periodic` they are scaled Bessel functions. Quadrature gives them on every back end.
        """
        if self.pure:
            return pt.constant(np.eye(harmonics + 1)[1] / 2)
        lags = (np.arange(nodes := 2 * harmonics + 32) + 0.5) / (2 * nodes)
        transform = np.cos(2 * np.pi * np.arange(harmonics + 1)[:, None] * lags) / nodes
        return pt.maximum((transform * self.correlation(lags)).sum(axis=1), 0.0)


@dataclass(frozen=True)
class Spectrum:
    """The spectral density of the product of the factors of `term`."""

    term: Term

    @cached_property
    def directions(self) -> list[Direction]:
        """The columns of each factor. A product on one column needs the product of the factors' bases."""
        found = (Direction(factor, place) for factor in self.term.factors for place in range(len(factor.active)))
        return sorted(found, key=lambda direction: (direction.periodic, direction.column))

    def obstacle(self) -> str | None:
        """Return why the term has no basis of sines, or None."""
        if self.term.delays is not None:
            return "delays have no fixed basis"
        for factor in self.term.factors:
            kernel, kind = factor.kernel, type(factor.kernel)
            repeats = kind is cov.Periodic or (kind in _PERIODIC and len(factor.active) == 1)
            if not factor.stationary or not (repeats or _with_density(kernel)):
                return f"{kind.__name__} has no spectral density here"
        if (count := sum(not direction.periodic for direction in self.directions)) > MOST_COLUMNS:
            return f"a term varies in {count} directions, and a basis of sines suits {MOST_COLUMNS} at most"
        return None

    def density(self, nodes: Any, harmonics: int) -> Variable:
        """Return the density at `nodes`, ``(M, directions)``: angular frequencies, or numbers up to `harmonics`."""
        density = pt.ones(nodes.shape[:1], "float64")
        for factor in self.term.factors:
            own = sorted((d.place, k) for k, d in enumerate(self.directions) if d.factor is factor)
            if type(factor.kernel) in _PERIODIC:
                for _, k in own:
                    density *= self.directions[k].series(harmonics)[nodes[:, k].astype("int64")]
            else:
                density *= _with_density(factor.kernel).power_spectral_density(nodes[:, [k for _, k in own]])
        return density

    def lengths(self) -> list[Variable]:
        """Return each direction's `length`."""
        return [direction.length for direction in self.directions]
