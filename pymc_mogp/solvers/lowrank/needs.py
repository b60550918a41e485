"""How fine and how wide a basis must be, at one value of the hyperparameters.

A frequency that the basis lacks costs the predictive mean the part of its variance that the data could have
recovered: ``S · ρS / (1 + ρS)``, where ``ρ`` is the data's precision per unit of volume. A box that is too tight
subtracts from the kernel its mirror image, ``k(2 · distance to the edge)``.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At
from pymc_mogp.solvers.lowrank.approximation import ASSUMED_NOISE, Problem
from pymc_mogp.solvers.lowrank.basis import combinations
from pymc_mogp.solvers.lowrank.spectrum import Direction, Spectrum
from pymc_mogp.structure.system import System

_HARMONICS = 256
_LAGS = np.geomspace(1e-3, 1e3, 200)  # in length scales
_TINY = 1e-300


class _Curve(NamedTuple):
    """A function that falls, given at the points `x`."""

    x: np.ndarray
    y: np.ndarray

    def at(self, x: float) -> float:
        return np.exp(np.interp(x, self.x, np.log(self.y + _TINY)))

    def reaches(self, y: float) -> float:
        return np.interp(-np.log(y), -np.log(self.y + _TINY), self.x)


def amplitudes(system: System) -> list[Variable]:
    """Return each term's variance in each output, ``(terms, p)``, and the noise variances, ``(p,)``."""
    return [pt.stack([t.scale * pt.diag(group.B) for group in system.groups for t in group.terms]), system.variances]


def _cells(direction: Direction, length: float, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide the frequencies along `direction`. Return each cell's lower edge, its node and its measure."""
    if direction.pure:
        return np.array([0.5]), np.ones(1), np.array([2.0])
    if direction.periodic:
        numbers = np.unique(np.rint([0, *np.geomspace(1, _HARMONICS, count // 2)]))
        return numbers - 0.5, numbers, np.diff(numbers, append=_HARMONICS + 1) * np.where(numbers, 2, 1)
    edges = np.array([0, *np.geomspace(0.25, 2000, count)]) / length
    return edges[:-1], (edges[:-1] + edges[1:]) / 2, np.diff(edges) / np.pi


class Needs:
    """The errors of a basis at `at`. Unless the amplitudes are `known`, any term may be all of the signal."""

    def __init__(self, problem: Problem, spectra: Sequence[Spectrum], at: At, known: bool) -> None:
        survey = problem.survey
        if known:
            signal, variances = at(amplitudes, problem.system)
            total = signal.sum(axis=0)
            noise = problem.noise(variances, total)
        else:
            signal, total = np.ones((len(spectra), 1)), 1.0
            noise = np.full(len(survey.count), ASSUMED_NOISE)
        self.columns = len(survey.extent)
        self.tails: list[tuple[Direction, _Curve]] = []
        self.images: list[tuple[int, _Curve]] = []
        shares, strengths = (signal / (total + noise)).max(axis=1), (signal * survey.count / noise).sum(axis=1)
        for spectrum, share, strength in zip(spectra, shares, strengths, strict=True):
            if spectrum.directions:
                self._add(spectrum, at, share, strength, np.ptp(survey.extent, axis=1))

    def error(self, cutoffs: np.ndarray, harmonics: int) -> float:
        """Return the error of the predictive means over the output's sd, given each column's highest frequency."""
        return np.sqrt(sum(tail.at(harmonics + 0.5 if d.periodic else cutoffs[d.column]) for d, tail in self.tails))

    def image(self, distances: np.ndarray) -> float:
        """Return the share of the variance that is missing at `distances`, ``(d,)``, from the box's edges."""
        return max((curve.at(2 * distances[column]) for column, curve in self.images), default=0.0)

    def cutoffs(self, error: float) -> np.ndarray:
        """Return the highest frequency of each column and then the highest harmonic that keep `error`, ``(d + 1,)``."""
        needed = np.zeros(self.columns + 1)
        for direction, tail in self.tails:
            k = -1 if direction.periodic else direction.column
            needed[k] = max(needed[k], tail.reaches(error**2 / len(self.tails)))
        return needed

    def margins(self, image: float) -> np.ndarray:
        """Return the distance from the edges, ``(d,)``, at which the share `image` is missing."""
        needed = np.zeros(self.columns)
        for column, curve in self.images:
            needed[column] = max(needed[column], curve.reaches(image) / 2)
        return needed

    def _add(self, spectrum: Spectrum, at: At, share: float, strength: float, ranges: np.ndarray) -> None:
        pairs = list(zip(spectrum.directions, np.abs(at(spectrum.lengths)) + 1e-100, strict=True))
        count = min(64, int(1e5 ** (1 / max(sum(not d.pure for d, _ in pairs), 1))))
        edges, nodes, measures = zip(*(_cells(d, length, count) for d, length in pairs), strict=True)
        volume = np.prod([ranges[d.column] + length for d, length in pairs if not d.periodic])
        density = at(spectrum.density, combinations(nodes), _HARMONICS).reshape([len(part) for part in nodes])
        seen = density * (strength / volume)
        lost = share * density * seen / (1 + seen) * reduce(np.multiply.outer, measures)
        for k, (direction, length) in enumerate(pairs):
            along = np.moveaxis(lost, k, 0).reshape(len(nodes[k]), -1).sum(axis=1)
            if not direction.pure:
                self.tails.append((direction, _Curve(edges[k], np.cumsum(along[::-1])[::-1])))
            if not direction.periodic:
                mirrored = share * np.abs(at(direction.correlation, _LAGS))
                self.images.append(
                    (direction.column, _Curve(_LAGS * length, np.maximum.accumulate(mirrored[::-1])[::-1]))
                )
