"""`Inducing`: features that are whitened covariances with the function's values at chosen inputs.

The bound is that of Titsias (2009).
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable
from scipy.spatial import KDTree

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import GPStructure, Group, Selection, covariance, variance_at
from pymc_mogp.data.arrays import as_numbers, refuse
from pymc_mogp.data.labels import as_pandas, match, names_of
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import sort_points
from pymc_mogp.solvers.lowrank.approximation import TOLERANCE, Approximation, mean_noise, prior_draws
from pymc_mogp.solvers.lowrank.features import Features, Reducer
from pymc_mogp.solvers.lowrank.harmonic import Direction
from pymc_mogp.solvers.lowrank.posterior import Expansion
from pymc_mogp.solvers.lowrank.products import inverse_root
from pymc_mogp.solvers.lowrank.regression import WeightPrior
from pymc_mogp.solvers.request import Check

MOST_POINTS = 10_000
FEWEST_INDUCING = 50  # that `fit` tries
_CANDIDATES = 20_000  # inputs among which points are placed
_SAMPLE = 512  # values at which the check measures
_FARTHEST = 32  # further values, those farthest from the inducing points
_LEEWAY = 10  # times the tolerance, by which the mean at any one value may be off
_MOST = 2048  # features that the check tries


def whitener(K: np.ndarray) -> np.ndarray:
    """Return ``W``, given the covariance `K` of the inducing values. The features ``K(X, Z) @ W`` have unit weights."""
    [W] = NumbaRoutine(inverse_root)(np.asarray(K, float))
    if not np.isfinite(W).all():
        raise np.linalg.LinAlgError("The kernel is not positive definite at these parameter values.")
    return W


def spread_out(X: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` distinct rows of `X`, by number: the most central, then the farthest from those."""
    rows = np.random.default_rng(0).permutation(len(X))[: max(_CANDIDATES, 4 * count)]
    rows = np.union1d(rows, [X.argmin(axis=0), X.argmax(axis=0)])
    columns = np.ascontiguousarray((X[rows] - X[rows].mean(axis=0)).T)
    chosen, nearest = [np.square(columns).sum(axis=0).argmin()], np.full(len(rows), np.inf)
    while len(chosen) < count:
        np.minimum(nearest, np.square(columns - columns[:, chosen[-1], None]).sum(axis=0), out=nearest)
        if nearest[farthest := nearest.argmax()] == 0:
            break
        chosen.append(farthest)
    return rows[chosen]


class _Covariances(Features):
    """Each group has inducing values at `Z`, for every output. If a kernel reads the index, the groups' sum has."""

    remainder = True

    def __init__(self, structure: GPStructure, Z: np.ndarray) -> None:
        self.structure, self.count, p = structure, len(Z), structure.outputs
        self.per_row = any(group.per_row for group in structure.groups)
        self.Z = np.column_stack([np.repeat(Z, p, axis=0), np.tile(np.arange(p), len(Z))]) if self.per_row else Z
        parts = 1 if self.per_row else len(structure.groups)
        self.size = parts * len(self.Z)
        self.spans = np.split(np.arange(self.size), parts)

    def describe(self) -> str:
        return f"approximate, on {self.count:,} inducing points"

    def prior(self, components: Selection | None = None) -> WeightPrior:
        B = pt.constant(np.ones((1, 1, 1))) if self.per_row else pt.stack([group.B for group in self.structure.groups])
        return WeightPrior(pt.constant(np.repeat(np.eye(len(self.spans)), len(self.Z), axis=1)), B)

    def graph(self, X: Variable) -> tuple[Variable, TensorLike]:
        return self._cross(X, None), self._among()

    def reducer_at(self, hyper: Hyperparameters, components: Selection | None = None) -> Reducer:
        W = whitener(hyper(self._among))
        return Reducer(lambda X: hyper(self._cross, X, components) @ W, self.size)

    def _blocks(self, X: Variable, components: Selection | None) -> list[Variable]:
        Z, structure = pt.constant(self.Z), self.structure
        if self.per_row:
            return [covariance(structure.groups if components is None else structure.select(components), X, Z)]
        own = [
            (g, tuple(t for t in g.terms if components is None or t.component in components)) for g in structure.groups
        ]
        zeros = pt.zeros((X.shape[0], len(self.Z)), "float64")
        return [Group(group.B, None, terms).between(X, Z) if terms else zeros for group, terms in own]

    def _cross(self, X: Variable, components: Selection | None) -> Variable:
        return pt.concatenate(self._blocks(X, components), axis=1)

    def _among(self) -> Variable:
        K, m = pt.zeros((self.size, self.size), "float64"), len(self.Z)
        for g, block in enumerate(self._blocks(pt.constant(self.Z), None)):
            K = K[g * m : (g + 1) * m, g * m : (g + 1) * m].set(block)
        return K


class Inducing(Approximation):
    """Approximate any kernel through its values at a few inputs, with Titsias's lower bound as the log density.

    Parameters
    ----------
    Z : int or array_like, (m, d)
        The inducing inputs, or how many to spread among the training inputs. Every output has a value at each.
        There may be up to 10,000.

    Examples
    --------
    >>> gp = ICM(pm.gp.cov.ExpQuad(5, 1.0), 2, B=np.eye(2), solver=Inducing(200))
    """

    def __init__(self, Z: Any) -> None:
        self.names = names_of(Z := as_pandas(Z), 1)
        self.Z: Any = int(Z) if isinstance(Z, Integral) else as_numbers(Z, "Z")
        if Z < 1 if isinstance(self.Z, int) else self.Z.ndim not in (1, 2) or not self.Z.size:
            raise ValueError(f"`Z` must be a positive whole number or an array of inputs, not {Z!r}.")
        if (count := self.Z if isinstance(self.Z, int) else len(self.Z)) > MOST_POINTS:
            raise TooLargeError(
                f"`Inducing` takes at most {MOST_POINTS:,} points, not {count:,}: its cost is cubic in their number. "
                "For a rough field in up to three input columns, try `Hilbert`."
            )
        if not isinstance(self.Z, int):
            refuse(~np.isfinite(self.Z), self.Z, "`Z` must be finite")

    def __repr__(self) -> str:
        return f"Inducing({self.Z if isinstance(self.Z, int) else f'<{len(self.Z):,} points>'})"

    def settings(self) -> dict[str, str | int | np.ndarray]:
        return {"Z": self.Z}

    def coarser(self) -> Inducing | None:
        return Inducing(int(0.85 * self.Z)) if self.Z > FEWEST_INDUCING else None

    def features(self, structure: GPStructure) -> Features:
        return _Covariances(structure, self.Z)

    def sized(self, structure: GPStructure, observations: Observations) -> Inducing:
        form, inputs = observations.form, observations.points.inputs
        if isinstance(self.Z, int):
            return _graded(
                inputs
                if len(inputs) <= self.Z
                else inputs[spread_out(inputs * _metric(structure, observations, None), self.Z)]
            )
        Z = self.Z.reshape(len(self.Z), -1)
        if form.input_names and (order := match(self.names, form.input_names, "columns of `Z`", "the inputs")):
            Z = Z[:, order]
        elif form.indexed and Z.shape[1] == form.columns + 1:
            Z = form.split(Z, "Z")[0]
        if Z.shape[1] != form.columns:
            raise ValueError(f"`Z` must have the {form.columns} input column(s) of `X`; its shape is {self.Z.shape}.")
        return _graded(Z)

    def check(
        self, structure: GPStructure, observations: Observations, draws: list[Hyperparameters], new: np.ndarray | None
    ) -> Check:
        errors = self._errors(structure, observations, draws)
        error = float(np.quantile(errors, 0.9))
        accuracy = f"predictive means are off by about {error:.1%} of the output's sd"
        if error <= TOLERANCE:
            return Check(True, error, f"{self!r} suits the length scales: {accuracy}.", self)
        count = len(self.Z)
        per_point = self.features(structure).size // len(self.Z)
        worst = int(np.argmax(errors))
        found, inputs = False, observations.points.inputs
        scaled = inputs * _metric(structure, observations, draws)
        while not found and count * per_point < _MOST:
            count = min(int(1.5 * count) + 1, len(inputs))
            trial = Inducing(inputs[spread_out(scaled, count)])
            found = count == len(inputs) or trial._errors(structure, observations, [draws[worst]])[0] <= TOLERANCE / 2
        enough = Inducing(count if found else min(2 * count, len(inputs), MOST_POINTS))
        remedy = f"{enough!r} would do" if found else f"It takes more than {count:,} points: try {enough!r}"
        return Check(False, error, f"{self!r} is too coarse for the length scales: {accuracy}. {remedy}.", enough)

    def _errors(
        self, structure: GPStructure, observations: Observations, draws: Sequence[Hyperparameters]
    ) -> list[float]:
        """Estimate the part of the remainder that the data could have recovered, as for a basis.

        An average would hide a few values that lie far from all inducing points, so the farthest count singly.
        """
        points, moments, features = observations.points, observations.moments, self.features(structure)
        metric = _metric(structure, observations, draws)
        distance = KDTree(self.Z * metric).query(points.inputs * metric)[0][points.position]
        chosen = np.random.default_rng(0).choice(len(points), min(len(points), _SAMPLE), replace=False)
        rows = points.rows[np.concatenate([chosen, np.argsort(distance)[-_FARTHEST:]])]
        sample = sort_points(rows[:, :-1], rows[:, -1].astype(np.int32), np.arange(len(rows)), None)
        average = np.eye(structure.outputs)[:, sample.output] * (sample.cell < len(chosen))
        average /= np.maximum(average.sum(axis=1, keepdims=True), 1)
        errors = []
        for hyper in draws:
            each = np.maximum(Expansion(features, hyper, None).remainder(sample), 0.0)
            variances = variance_at(hyper, structure.groups, sample)
            left, signal = average @ each, average @ variances
            noise = mean_noise(moments, hyper.value(structure.variances), signal)
            seen = (moments.count * left / noise).sum() / len(self.Z)
            typical = np.sqrt((left / (signal + noise)).max() * seen / (1 + seen))
            single = each / np.sqrt((each + noise[sample.output]) * (variances + noise[sample.output]))
            errors.append(max(typical, single.max() / _LEEWAY))
        return errors


def _graded(Z: np.ndarray) -> Inducing:
    """Order the distinct rows of `Z` from coarse to fine. Whitening neighbours first would round the gradient off."""
    Z = np.unique(Z, axis=0)
    return Inducing(Z[spread_out((Z - Z[0]) / (np.ptp(Z, axis=0) + 1e-300), len(Z))])


def _metric(structure: GPStructure, observations: Observations, draws: Sequence[Hyperparameters] | None) -> np.ndarray:
    """Return one over each column's shortest typical length scale, or else its range; zero if it is not read."""
    factors = [factor for group in structure.groups for factor in group.factors]
    plain = [f for f in factors if f.stationary and isinstance(f.kernel, cov.Stationary)]
    directions = [d for f in plain for place in range(len(f.active)) if not (d := Direction(f, place)).periodic]
    lengths = [direction.length for direction in directions]
    ranges = np.ptp(observations.moments.extent, axis=1)
    medians = np.median(
        [[hyper.value(length) for length in lengths] for hyper in draws or prior_draws(lengths)], axis=0
    )
    metric = np.zeros(len(ranges))
    np.maximum.at(metric, np.array([d.column for d in directions], int), 1 / np.abs(medians))
    read = np.isin(np.arange(len(ranges)), structure.columns)
    return np.where(metric > 0, metric, read / np.where(ranges > 0, ranges, 1.0))
