"""`Hilbert`: the request for a basis of sines, its automatic size and its check.

A frequency that the basis lacks costs the predictive mean the part of its variance that the data could have
recovered: ``S · ρS / (1 + ρS)``, where ``ρ`` is the data's precision per unit of volume. A box that is too tight
subtracts from the kernel its mirror image, ``k(2 · distance to the edge)``.
"""

from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters, is_random, roots
from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.arrays import as_numbers
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.lowrank.approximation import ASSUMED_NOISE, TOLERANCE, Approximation, mean_noise, prior_draws
from pymc_mogp.solvers.lowrank.basis import combinations
from pymc_mogp.solvers.lowrank.harmonic import Direction, Harmonic, Shapes, Spectrum
from pymc_mogp.solvers.lowrank.solver import LowRank, weight_space_cost
from pymc_mogp.solvers.request import Check, refusal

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


def amplitudes(structure: GPStructure) -> list[Variable]:
    """Return each term's variance in each output, ``(terms, p)``, and the noise variances, ``(p,)``."""
    return [
        pt.stack([t.scale * pt.diag(group.B) for group in structure.groups for t in group.terms]),
        structure.variances,
    ]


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
    """The errors of a basis at `hyper`. Unless the amplitudes are `known`, any term may be all of the signal."""

    def __init__(
        self,
        structure: GPStructure,
        observations: Observations,
        spectra: Sequence[Spectrum],
        hyper: Hyperparameters,
        known: bool,
    ) -> None:
        moments = observations.moments
        if known:
            signal, variances = hyper(amplitudes, structure)
            total = signal.sum(axis=0)
            noise = mean_noise(observations.moments, variances, total)
        else:
            signal, total = np.ones((len(spectra), 1)), 1.0
            noise = np.full(len(moments.count), ASSUMED_NOISE)
        self.columns = len(moments.extent)
        self.tails: list[tuple[Direction, _Curve]] = []
        self.images: list[tuple[int, _Curve]] = []
        shares = (signal / (total + noise)).max(axis=1)
        strengths = (signal * moments.count / noise).sum(axis=1)
        for spectrum, share, strength in zip(spectra, shares, strengths, strict=True):
            if spectrum.directions:
                self._add(spectrum, hyper, share, strength, np.ptp(moments.extent, axis=1))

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

    def _add(
        self, spectrum: Spectrum, hyper: Hyperparameters, share: float, strength: float, ranges: np.ndarray
    ) -> None:
        pairs = list(zip(spectrum.directions, np.abs(hyper(spectrum.lengths)) + 1e-100, strict=True))
        count = min(64, int(1e5 ** (1 / max(sum(not d.pure for d, _ in pairs), 1))))
        edges, nodes, measures = zip(*(_cells(d, length, count) for d, length in pairs), strict=True)
        volume = np.prod([ranges[d.column] + length for d, length in pairs if not d.periodic])
        density = hyper(spectrum.density, combinations(nodes), _HARMONICS).reshape([len(part) for part in nodes])
        seen = density * (strength / volume)
        lost = share * density * seen / (1 + seen) * reduce(np.multiply.outer, measures)
        for k, (direction, length) in enumerate(pairs):
            along = np.moveaxis(lost, k, 0).reshape(len(nodes[k]), -1).sum(axis=1)
            if not direction.pure:
                self.tails.append((direction, _Curve(edges[k], np.cumsum(along[::-1])[::-1])))
            if not direction.periodic:
                mirrored = share * np.abs(hyper(direction.correlation, _LAGS))
                self.images.append(
                    (direction.column, _Curve(_LAGS * length, np.maximum.accumulate(mirrored[::-1])[::-1]))
                )


_AIM = TOLERANCE / 5  # the error that the default size aims at
_IMAGE, _IMAGE_AIM = 0.05, 0.001  # the share of the variance that the box may remove, and that sizes aim at
_BUDGET = 0.2  # seconds a gradient, for the default size
_FEWEST = 4


class Hilbert(Approximation):
    """Approximate stationary kernels by sines on a box around the data, and periodic ones by their series.

    The data then enter only through sums, so a gradient takes the same time for any number of values. Arguments
    that are left out follow from the data and the prior of the length scales.

    Parameters
    ----------
    m : int or sequence of int, optional
        The number of sines along each input column. A term on two columns has ``m[0] * m[1]`` functions.
    c : float or sequence of float, optional
        The width of the box over the range of the data, above 1, as in `pm.gp.HSGP`.
    harmonics : int, optional
        The number of harmonics of a periodic kernel. If no other kernel needs sines, `m` may give it.
    box : array_like, (d, 2), optional
        The low and high edge along each input column, in place of `c`. Predictions must lie well inside it.

    Examples
    --------
    >>> gp = ICM(pm.gp.cov.Matern52(2, 0.3), 2, B=np.eye(2), solver=Hilbert(m=[20, 20], c=2))
    """

    sums = True

    def __init__(self, m: Any = None, c: Any = None, *, harmonics: int | None = None, box: Any = None) -> None:
        for name, value in {"m": m, "harmonics": harmonics}.items():
            entries = () if value is None else np.ravel(value)
            if np.ndim(value) > (name == "m") or not all(isinstance(n, Integral) and int(n) > 0 for n in entries):
                raise ValueError(f"`{name}` must hold positive whole numbers, not {value!r}.")
        if c is not None and box is not None:
            raise ValueError("Give either `c` or `box`, not both.")
        self.m, self.harmonics = None if m is None else np.array(m, int), None if harmonics is None else int(harmonics)
        self.c = None if c is None else as_numbers(c, "c")
        self.box = None if box is None else np.atleast_2d(as_numbers(box, "box"))
        if self.c is not None and (self.c.ndim > 1 or not np.all((self.c > 1) & (self.c < np.inf))):
            raise ValueError(f"`c` must be above 1, so that the box is wider than the data, not {c!r}.")
        if self.box is not None and (
            self.box.shape[1:] != (2,) or not np.isfinite(self.box).all() or (np.diff(self.box) <= 0).any()
        ):
            raise ValueError(f"`box` must hold a low and a higher edge for each input column, not {box!r}.")

    def __repr__(self) -> str:
        given = self.settings()
        if self.box is not None:
            given["box"] = _rounded(self.box, np.ptp(self.box, axis=1) / 100)
        return f"Hilbert({', '.join(f'{key}={np.asarray(value).tolist()}' for key, value in given.items())})"

    def settings(self) -> dict[str, str | int | np.ndarray]:
        given: dict = {"m": self.m, "c": self.c, "harmonics": self.harmonics, "box": self.box}
        return {key: value for key, value in given.items() if value is not None}

    def coarser(self) -> Hilbert | None:
        assert self.m is not None
        m = np.where(self.m > _FEWEST, 0.9 * self.m, self.m).astype(int)
        return Hilbert(m, self.c, harmonics=self.harmonics, box=self.box) if (m < self.m).any() else None

    def features(self, structure: GPStructure) -> Harmonic:
        assert self.m is not None and self.box is not None
        return Harmonic(structure, self.m, self.box, self.harmonics or 1)

    def sized(self, structure: GPStructure, observations: Observations) -> Hilbert:
        terms, extent = Shapes(structure), observations.moments.extent
        if obstacle := next(filter(None, (spectrum.obstacle() for spectrum in terms.spectra)), None):
            raise refusal(LowRank.name, f"{obstacle}. Inducing(count) takes any kernel")
        for name, value in {"m": self.m, "c": self.c, "box": self.box}.items():
            if value is not None and value.ndim and len(value) != len(extent):
                raise ValueError(f"`{name}` has {len(value)} entries, but `X` has {len(extent)} input column(s).")
        m = None if self.m is None else np.broadcast_to(self.m, len(extent))
        box, harmonics = self.box, self.harmonics
        if self.c is not None:
            box = _widened(extent, (self.c - 1) * np.ptp(extent, axis=1) / 2)
        series = any(d.periodic and not d.pure for shape in terms.shapes for d in shape)
        if not terms.columns:
            harmonics = harmonics or (int(m.max()) if series and m is not None else None)
            m, box = np.ones(len(extent), int), _box(extent, 0.0) if box is None else box
        if m is None or box is None or (series and harmonics is None):
            m, box, harmonics = _from_prior(structure, observations, terms, m, box, harmonics)
        settled = Hilbert(m, harmonics=harmonics if series else None, box=box)
        settled.features(structure).require(extent.T, "X")
        return settled

    def check(
        self, structure: GPStructure, observations: Observations, draws: list[Hyperparameters], new: np.ndarray | None
    ) -> Check:
        basis, extent = self.features(structure), observations.moments.extent
        needs = [Needs(structure, observations, basis.terms.spectra, hyper, known=True) for hyper in draws]
        box = basis.box
        cutoffs, wanted = (np.add(basis.m, 0.5)) * np.pi / np.ptp(box, axis=1), extent
        if new is not None:
            wanted = np.column_stack([np.minimum(extent[:, 0], new.min(0)), np.maximum(extent[:, 1], new.max(0))])
        inside, room = (np.minimum(edges[:, 0] - box[:, 0], box[:, 1] - edges[:, 1]) for edges in (extent, wanted))
        found = [(need.error(cutoffs, basis.harmonics), need.image(inside), need.image(room)) for need in needs]
        error, image, new_image = np.quantile(found, 0.9, axis=0)
        reaches = (room[basis.terms.columns] > 0).all() and new_image <= max(_IMAGE, 2 * image)
        accuracy = f"predictive means are off by about {error:.1%} of the output's sd"
        if reaches and error <= TOLERANCE and image <= _IMAGE:
            return Check(True, error, f"{self!r} suits the length scales: {accuracy}.", self)
        needed = np.max([need.cutoffs(TOLERANCE / 2) for need in needs], axis=0)
        box = _box(wanted, np.max([need.margins(_IMAGE_AIM) for need in needs], axis=0))
        # A coarse basis lengthens the posterior's length scales, so the next one is always clearly finer.
        m = _sines(np.maximum(needed[:-1], 1.25 * cutoffs) if error > TOLERANCE else cutoffs, box, basis.terms)
        enough = Hilbert(m, harmonics=self.harmonics and max(self.harmonics, int(needed[-1] + 0.5)), box=box)
        faults = {
            f"is too coarse for the length scales: {accuracy}": error > TOLERANCE,
            f"has too tight a box for the length scales: it removes {image:.0%} of the variance at the data's edge": (
                image > _IMAGE
            ),
            "does not reach `Xnew`, which lies outside its box or too near the edge": not reaches,
        }
        message = f"{self!r} {', and '.join(fault for fault, holds in faults.items() if holds)}. {enough!r} would do."
        return Check(False, error, message, enough, reaches)


def _rounded(box: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Round each row of `box` to the second digit of its scale."""
    digits = (1 - np.floor(np.log10(scales))).astype(int).tolist()
    return np.array([[round(edge, n) for edge in edges] for edges, n in zip(box.tolist(), digits, strict=True)])


def _widened(extent: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return `extent` with `margins`; a column that is constant gets a margin of 1 rather than none."""
    return extent + np.where(margins > 0, margins, 1.0)[:, None] * [-1, 1]


def _box(extent: np.ndarray, margins: np.ndarray | float) -> np.ndarray:
    """Return `extent` with `margins`, and at least a tenth of itself, on each side, in short numbers."""
    box = _widened(extent, np.maximum(margins, np.ptp(extent, axis=1) / 10))
    return _rounded(box, box[:, 1] - extent[:, 1])


def _sines(cutoffs: np.ndarray, box: np.ndarray, terms: Shapes) -> np.ndarray:
    """Return the sines that reach `cutoffs` across `box`; one along a column that needs none."""
    m = np.clip(np.ceil(cutoffs * np.ptp(box, axis=1) / np.pi - 0.5), _FEWEST, 1e9).astype(int)
    return np.where(np.isin(np.arange(len(m)), terms.columns), m, 1)


def _from_prior(
    structure: GPStructure,
    observations: Observations,
    terms: Shapes,
    m: np.ndarray | None,
    box: np.ndarray | None,
    harmonics: int | None,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Fill in what is None, for as much of the prior of the length scales as the budget or the given `m` allows."""
    moments = observations.moments
    known = not any(map(is_random, roots(amplitudes(structure))))
    shapes = [d.correlation(np.ones(1)) for spectrum in terms.spectra for d in spectrum.directions]
    needs = [Needs(structure, observations, terms.spectra, hyper, known) for hyper in prior_draws(shapes)]
    cutoffs, margins = [need.cutoffs(_AIM) for need in needs], [need.margins(_IMAGE_AIM) for need in needs]
    separable = moments.complete and len(structure.groups) == 1 and not structure.heteroscedastic
    # First give up the prior's tails, then resolution.
    steps = [(level, 1.0) for level in (0.95, 0.9, 0.8, 0.7, 0.6)] + [(0.5, 0.95**k) for k in range(400)]
    for level, share in steps:
        needed = np.quantile(cutoffs, level, axis=0) * share
        edges = _box(moments.extent, np.quantile(margins, level, axis=0)) if box is None else box
        sines = _sines(needed[:-1], edges, terms)
        series = harmonics or max(int(needed[-1] + 0.5), 1)
        if m is not None and ((sines <= m).all() or level == 0.5):
            return m, edges, series
        if m is None and weight_space_cost(sum(terms.sizes(sines, series)), structure.outputs, separable) <= _BUDGET:
            break
    return sines, edges, series
