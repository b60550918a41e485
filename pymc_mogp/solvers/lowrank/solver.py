"""The `Solver` over any kind of `Features`: Bayesian linear regression (Rasmussen and Williams 2006, section 2.1).

With inducing points its log density is the bound of Titsias (2009), "Variational learning of inducing variables in
sparse Gaussian processes".
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import Bind, Hyperparameters, current_value, is_frozen
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.backends.ops import log_density
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import GPStructure, Group, Selection, variance
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.base import Parameters, Solver
from pymc_mogp.solvers.latent import Normals, at_points, mix
from pymc_mogp.solvers.lowrank.evidence import evidence
from pymc_mogp.solvers.lowrank.features import Features, Reducer
from pymc_mogp.solvers.lowrank.posterior import Expansion, LowRankPosterior
from pymc_mogp.solvers.lowrank.products import whitened_sums
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, draw_weights
from pymc_mogp.solvers.request import refusal

NEEDS_NOISE = "every value needs noise above zero"
_EMPTY = np.zeros((0, 0))


def require_noise(variances: np.ndarray) -> None:
    """Raise unless all noise `variances` are positive."""
    if not (variances > 0).all():
        raise refusal(LowRank.name, NEEDS_NOISE)


def fixed_weights(structure: GPStructure) -> bool:
    """Say whether the noise of an output's values keeps its proportions, whatever the hyperparameters."""
    return not structure.heteroscedastic or (not structure.white_groups and is_frozen(structure.variances))


def weight_space_cost(size: int, channels: int, separable: bool) -> float:
    """Estimate the seconds of the evidence and its gradient for `size` features."""
    blocks, order = (channels, size) if separable else (1, channels * size)
    return 2e-5 + blocks * (1.4e-11 * order**3 + 2e-9 * order**2)


class LowRank(Solver):
    """``O(p³M³)`` time, plus ``O(N M²)`` if the features depend on the hyperparameters."""

    name = "lowrank"

    def __init__(self, structure: GPStructure, observations: Observations, features: Features) -> None:
        super().__init__(structure, observations)
        self.features = features
        self.weighted = structure.heteroscedastic or features.per_row
        """Whether the noise enters as a weight for each value, rather than as a variance for each channel."""
        self._weights_vary = self.weighted
        self._sums_vary = True

    def bound(self, observations: Observations, bind: Bind) -> Self:
        def varies(*graphs: Variable) -> bool:
            return any(current_value(graph) is None or current_value(bind(graph)) is None for graph in graphs)

        solver = super().bound(observations, bind)
        residual, noise_per_value = solver.residuals
        solver._weights_vary = self.weighted and varies(self.structure.variances, noise_per_value)
        solver._sums_vary = solver._weights_vary or varies(residual)
        return solver

    @property
    def complete(self) -> bool:
        """Whether all outputs have the same Gram matrix."""
        whole = len(self.points) == (self.points.site[-1] + 1) * self.structure.outputs
        return bool(whole) and not self.weighted

    def obstacle(self) -> str | None:
        known = current_value(self.structure.variances)
        silent = known is not None and not self.structure.heteroscedastic and not known[self.points.output].all()
        return NEEDS_NOISE if silent else None

    def describe(self) -> str:
        return self.features.describe()

    def cost(self) -> float:
        M, reducer = self.features.size, self.features.reducer
        seconds = weight_space_cost(M, self.features.channels, self.complete and len(self.structure.groups) == 1)
        if reducer and not fixed_weights(self.structure):
            seconds += len(self.points) * (4e-7 + 1e-10 * reducer.moments)
        return seconds + self._rows() * M * (2e-8 + 1e-10 * M)

    def memory(self) -> float:
        M, p = self.features.size, self.features.channels
        blocks = 1 if self.complete and len(self.structure.groups) == 1 else p
        return 8.0 * M**2 * p * (3 * blocks + 5) + 64.0 * self._rows() * M

    def latent_cost(self) -> float:
        return 1e-5 + 2e-9 * self.latent_memory() / 8

    def latent_memory(self) -> float:
        rows = len(self.points if self.features.per_row else self.points.inputs)
        return (16.0 if self.features.reducer else 64.0) * rows * self.features.size

    def parameters(self) -> Parameters:
        structure, features = self.structure, self.features
        order, *indices = self.observations.derive(self._indices)
        raw, K = (_EMPTY, _EMPTY) if features.reducer else self._raw()
        exact = variance(structure.groups, self.rows[order]) if features.remainder else np.zeros(0)
        values = [*features.prior(), structure.variances, structure.linear.covariance(), exact, raw, K]
        return Parameters(values, indices, order)

    def log_density(self) -> Variable:
        graphs = [*self.residuals, self.structure.variances if self.weighted else pt.constant(1.0)]
        reducer = self.features.reducer
        if not reducer or self._sums_vary:
            return super().log_density()

        def statistics(residual: np.ndarray, noise: np.ndarray, variances: np.ndarray, *data: np.ndarray) -> list:
            points = self.observations.arrange(*data)
            weight = 1 / (variances[points.output] + noise) if self.weighted else np.ones(len(points))
            return [*self._sums(reducer, points, weight, residual), np.log(weight).sum()]

        # No hyperparameter enters the sums, so they are made only when the data change.
        *sums, log_weight = derive(statistics, [*graphs, *self.observations.tensors])
        return self.evidence(SufficientStatistics(*sums)) + log_weight / 2

    def evidence(self, sums: SufficientStatistics) -> Variable:
        """Return the log density of data whose `sums` no hyperparameter changes, but for their weights' term."""
        values = [*self.features.prior(), self.variances, *sums[:3], self.structure.linear.covariance()]
        return log_density(
            NumbaRoutine(evidence), values, [pt.as_tensor(sums.count).astype("float64"), np.array(False)]
        )

    @cached_property
    def variances(self) -> Variable:
        """The noise variance of a value of unit weight, for each channel."""
        return pt.constant(np.ones(self.features.channels)) if self.weighted else self.structure.variances

    @np.errstate(all="ignore")
    def evaluate(self, residual: np.ndarray, noise_per_value: np.ndarray, *arrays: np.ndarray) -> tuple:
        spectra, B, variances, linear, exact, raw, K, monomials, where, output = arrays
        noise = variances[output] + noise_per_value
        weight = 1.0 / noise if self.weighted else np.ones(len(noise))
        scale = np.ones(self.features.channels) if self.weighted else variances
        targets = np.column_stack([residual, monomials])
        if self.features.reducer:
            sums, pull_back = self.features.reducer.differentiable_sums(
                where, output, weight, targets, len(scale), self._weights_vary
            )
        else:
            channel = None if self.fixed and self.complete else output % len(scale)
            sums, pull_back = whitened_sums(raw, K, where, channel, weight, targets, len(scale))
        gram_varies = np.array(self._weights_vary or not self.features.reducer)
        logp, dspectra, dB, dscale, dgram, dcross, dsquares, dlinear = NumbaRoutine(evidence)(
            spectra, B, scale, *sums[:3], linear, sums.count, gram_varies
        )
        dnoise, dexact = np.zeros(len(noise)), np.zeros(0)
        if self.features.remainder:  # Titsias's term, −Σ (k − q) / 2 noise. Inducing spectra are constant.
            captured = spectra @ np.einsum("kjj->kj", sums.gram).T / (2 * scale)
            diagonal, dexact = np.einsum("goo->go", B), -0.5 / noise
            logp = logp + (captured * diagonal).sum() + exact @ dexact
            dnoise -= exact * dexact / noise
            dscale -= (captured * diagonal).sum(axis=0) / scale
            np.einsum("goo->go", dB)[:] += captured
            np.add.at(
                np.einsum("kjj->kj", dgram), np.arange(len(scale)) % len(dgram), (diagonal / scale).T @ spectra / 2
            )
        dresidual, dweight, draw, dK = pull_back(dgram, dcross, dsquares)
        if self.weighted:
            logp = logp + np.log(weight).sum() / 2
            dnoise -= weight * (dweight * weight + 0.5)
        dvariances = np.bincount(output, dnoise, len(variances)) + (0.0 if self.weighted else dscale)
        logp = np.array(-np.inf if np.isnan(logp) else logp)
        return logp, dresidual, dnoise, dspectra, dB, dvariances, dlinear, dexact, draw, dK

    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> LowRankPosterior:
        points, variances = self.points, hyper.value(self.variances)
        noise = hyper.value(self.structure.variances)[points.output] + noise_per_value
        weight = variances[points.output % len(variances)] / noise
        sums = self._sums(self.features.reducer_at(hyper), points, weight, residual)
        return LowRankPosterior(self.features, points, hyper, sums, variances, lambda: (residual, noise_per_value))

    def posterior(self, hyper: Hyperparameters) -> LowRankPosterior:
        return self.condition(hyper, *map(hyper.value, self.residuals))

    def latent(self, normals: Normals, jitter: float) -> Variable:
        features, p = self.features, self.features.channels
        spectra, B = features.prior()
        raw, K = self._raw()
        ends = np.cumsum([0, *map(len, features.spans)])
        Z, weights = normals((p, int(ends[-1]))), pt.zeros((features.size, p), "float64")
        for g, span in enumerate(features.spans):
            part = Z[:, ends[g] : ends[g + 1]] * pt.sqrt(spectra[g][span] + np.float64(1e-300))
            weights = weights[span].inc(mix(B[g], part, p, jitter))
        if features.remainder:
            diagonal = pt.diag(K)
            root = pt.linalg.cholesky(K + pt.diag(jitter * diagonal + pt.eq(diagonal, 0.0)))
            weights = pt.linalg.solve_triangular(root.T, weights, lower=False)
        return at_points(pt.dot(raw, weights), self.observations, p, self._row)

    def draw(
        self, hyper: Hyperparameters, groups: Sequence[Group], points: Points, rng: np.random.Generator
    ) -> np.ndarray:
        if not groups:
            return np.zeros(len(points))
        expansion = Expansion(
            self.features, hyper, frozenset(term.component for group in groups for term in group.terms)
        )
        self.features.require(points.inputs, "X")
        values = expansion.values(points, draw_weights(expansion.prior.matrices, rng)[None])[:, 0]
        if self.features.remainder:  # drawn independently, which gives each value its exact variance
            values += np.sqrt(np.maximum(expansion.remainder(points), 0.0)) * rng.standard_normal(len(points))
        return values

    def conditional_draw(
        self, hyper: Hyperparameters, components: Selection, new: Points, rng: np.random.Generator
    ) -> np.ndarray:
        return self.posterior(hyper).draw(components, new, rng)

    def _sums(self, reducer: Reducer, points: Points, weight: np.ndarray, residual: np.ndarray) -> SufficientStatistics:
        features = self.features
        features.require(points.inputs, "X")
        X = points.rows if features.per_row else points.rows[:, :-1]
        targets = np.column_stack([residual, features.monomials(points)])
        return reducer.sums(X, points.output % features.channels, weight, targets, features.channels)

    def _indices(self, points: Points) -> list[np.ndarray]:
        """Return the order that `evaluate` wants, then each point's monomials, inputs or row of `raw`, and output."""
        features = self.features
        features.require(points.inputs, "X")
        by_site = features.reducer or (self.fixed and self.complete)
        order = np.arange(len(points)) if by_site else np.argsort(points.output % features.channels, kind="stable")
        where = points.rows if features.reducer else self._row(points)
        return [order, features.monomials(points)[order], where[order], points.output[order]]

    def _rows(self) -> int:
        """Return the rows of features that each gradient holds in memory."""
        return 0 if self.features.reducer else len(self.points) // (self.structure.outputs if self.complete else 1)

    def _row(self, points: Points) -> np.ndarray:
        return np.arange(len(points), dtype=np.int32) if self.features.per_row else points.position

    def _raw(self) -> tuple[Variable, TensorLike]:
        """Return `Features.graph` at the distinct inputs, or at every point."""
        features, reducer = self.features, self.features.reducer

        def table(points: Points) -> list[np.ndarray]:
            features.require(points.inputs, "X")
            X = points.rows if features.per_row else points.inputs
            return [reducer.features(X) if reducer else X]

        [X] = self.observations.derive(table)
        if reducer:
            return pt.specify_shape(X, (None, features.size)), _EMPTY
        return features.graph(pt.specify_shape(X, (None, self.points.inputs.shape[1] + features.per_row)))
