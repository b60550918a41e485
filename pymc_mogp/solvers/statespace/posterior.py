"""Conditional moments and leave-out precisions from the smoother."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import GPStructure, Selection
from pymc_mogp.data.points import Points, starts
from pymc_mogp.solvers.posterior import Posterior, Wanted
from pymc_mogp.solvers.rotation import project, rotation, unrotate
from pymc_mogp.solvers.statespace.sde import StateSpaceModel
from pymc_mogp.solvers.statespace.smoother import smoother


def steps_between(times: np.ndarray) -> np.ndarray:
    """Return the step to each of the sorted `times`."""
    return np.diff(times, prepend=times[0])


@dataclass(eq=False)
class Series:
    """One filter's model and data. The first arrays are the values of `model`'s tensors."""

    model: StateSpaceModel
    weights: np.ndarray
    rates: np.ndarray
    B: np.ndarray
    delays: np.ndarray | None
    column: int
    """The input column that is the time."""
    points: Points
    variances: np.ndarray
    residual: np.ndarray
    features: np.ndarray
    alphas: Any = None
    """``C⁻¹[r, H]``, which every run of the smoother leaves here."""

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> tuple[np.ndarray, Any]:
        """See `Posterior.moments`."""
        count = len(self.points)
        members = count + np.arange(0 if wanted == "mean" else len(new))
        means, blocks = self._run(components, new, members[None] if wanted == "covariance" else members[:, None])
        return means[count:], None if wanted == "mean" else blocks[0] if wanted == "covariance" else blocks.ravel()

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `Posterior.solutions`."""
        return self._run(frozenset(), None, members)

    def _run(self, components: Selection, new: Points | None, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first moments of the training points, then `new`, and the second moments of `members`."""
        points, model, p, m = self.points, self.model, self.B.shape[1], self.features.shape[1]
        chosen = np.array([component in components for component in model.components], float)
        cross = (self.weights[:, None, None] * self.B[model.source]).transpose(1, 0, 2)
        cross = np.stack([cross, cross * np.repeat(chosen, [sde_block.slots for sde_block in model.sde])[:, None]])
        series = [
            points.inputs[points.position, self.column],
            points.site,
            points.output,
            self.variances,
            self.residual,
            self.features,
        ]
        if new is not None:
            zeros, times = np.zeros(len(new)), new.inputs[new.position, self.column]
            queries = [times, -1 - new.position, new.output + p, zeros, zeros, np.zeros((len(new), m))]
            series = [np.concatenate(pair) for pair in zip(series, queries, strict=True)]
        if self.delays is not None:
            series[0] = series[0] - points.inputs[0, 0] - self.delays[series[2] % p]
        order = np.argsort(series[0], kind="stable")
        times, site, output, variances, values, features = (array[order] for array in series)
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        steps = steps_between(times)

        blocks = _Blocks(np.where(members < 0, len(order), place[members]), len(order))
        data = steps, starts(site) | (steps > 0), output, variances, values, features
        means, seconds = NumbaRoutine(smoother, p, model.sde, m)(
            cross.ravel(), self.rates, chosen, *data, *blocks.labels
        )
        if not np.isfinite(means).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite at these parameter values.")
        means = means[place]
        self.alphas = means[: len(points)]
        return means, blocks.unpack(seconds)


class _Blocks:
    """Blocks of points as `smoother` takes them, given their `places` among `length`; that is the padding."""

    def __init__(self, places: np.ndarray, length: int) -> None:
        count, width = places.shape
        block, rank, row = (
            np.zeros(length + 1, np.int64),
            np.full(length + 1, -1),
            np.zeros(length + 1, np.int64),
        )
        self.ranks = places.argsort(axis=1).argsort(axis=1) if width > 1 else np.zeros_like(places)
        block[places], rank[places] = np.arange(count)[:, None], self.ranks
        row[places] = np.arange(count)[:, None] * width + self.ranks
        held = 0
        if width > 1:
            change = (rank[:-1] > 0).astype(np.int64)
            change[places.min(axis=1)] = 1 - (places < length).sum(axis=1)
            held = int(np.cumsum(change[::-1]).max())
        self.labels = block, rank, row, np.array([count * width, width, held])

    def unpack(self, seconds: np.ndarray) -> np.ndarray:
        count, width = self.ranks.shape
        upper = seconds.reshape(count, width, width)
        if width == 1:
            return upper
        both = upper + np.triu(upper, 1).mT
        return both[np.arange(count)[:, None, None], self.ranks[:, :, None], self.ranks[:, None, :]]


class Smoothed(Posterior):
    """One filter over all outputs."""

    def __init__(self, structure: GPStructure, hyper: Hyperparameters, series: Series) -> None:
        super().__init__(structure, series.points, hyper)
        self.series = series

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> tuple[np.ndarray, Any]:
        return self.series.moments(components, new, wanted)

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.series.solutions(members)

    def projected(self) -> np.ndarray:
        return self.structure.linear.design(self.points).T @ self.series.alphas


class RotatedSmoothed(Posterior):
    """One small filter for each rotated output, for one ``B`` and no gaps."""

    def __init__(self, structure: GPStructure, hyper: Hyperparameters, whole: Series) -> None:
        super().__init__(structure, whole.points, hyper)
        noise = hyper.value(structure.noise)
        signal, self.Pt, _ = rotation(whole.B[0], noise)
        self.mixing = self.Pt @ noise  # the inverse of P
        sites = _single_output(whole.points.inputs, whole.points.site_position)
        shared = replace(whole, points=sites, variances=np.ones(len(sites)), features=whole.features[:: len(noise)])
        rotated = self.Pt @ whole.residual.reshape(len(sites), -1).T
        self.filters = [
            replace(shared, B=np.full((1, 1, 1), weight), residual=values)
            for weight, values in zip(signal, rotated, strict=True)
        ]

    def projected(self) -> np.ndarray:
        return project(self.filters[0].features, np.array([part.alphas for part in self.filters]), self.Pt)

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> tuple[np.ndarray, Any]:
        inputs, cells = _single_output(new.inputs, np.arange(len(new.inputs))), (new.position, new.output)
        means, seconds = zip(*(part.moments(components, inputs, wanted) for part in self.filters), strict=True)
        mean = unrotate(np.array(means), self.Pt, self.mixing, *cells)
        if wanted != "covariance":
            return mean, None if wanted == "mean" else (np.transpose(seconds) @ self.mixing**2)[cells]
        parts = zip(self.mixing[:, new.output], seconds, strict=True)
        return mean, sum(np.outer(q, q) * second[np.ix_(new.position, new.position)] for q, second in parts)

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        site, output, sites = self.points.site[members], self.points.output[members], self.filters[0].points
        together = members.shape[1] > 1
        groups = sites.at_each_input if together else np.arange(len(sites))[:, None]
        alphas, inverses = zip(*(part.solutions(groups) for part in self.filters), strict=True)
        alpha = unrotate(np.array(alphas), self.Pt, self.Pt, self.points.site, self.points.output)
        if not together:
            return alpha, (np.array(inverses)[:, :, 0, 0].T @ self.Pt**2)[site, output][..., None]
        step, row = np.where(members < 0, 0, site - site[:, :1]), np.arange(len(members))[:, None, None]
        parts = zip(self.Pt[:, output], inverses, strict=True)
        blocks = (q[:, :, None] * q[:, None] * c[row, step[:, :, None], step[:, None]] for q, c in parts)
        return alpha, reduce(np.add, blocks)


def _single_output(inputs: np.ndarray, position: np.ndarray) -> Points:
    count = np.arange(len(position), dtype=np.int32)
    return Points(inputs, position.astype(np.int32), count, np.zeros_like(count), count)
