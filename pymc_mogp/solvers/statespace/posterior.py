"""The smoother, by the steps of `solvers.kalman`, and the predictions and leave-out terms that it gives."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.routine import NumbaRoutine, inlined
from pymc_mogp.backends.simd import lanes
from pymc_mogp.cov.structure import GPStructure, Selection
from pymc_mogp.data.points import Points, starts
from pymc_mogp.solvers.kalman import kalman
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Posterior, Wanted
from pymc_mogp.solvers.rotation import project, rotation, unrotate
from pymc_mogp.solvers.statespace.design import design
from pymc_mogp.solvers.statespace.filter import forward
from pymc_mogp.solvers.statespace.transition import SDEBlock, StateSpaceModel, pattern, transform

Array = np.ndarray


def smoother(p: int, sde: tuple[SDEBlock, ...], m: int) -> Callable:
    """Return the routine that gives each point a first moment a side, and second moments within blocks of points.

    For a query they are its conditional mean and covariances; for an observation, ``C⁻¹r`` and entries of
    ``C⁻¹``. A block holds only one kind. ``rank[i]`` counts the earlier points of ``block[i]``, or is −1 outside
    all blocks. Row ``row[i]`` of the second moments holds point ``i`` with itself and its block's later points,
    by rank. `sizes` is their shape, then the most points of unfinished blocks at one time.
    """
    prepare, replay, D, area, first, unmixed, _ = forward(p, sde, "smooth", m)
    entries = pattern(sde).entries
    K, count, filled = p * m, len(sde), len(entries)
    target, origin = entries[:, 1] * p, entries[:, 0] * p
    move_back, step_back = transform(p, sde, True), kalman(D).smooth
    put, add_slot = lanes(D).put, lanes(p).add
    offset, width, _, update_design_vjp, _, move_design_back, _ = design(p, sde, K)
    add_design = lanes(width).add

    @inlined
    def collect(i: int, later: tuple, owner: Array, block: Array, rank: Array, row: Array, seconds: Array) -> int:
        """Write point `i`'s moments with the later points of its block. Return how many vectors are still needed."""
        carried, held, found = later
        kept = 0
        for h in range(held):
            same_block = rank[i] >= 0 and block[owner[h]] == block[i]
            if same_block:
                seconds[row[i], rank[owner[h]]] = found[h]
            if not (same_block and rank[i] == 0):
                put(carried, kept * D, 1.0, carried, h * D)
                owner[kept] = owner[h]
                kept += 1
        if rank[i] > 0:
            put(carried, kept * D, 1.0, carried, held * D)
            owner[kept] = i
            kept += 1
        return kept

    def smooth(
        cross: Array,
        rates: Array,
        chosen: Array,
        steps: Array,
        moved: Array,
        output: Array,
        variances: Array,
        values: Array,
        features: Array,
        block: Array,
        rank: Array,
        row: Array,
        sizes: Array,
    ) -> tuple:
        N = len(steps)
        model = unmixed(cross, rates, chosen)
        series = steps, moved, output, variances, values, features.reshape(N * m)
        length, checkpoints, history, _ = prepare(model, series)
        _, phi, V, E, scratch = history
        W, dv, de = np.zeros(area), np.empty(D), np.empty(width)
        index, weight = np.empty(count, np.int64), np.empty(count)
        means, seconds = np.empty((N, 1 + K)), np.zeros((sizes[0], sizes[1]))
        carried, found, owner = np.empty((sizes[2] + 1) * D), np.empty(sizes[2]), np.empty(sizes[2], np.int64)
        held, valid = 0, True
        for part in range(len(checkpoints) - 1, -1, -1):
            low, high = part * length, min((part + 1) * length, N)
            replay(model, series, checkpoints[part], low, high, history)
            for j in range(high - low - 1, -1, -1):
                i, k = low + j, j * (D + 3)
                query = output[i] >= p
                valid &= query or V[k + D + 1] > 0.0
                for a in range(count):
                    index[a] = first[a] + output[i] % p
                    weight[a] = chosen[a] if query else 1.0
                later = carried, held, found
                means[i, 0], own = step_back(W, V, k, (index, weight), query, dv, later)
                if query:
                    means[i, 0] += V[k + D + 2]
                if rank[i] >= 0:
                    seconds[row[i], rank[i]] = own
                held = collect(i, later, owner, block, rank, row, seconds)
                if K:  # a query's row of the design is zero, so its innovations are its predictions, negated
                    update_design_vjp(W, V, k, E, j * width, de)
                    for side in range(K):
                        means[i, 1 + side] = de[side] if query else -de[side]
                    if not query:
                        for a in range(count):
                            add_design(W, offset + index[a] * width, -1.0, de, 0)
                if moved[i]:
                    move_back(W, phi, j * filled, scratch)
                    if K:
                        move_design_back(W, phi, j * filled, scratch)
                    for h in range(held):
                        put(dv, 0, 1.0, carried, h * D)
                        put(carried, h * D, 0.0, dv, 0)
                        for e in range(filled):
                            add_slot(carried, h * D + target[e], phi[j * filled + e], dv, origin[e])
        if not valid:
            means[0, 0] = np.nan
        return means, seconds

    return smooth


def steps_between(times: np.ndarray) -> np.ndarray:
    """Return the step to each of the sorted `times`."""
    return np.diff(times, prepend=times[0])


class KalmanPosterior(Posterior):
    """One filter over all outputs, with the matrices `B` in place of those of `model`."""

    def __init__(
        self,
        structure: GPStructure,
        points: Points,
        hyper: Hyperparameters,
        model: StateSpaceModel,
        B: np.ndarray,
        residual: np.ndarray,
        variances: np.ndarray,
    ) -> None:
        super().__init__(structure, points, hyper)
        self.model, self.B, self.residual, self.variances = model, B, residual, variances
        self.features = structure.linear.at_points(points)
        self.alphas = np.empty(0)
        """``C⁻¹[r, H]``, which every run of the smoother leaves here."""

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        count = len(self.points)
        if wanted == "mean":
            return self._smooth(components, new, np.empty((0, 1), int))[0][count:], NO_SPREAD
        queries = count + np.arange(len(new))
        means, blocks = self._smooth(components, new, queries[None] if wanted == "covariance" else queries[:, None])
        return means[count:], blocks[0] if wanted == "covariance" else blocks.ravel()

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._smooth(frozenset(), None, members)

    def projected(self) -> np.ndarray:
        return self.structure.linear.design(self.points).T @ self.alphas

    def _smooth(self, components: Selection, new: Points | None, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first moments of the training points, then `new`, and the second moments of `members`."""
        points, model, hyper = self.points, self.model, self.hyper
        p, m = self.B.shape[1], self.features.shape[1]
        chosen = np.array([component in components for component in model.components], float)
        cross = (hyper.value(model.weights)[:, None, None] * self.B[model.source]).transpose(1, 0, 2)
        cross = np.stack([cross, cross * np.repeat(chosen, [block.slots for block in model.sde])[:, None]])

        times = points.inputs[points.position, model.column]
        series = [times, points.site, points.output, self.variances, self.residual, self.features]
        if new is not None:  # a query has an output from p on, and a site of its own
            times, zeros = new.inputs[new.position, model.column], np.zeros(len(new))
            queries = [times, -1 - new.position, new.output + p, zeros, zeros, np.zeros((len(new), m))]
            series = [np.concatenate(pair) for pair in zip(series, queries, strict=True)]
        if model.delays is not None:
            series[0] = series[0] - points.inputs[0, 0] - hyper.value(model.delays)[series[2] % p]
        order = np.argsort(series[0], kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        times, site, *values = (array[order] for array in series)
        steps = steps_between(times)
        moved = starts(site) | (steps > 0)

        blocks = _Blocks(np.where(members < 0, len(order), place[members]), len(order))
        routine = NumbaRoutine(smoother, p, model.sde, m)
        means, seconds = routine(cross.ravel(), hyper.value(model.rates), chosen, steps, moved, *values, *blocks.labels)
        if not np.isfinite(means).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite at these parameter values.")
        means = means[place]
        self.alphas = means[: len(points)]
        return means, blocks.unpack(seconds)


class _Blocks:
    """Blocks of points as `smoother` takes them, given their `places` among `length`; that is the padding."""

    def __init__(self, places: np.ndarray, length: int) -> None:
        count, width = places.shape
        block, row = np.zeros((2, length + 1), np.int64)
        rank = np.full(length + 1, -1)
        self.ranks = places.argsort(axis=1).argsort(axis=1) if width > 1 else np.zeros_like(places)
        block[places] = np.arange(count)[:, None]
        rank[places] = self.ranks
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


class RotatedPosterior(Posterior):
    """One small filter for each rotated output, for one ``B`` and no gaps."""

    def __init__(
        self,
        structure: GPStructure,
        points: Points,
        hyper: Hyperparameters,
        model: StateSpaceModel,
        residual: np.ndarray,
    ) -> None:
        super().__init__(structure, points, hyper)
        noise = hyper.value(structure.noise)
        signal, self.Pt, _ = rotation(hyper.value(model.B)[0], noise)
        self.mixing = self.Pt @ noise  # the inverse of P
        sites = _single_output(points.inputs, points.site_position)
        rotated, ones = self.Pt @ residual.reshape(len(sites), -1).T, np.ones(len(sites))
        self.filters = [
            KalmanPosterior(structure, sites, hyper, model, np.full((1, 1, 1), weight), values, ones)
            for weight, values in zip(signal, rotated, strict=True)
        ]

    def projected(self) -> np.ndarray:
        return project(self.filters[0].features, np.array([part.alphas for part in self.filters]), self.Pt)

    def moments(self, components: Selection, new: Points, wanted: Wanted) -> MeanAndSpread:
        inputs = _single_output(new.inputs, np.arange(len(new.inputs)))
        cells = (new.position, new.output)
        means, seconds = zip(*(part.moments(components, inputs, wanted) for part in self.filters), strict=True)
        mean = unrotate(np.array(means), self.Pt, self.mixing, *cells)
        if wanted != "covariance":
            return mean, NO_SPREAD if wanted == "mean" else (np.transpose(seconds) @ self.mixing**2)[cells]
        parts = zip(self.mixing[:, new.output], seconds, strict=True)
        return mean, reduce(
            np.add, (np.outer(q, q) * second[np.ix_(new.position, new.position)] for q, second in parts)
        )

    def solutions(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        site, output = self.points.site[members], self.points.output[members]
        sites = self.filters[0].points
        together = members.shape[1] > 1
        groups = sites.at_each_input if together else np.arange(len(sites))[:, None]
        alphas, inverses = zip(*(part.solutions(groups) for part in self.filters), strict=True)
        alpha = unrotate(np.array(alphas), self.Pt, self.Pt, self.points.site, self.points.output)
        if not together:
            return alpha, (np.array(inverses)[:, :, 0, 0].T @ self.Pt**2)[site, output][..., None]
        step = np.where(members < 0, 0, site - site[:, :1])
        row = np.arange(len(members))[:, None, None]
        parts = zip(self.Pt[:, output], inverses, strict=True)
        blocks = (q[:, :, None] * q[:, None] * c[row, step[:, :, None], step[:, None]] for q, c in parts)
        return alpha, reduce(np.add, blocks)


def _single_output(inputs: np.ndarray, position: np.ndarray) -> Points:
    count = np.arange(len(position), dtype=np.int32)
    return Points(inputs, position.astype(np.int32), count, np.zeros_like(count), count)
