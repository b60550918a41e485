"""Features that are products of sines, with the kernels' spectral densities as the variances of their weights."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, current_value, is_constant
from pymc_mogp.solvers.lowrank.basis import Basis, Fourier, Sines, combinations
from pymc_mogp.solvers.lowrank.cosines import Bases
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.regression import Prior
from pymc_mogp.solvers.lowrank.spectrum import Direction, Spectrum
from pymc_mogp.solvers.lowrank.totals import Reducer
from pymc_mogp.structure.system import Selection, System, same


def _alike(first: Sequence[Direction], second: Sequence[Direction]) -> bool:
    def match(a: Direction, b: Direction) -> bool:
        kinds = (a.column, a.periodic, a.pure) == (b.column, b.periodic, b.pure)
        return kinds and (not a.periodic or same(a.length, b.length))

    return len(first) == len(second) and all(map(match, first, second))


class Shapes:
    """The terms of `system`, gathered by the basis that they need. Terms with one basis share its weights."""

    def __init__(self, system: System) -> None:
        self.system, self.place = system, {}
        self.spectra = [Spectrum(term) for group in system.groups for term in group.terms]
        self.shapes: list[list[Direction]] = []
        for spectrum in self.spectra:
            alike = (k for k, shape in enumerate(self.shapes) if _alike(shape, spectrum.directions))
            self.place[spectrum.term] = place = next(alike, len(self.shapes))
            if place == len(self.shapes):
                self.shapes.append(spectrum.directions)
        self.columns = sorted({d.column for shape in self.shapes for d in shape if not d.periodic})
        """The input columns that need sines."""

    def sizes(self, m: Any, harmonics: int) -> list[int]:
        """Return the number of functions in each basis."""
        return [
            prod(3 if d.pure else 2 * harmonics + 1 if d.periodic else int(m[d.column]) for d in shape)
            for shape in self.shapes
        ]


class Harmonic(Features):
    """`m` sines across each row of `box`, ``(d, 2)``, and `harmonics` of each period."""

    def __init__(self, system: System, m: Sequence[int], box: np.ndarray, harmonics: int) -> None:
        self.system, self.m, self.box, self.harmonics = system, m, box, harmonics
        self.terms = terms = Shapes(system)
        self.sizes = terms.sizes(m, harmonics)
        self.size, ends = sum(self.sizes), np.cumsum([0, *self.sizes])
        places = [sorted({terms.place[term] for term in group.terms}) for group in system.groups]
        self.spans = [np.concatenate([np.arange(ends[k], ends[k + 1]) for k in own]) for own in places]
        self.periods = {d: d.length for shape in terms.shapes for d in shape if d.periodic}
        if all(map(is_constant, self.periods.values())):
            self.reducer = self._bases(current_value).reducer()

    def describe(self) -> str:
        return f"approximate, on {self.size:,} basis functions"

    def prior(self, components: Selection | None = None) -> Prior:
        bases, spectra = self._bases(lambda period: period).bases, []
        for group in self.system.groups:
            parts = [pt.constant(np.zeros(size)) for size in self.sizes]
            for term in (term for term in group.terms if components is None or term.component in components):
                axes = bases[k := self.terms.place[term]].axes
                nodes = combinations([a.numbers if isinstance(a, Fourier) else a.frequencies for a in axes])
                volume = prod(axis.period for axis in axes if isinstance(axis, Fourier))
                parts[k] += term.scale * volume * Spectrum(term).density(nodes, self.harmonics)
            spectra.append(pt.concatenate(parts))
        return Prior(pt.stack(spectra), pt.stack([group.B for group in self.system.groups]))

    def graph(self, X: Variable) -> tuple[Variable, Any]:
        return self._bases(lambda period: period)(X, pt), np.zeros((0, 0))

    def reducer_at(self, at: At, components: Selection | None = None) -> Reducer:
        return self.reducer or self._bases(at.value).reducer()

    def require(self, X: np.ndarray, name: str) -> None:
        for column in self.terms.columns if len(X) else ():
            (low, high), least, most = self.box[column], X[:, column].min(), X[:, column].max()
            if least <= low or most >= high:
                raise ValueError(
                    f"Column {column} of `{name}` reaches {least if least <= low else most:g}, outside the basis' box, "
                    f"{low:g} to {high:g}. Give `Hilbert` a wider `box`, and raise `m` in proportion."
                )

    def _bases(self, value: Callable[[Variable], Any]) -> Bases:
        def axis(d: Direction) -> Sines | Fourier:
            low, high = self.box[d.column]
            if d.periodic:
                return Fourier(d.column, abs(value(self.periods[d])), 1 if d.pure else self.harmonics, low)
            return Sines(d.column, low, high, self.m[d.column])

        return Bases([Basis([axis(direction) for direction in shape]) for shape in self.terms.shapes])
