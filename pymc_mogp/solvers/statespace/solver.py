"""The solver that runs a Kalman filter along one input, after Hartikainen and Särkkä (2010), "Kalman filtering and
smoothing solutions to temporal Gaussian process regression models".
"""

import functools
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.ops import OutputType, Routine, VJPOp
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.structure import Group, same
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.points import Points, starts
from pymc_mogp.solvers.base import Parameters, Solver
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.factor import square_root
from pymc_mogp.solvers.latent import Normals, at_points, mix
from pymc_mogp.solvers.posterior import Posterior
from pymc_mogp.solvers.rotation import rotation_obstacle
from pymc_mogp.solvers.statespace.cholesky import apply_cholesky, apply_cholesky_vjp
from pymc_mogp.solvers.statespace.density import joint, rotated
from pymc_mogp.solvers.statespace.posterior import KalmanPosterior, RotatedPosterior, steps_between
from pymc_mogp.solvers.statespace.transition import StateSpaceModel

_DRAW_JITTER = 1e-12  # of the variance: a draw's recursion has no pivoting to fall back on
_FEW = 250  # values, whose predictions do not repay compiling a smoother


def _either(p: int, fast: NumbaRoutine, general: NumbaRoutine, *arrays: np.ndarray) -> tuple:
    """The routine for ``pm.Data``, in which gaps may come and go, and the noise may vanish."""
    noise, moved = arrays[5], arrays[-2]
    if len(moved) == p * np.count_nonzero(moved) and noise.diagonal().all():
        return fast(*arrays)
    return general(*arrays)


class StateSpace(Solver):
    """``O(N D²)`` time for a state of ``D`` numbers, and ``O(N)`` memory."""

    name = "statespace"
    degree = 0
    """The lowest that an SDE block has."""

    def obstacle(self) -> str | None:
        groups, columns = self.structure.groups, len(self.structure.columns)
        if columns > 1:
            return f"it needs one input column besides those of linear terms, and the kernels read {columns}"
        for factor in (factor for group in groups for factor in group.factors):
            if not traits(factor.kernel).markov:
                return f"{type(factor.kernel).__name__} is not a Matérn, Exponential or Cosine kernel"
        if not groups:
            return "the covariance is only noise"
        if not all(same(group.delays, self.delays) for group in groups):
            return "the terms have different delays"
        nugget = any(traits(factor.kernel).nugget for group in groups for factor in group.factors)
        if self.delays is not None and (nugget or self.structure.noise_cov is not None):
            return "delays part the values that share correlated noise"
        return None

    @property
    def delays(self) -> Variable | None:
        """The delays, which all groups share."""
        return self.structure.groups[0].delays

    @cached_property
    def signal(self) -> StateSpaceModel:
        """The SDE blocks of the kernels."""
        return StateSpaceModel(self.structure.groups, degree=self.degree)

    @cached_property
    def model(self) -> StateSpaceModel:
        """The SDE blocks of the kernels and of correlated noise."""
        noise_cov = self.structure.noise_cov
        return self.signal if noise_cov is None else StateSpaceModel(self.structure.groups, noise_cov, self.degree)

    @cached_property
    def separable(self) -> bool:
        """Whether each rotated output gets a filter of its own."""
        p, points = self.structure.outputs, self.points
        return p > 1 and len(points) == p * (int(points.site[-1]) + 1) and not rotation_obstacle(self.structure)

    @property
    def size(self) -> int:
        """``D``."""
        return len(self.signal.source) if self.separable else len(self.model.source) * self.structure.outputs

    def describe(self) -> str:
        filters = f"{self.structure.outputs} filters, each" if self.separable else "a filter"
        return f"{filters} with a state of {self.size}"

    def cost(self) -> float:
        N = len(self.points)
        D = self.size
        sde = len(self.signal.sde)
        p = self.structure.outputs
        moves = N if self.separable or self.delays is not None else int(self.points.site[-1]) + 1
        rotation = 4e-6 + 1e-7 * p**2 + 4e-10 * p**3 + 2e-10 * N * p if self.separable else 0.0
        rows = D + self.structure.linear.size // (p if self.separable else 1)
        squares = (3e-10 * N * rows + 1.3e-9 * moves * D) * rows * np.clip(D / 50, 1, 2)  # the first cache is outgrown
        return 3e-6 + rotation + N * (4e-8 + 4e-9 * rows) + 3e-8 * moves * sde + squares

    def compilation(self) -> float:
        return 8.0

    def memory(self) -> float:
        N, K = len(self.points), self.structure.linear.size
        return (200.0 + 32.0 * K) * N + 16.0 * self.size * (self.size + K) * N**0.5

    def parameters(self) -> Parameters:
        structure, data = self.structure, self.observations
        if self.delays is None:
            order, steps, moved, output = data.derive(self._in_time)
        else:
            times, output = data.derive(lambda p: [p.inputs[p.position, 0] - p.inputs[0, 0], p.output])
            times = times - self.delays[output]
            order = pt.argsort(times)
            times, output = times[order], output[order]
            steps = times - pt.concatenate([times[:1], times[:-1]])
            moved = pt.ones(output.shape, "bool")
        prior, monomials = self.linear_parameters()
        if self.delays is None and self.signal.column == 0:  # the points come sorted by their first column
            order = None
        else:
            monomials = monomials[order]
        if self.separable and self.fixed:
            model, noise = self.signal, structure.noise
        else:
            model, noise = self.model, np.eye(structure.outputs) * structure.variances
        values = [model.weights, model.B, model.rates, noise, steps, prior]
        return Parameters(values, [monomials, model.source, moved, output], order)

    @property
    def evaluate(self) -> Routine:
        p, m = self.structure.outputs, len(self.structure.linear.monomials)
        one_each, one_for_all = NumbaRoutine(rotated, self.signal.sde, m), NumbaRoutine(joint, p, self.model.sde, m)
        if self.separable and self.fixed:
            return one_each
        if self.separable and self.structure.noise_cov is None:
            return functools.partial(_either, p, one_each, one_for_all)
        return one_for_all

    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> Posterior:
        structure, points, model = self.structure, self.points, self.model
        if self.separable:
            return RotatedPosterior(structure, points, hyper, self.signal, residual)
        variances = hyper.value(structure.variances)[points.output] + noise_per_value
        return KalmanPosterior(structure, points, hyper, model, hyper.value(model.B), residual, variances)

    def latent_cost(self) -> float:
        if self.delays is not None:  # a change in the order of the times would make the map jump
            return np.inf
        slots = len(self.signal.source)
        return 1e-5 + len(self.points.inputs) * self.structure.outputs * (1e-7 * len(self.signal.sde) + 5e-9 * slots**2)

    def latent_memory(self) -> float:
        return 100.0 * len(self.points.inputs) * self.structure.outputs * len(self.structure.groups)

    def latent(self, normals: Normals, jitter: float) -> Variable:
        if self.delays is not None:
            raise ValueError("With `delays`, `prior` needs the dense solver: the order of the times may change.")
        groups, p = self.structure.groups, self.structure.outputs
        [steps] = self.observations.derive(lambda points: [steps_between(self._times(points)[0])])
        Z, parts = normals((len(groups), p, steps.shape[0])), []
        for k, group in enumerate(groups):
            model = self._alone(group)
            routines = (
                NumbaRoutine(apply_cholesky, model.sde, jitter),
                NumbaRoutine(apply_cholesky_vjp, model.sde, jitter),
            )
            F = VJPOp(*routines, [OutputType.like(2, Z[k])], 3)(model.weights, model.rates, Z[k], steps)
            parts.append(mix(group.B, F, p, jitter))
        return at_points(sum(parts), self.observations, p, lambda points: self._times(points)[1])

    def draw_group(self, hyper: Hyperparameters, group: Group, points: Points, rng: np.random.Generator) -> np.ndarray:
        model, mixing = self._alone(group), square_root(hyper.value(group.B))
        times, position = self._times(points)
        if group.delays is not None:
            shifted = times[position] - times[0] - hyper.value(group.delays)[points.output]
            times, position = np.unique(shifted, return_inverse=True)
        Z = rng.standard_normal((mixing.shape[1], len(times)))
        [F] = NumbaRoutine(apply_cholesky, model.sde, _DRAW_JITTER)(
            hyper.value(model.weights), hyper.value(model.rates), Z, steps_between(times)
        )
        return (mixing @ F)[points.output, position]

    def _times(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct times, sorted, and each point's place among them."""
        if points.inputs.shape[1] == 1:
            return points.inputs[:, 0], points.position
        times, place = np.unique(points.inputs[:, self.signal.column], return_inverse=True)
        return times, place[points.position]

    def _in_time(self, points: Points) -> list[np.ndarray]:
        """Return the order of the points in time, and then in that order `steps`, `moved` and `output`."""
        times = points.inputs[points.position, self.signal.column]
        order = np.argsort(times, kind="stable")
        return [order, steps_between(times[order]), starts(points.site[order]), points.output[order]]

    @cached_property
    def _models(self) -> dict[Group, StateSpaceModel]:
        return {}

    def _alone(self, group: Group) -> StateSpaceModel:
        if group not in self._models:
            self._models[group] = StateSpaceModel([group])
        return self._models[group]


class PaddedStateSpace(StateSpace):
    """The same filter with slots of weight zero. Its routine serves Matérn 1/2, 3/2 and 5/2, with gaps or without."""

    degree = 2
    separable = False

    def compilation(self) -> float:
        """The three kernels share the wait. Without cosines a few shapes serve all models, so it is seldom."""
        return super().compilation() / 3 if any(block.oscillates for block in self.model.sde) else 0.3

    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> Posterior:
        if len(self.points) > _FEW:
            return super().condition(hyper, residual, noise_per_value)
        return Dense(self.structure, self.observations).condition(hyper, residual, noise_per_value)
