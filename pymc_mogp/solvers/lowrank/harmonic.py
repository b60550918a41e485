"""Features that are products of sines, with the terms' spectral densities as the variances of their weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters, current_value, is_frozen
from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.cov.factors import Factor, length_scales
from pymc_mogp.cov.matern import HalfIntegerMatern
from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.cov.structure import GPStructure, Selection, same
from pymc_mogp.cov.terms import Term
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.arrays import as_float
from pymc_mogp.solvers.lowrank.basis import Bases, Basis, Fourier, Sines, combinations
from pymc_mogp.solvers.lowrank.features import Features, Reducer
from pymc_mogp.solvers.lowrank.regression import WeightPrior

MOST_COLUMNS = 3


class _Rough(HalfIntegerMatern):
    """Matérn 1/2, for the spectral density that PyMC's lacks."""

    degree = 0


def _with_density(kernel: Kernel) -> Kernel:
    """Return `kernel` or its equal, if it has a spectral density that belongs to its formula."""
    if traits(kernel).degree == 0:
        return _Rough(kernel.n_dims, kernel.ls / traits(kernel).rate)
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
        return traits(self.factor.kernel).periodic

    @property
    def pure(self) -> bool:
        """Whether the factor is its first harmonic."""
        return traits(self.factor.kernel).wave

    @property
    def length(self) -> Variable:
        """The period, or else the length scale."""
        if self.pure or not self.periodic:
            return length_scales(self.factor.kernel)[self.place]
        return pt.broadcast_to(as_float(self.factor.kernel.period).ravel(), (len(self.factor.active),))[self.place]

    def correlation(self, lags: Tensor) -> Variable:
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
            repeats = kind is cov.Periodic or (traits(kernel).periodic and len(factor.active) == 1)
            if not factor.stationary or not (repeats or _with_density(kernel)):
                return f"{kind.__name__} has no spectral density here"
        if (count := sum(not direction.periodic for direction in self.directions)) > MOST_COLUMNS:
            return f"a term varies in {count} directions, and a basis of sines suits {MOST_COLUMNS} at most"
        return None

    def density(self, nodes: Tensor, harmonics: int) -> Variable:
        """Return the density at `nodes`, ``(M, directions)``: angular frequencies, or numbers up to `harmonics`."""
        density = pt.ones(nodes.shape[:1], "float64")
        for factor in self.term.factors:
            own = sorted((d.place, k) for k, d in enumerate(self.directions) if d.factor is factor)
            if traits(factor.kernel).periodic:
                for _, k in own:
                    density *= self.directions[k].series(harmonics)[nodes[:, k].astype("int64")]
            else:
                density *= _with_density(factor.kernel).power_spectral_density(nodes[:, [k for _, k in own]])
        return density

    def lengths(self) -> list[Variable]:
        """Return each direction's `length`."""
        return [direction.length for direction in self.directions]


def _alike(first: Sequence[Direction], second: Sequence[Direction]) -> bool:
    def match(a: Direction, b: Direction) -> bool:
        kinds = (a.column, a.periodic, a.pure) == (b.column, b.periodic, b.pure)
        return kinds and (not a.periodic or same(a.length, b.length))

    return len(first) == len(second) and all(map(match, first, second, strict=True))


class Shapes:
    """The terms of `structure`, gathered by the basis that they need. Terms with one basis share its weights."""

    def __init__(self, structure: GPStructure) -> None:
        self.structure, self.place = structure, {}
        self.spectra = [Spectrum(term) for group in structure.groups for term in group.terms]
        self.shapes: list[list[Direction]] = []
        for spectrum in self.spectra:
            alike = (k for k, shape in enumerate(self.shapes) if _alike(shape, spectrum.directions))
            self.place[spectrum.term] = place = next(alike, len(self.shapes))
            if place == len(self.shapes):
                self.shapes.append(spectrum.directions)
        self.columns = sorted({d.column for shape in self.shapes for d in shape if not d.periodic})
        """The input columns that need sines."""

    def sizes(self, m: np.ndarray, harmonics: int) -> list[int]:
        """Return the number of functions in each basis."""
        return [
            prod(3 if d.pure else 2 * harmonics + 1 if d.periodic else int(m[d.column]) for d in shape)
            for shape in self.shapes
        ]


class Harmonic(Features):
    """`m` sines across each row of `box`, ``(d, 2)``, and `harmonics` of each period."""

    def __init__(self, structure: GPStructure, m: np.ndarray, box: np.ndarray, harmonics: int) -> None:
        self.structure, self.m, self.box, self.harmonics = structure, m, box, harmonics
        self.terms = terms = Shapes(structure)
        self.sizes = terms.sizes(m, harmonics)
        self.size, ends = sum(self.sizes), np.cumsum([0, *self.sizes])
        places = [sorted({terms.place[term] for term in group.terms}) for group in structure.groups]
        self.spans = [np.concatenate([np.arange(ends[k], ends[k + 1]) for k in own]) for own in places]
        self.periods = {d: d.length for shape in terms.shapes for d in shape if d.periodic}
        if all(map(is_frozen, self.periods.values())):
            self.reducer = self._bases(current_value).reducer()

    def describe(self) -> str:
        return f"approximate, on {self.size:,} basis functions"

    def prior(self, components: Selection | None = None) -> WeightPrior:
        bases, spectra = self._bases(lambda period: period).bases, []
        for group in self.structure.groups:
            parts = [pt.constant(np.zeros(size)) for size in self.sizes]
            for term in (term for term in group.terms if components is None or term.component in components):
                axes = bases[k := self.terms.place[term]].axes
                nodes = combinations([a.numbers if isinstance(a, Fourier) else a.frequencies for a in axes])
                volume = prod(axis.period for axis in axes if isinstance(axis, Fourier))
                parts[k] += term.scale * volume * Spectrum(term).density(nodes, self.harmonics)
            spectra.append(pt.concatenate(parts))
        return WeightPrior(pt.stack(spectra), pt.stack([group.B for group in self.structure.groups]))

    def graph(self, X: Variable) -> tuple[Variable, Tensor]:
        return self._bases(lambda period: period)(X, pt), np.zeros((0, 0))

    def reducer_at(self, hyper: Hyperparameters, components: Selection | None = None) -> Reducer:
        return self.reducer or self._bases(hyper.value).reducer()

    def require(self, X: np.ndarray, name: str) -> None:
        for column in self.terms.columns if len(X) else ():
            low, high = self.box[column]
            least = X[:, column].min()
            most = X[:, column].max()
            if least <= low or most >= high:
                raise ValueError(
                    f"Column {column} of `{name}` reaches {least if least <= low else most:g}, outside the basis' box, "
                    f"{low:g} to {high:g}. Give `Hilbert` a wider `box`, and raise `m` in proportion."
                )

    def _bases(self, value: Callable[[Variable], Tensor]) -> Bases:
        def axis(d: Direction) -> Sines | Fourier:
            low, high = self.box[d.column]
            if d.periodic:
                return Fourier(d.column, abs(value(self.periods[d])), 1 if d.pure else self.harmonics, low)
            return Sines(d.column, low, high, self.m[d.column])

        return Bases([Basis([axis(direction) for direction in shape]) for shape in self.terms.shapes])
