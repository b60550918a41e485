"""`Hilbert`: the request for a basis of sines, its automatic size and its check."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pymc_mogp.backends.evaluate import At, is_random, roots
from pymc_mogp.solvers.lowrank.approximation import (
    TOLERANCE,
    Approximation,
    Check,
    Problem,
    prior_draws,
    refusal,
    require_independent_noise,
)
from pymc_mogp.solvers.lowrank.harmonic import Harmonic, Shapes
from pymc_mogp.solvers.lowrank.needs import Needs, amplitudes
from pymc_mogp.solvers.lowrank.solver import weight_space_cost
from pymc_mogp.structure.arrays import as_numbers
from pymc_mogp.structure.system import System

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
    """

    fixed = True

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

    def settings(self) -> dict[str, Any]:
        given = {"m": self.m, "c": self.c, "harmonics": self.harmonics, "box": self.box}
        return {key: value for key, value in given.items() if value is not None}

    def features(self, system: System) -> Harmonic:
        return Harmonic(system, self.m, self.box, self.harmonics or 1)  # type: ignore[arg-type]

    def settle(self, problem: Problem) -> "Hilbert":
        require_independent_noise(system := problem.system)
        terms, extent = Shapes(system), problem.survey.extent
        if obstacle := next(filter(None, (spectrum.obstacle() for spectrum in terms.spectra)), None):
            raise refusal(f"{obstacle}. Inducing(count) takes any kernel")
        for name, value in {"m": self.m, "c": self.c, "box": self.box}.items():
            if value is not None and value.ndim and len(value) != len(extent):
                raise ValueError(f"`{name}` has {len(value)} entries, but `X` has {len(extent)} input column(s).")
        m, box, harmonics = None if self.m is None else np.broadcast_to(self.m, len(extent)), self.box, self.harmonics
        if self.c is not None:
            box = _widened(extent, (self.c - 1) * np.ptp(extent, axis=1) / 2)
        series = any(d.periodic and not d.pure for shape in terms.shapes for d in shape)
        if not terms.columns:
            harmonics = harmonics or (int(m.max()) if series and m is not None else None)
            m, box = np.ones(len(extent), int), _box(extent, 0.0) if box is None else box
        if m is None or box is None or (series and harmonics is None):
            m, box, harmonics = _from_prior(problem, terms, m, box, harmonics)
        settled = Hilbert(m, harmonics=harmonics if series else None, box=box)
        settled.features(system).require(extent.T, "X")
        return settled

    def check(self, problem: Problem, draws: Sequence[At], new: np.ndarray | None) -> Check:
        basis, extent = self.features(problem.system), problem.survey.extent
        needs, box = [Needs(problem, basis.terms.spectra, at, known=True) for at in draws], basis.box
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


def _box(extent: np.ndarray, margins: Any) -> np.ndarray:
    """Return `extent` with `margins`, and at least a tenth of itself, on each side, in short numbers."""
    box = _widened(extent, np.maximum(margins, np.ptp(extent, axis=1) / 10))
    return _rounded(box, box[:, 1] - extent[:, 1])


def _sines(cutoffs: np.ndarray, box: np.ndarray, terms: Shapes) -> np.ndarray:
    """Return the sines that reach `cutoffs` across `box`; one along a column that needs none."""
    m = np.clip(np.ceil(cutoffs * np.ptp(box, axis=1) / np.pi - 0.5), _FEWEST, 1e9).astype(int)
    return np.where(np.isin(np.arange(len(m)), terms.columns), m, 1)


def _from_prior(problem: Problem, terms: Shapes, m: Any, box: Any, harmonics: Any) -> tuple[Any, Any, int]:
    """Fill in what is None, for as much of the prior of the length scales as the budget or the given `m` allows."""
    system, survey = problem.system, problem.survey
    known = not any(map(is_random, roots(amplitudes(system))))
    shapes = [d.correlation(np.ones(1)) for spectrum in terms.spectra for d in spectrum.directions]
    needs = [Needs(problem, terms.spectra, at, known) for at in prior_draws(shapes)]
    cutoffs, margins = [need.cutoffs(_AIM) for need in needs], [need.margins(_IMAGE_AIM) for need in needs]
    separable = survey.complete and len(system.groups) == 1 and not system.uneven
    # First give up the prior's tails, then resolution.
    steps = [(level, 1.0) for level in (0.95, 0.9, 0.8, 0.7, 0.6)] + [(0.5, 0.95**k) for k in range(400)]
    for level, share in steps:
        needed = np.quantile(cutoffs, level, axis=0) * share
        edges = _box(survey.extent, np.quantile(margins, level, axis=0)) if box is None else box
        sines, series = _sines(needed[:-1], edges, terms), harmonics or max(int(needed[-1] + 0.5), 1)
        if m is not None and ((sines <= m).all() or level == 0.5):
            return m, edges, series
        if m is None and weight_space_cost(sum(terms.sizes(sines, series)), system.outputs, separable) <= _BUDGET:
            break
    return sines, edges, series
