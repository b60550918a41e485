"""What every solver answers.

Only `Solver.parameters` and `Solver.latent` build graphs. The rest works on arrays, in the order of `Points`. ``C`` is
the noisy covariance of the training points without the linear terms, and `residual` their values less the mean.
`noise_per_value` is the noise variance that is not in ``GPStructure.noise``.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Bind, Hyperparameters, folded
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.backends.machine import reserve
from pymc_mogp.backends.ops import Routine, log_density
from pymc_mogp.cov.structure import GPStructure, Group, Selection, kernel_at
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, join
from pymc_mogp.solvers.factor import square_root
from pymc_mogp.solvers.latent import Normals, dense_latent, factor_size
from pymc_mogp.solvers.posterior import Posterior, draw_linear


class Parameters(NamedTuple):
    """The arguments of `Solver.evaluate` after `residual` and `noise_per_value`, as graphs."""

    values: Sequence[TensorLike]
    """Those with a gradient: what the solver needs of the hyperparameters."""
    indices: Sequence[TensorLike] = ()
    """Those without, which come last. `Observations.derive` makes them from the points."""
    order: Variable | None = None
    """The order in which it takes the points, if not their own."""


class Solver(ABC):
    """A way to work with `structure` on `observations`. Creating one is cheap."""

    name: ClassVar[str]
    reason: str = ""
    """Why it was chosen."""

    def __init__(self, structure: GPStructure, observations: Observations) -> None:
        self.structure, self.observations, self.points = structure, observations, observations.points
        self.fixed = observations.fixed
        """Whether the points can never change, nor the noise vanish, so that a narrower routine is safe."""
        self._joined: tuple[Points, Points] | None = None

    def obstacle(self) -> str | None:
        """Return why this solver does not apply, or None if it does."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """Name the structure that the solver uses."""

    @abstractmethod
    def cost(self) -> float:
        """Estimate the seconds of one value and gradient, on one core."""

    def compilation(self) -> float:
        """Estimate the seconds that a new model waits for a routine of its own."""
        return 0.0

    @abstractmethod
    def memory(self) -> float:
        """Estimate the bytes of one value and gradient."""

    @abstractmethod
    def parameters(self) -> Parameters:
        """Return the graphs whose values `evaluate` takes."""

    @property
    @abstractmethod
    def evaluate(self) -> Routine:
        """A method or a `NumbaRoutine` of ``residual, noise_per_value, *values, *indices``.

        It returns the log density, then its gradient in each argument but the indices. The density is −inf where ``C``
        is not positive definite.
        """

    @abstractmethod
    def condition(self, hyper: Hyperparameters, residual: np.ndarray, noise_per_value: np.ndarray) -> Posterior:
        """Prepare to predict."""

    @cached_property
    def residuals(self) -> tuple[Variable, Variable]:
        """`residual` and `noise_per_value`, as graphs."""
        structure, data = self.structure, self.observations
        cell, output = data.derive(lambda points: [points.cell, points.output])
        if structure.mean.levels is None:
            mean = structure.mean(data.form.symbolic_rows(data.X, "X"))[cell]
        else:
            mean = structure.mean.levels[output]
        noise = structure.noise_per_value(self.rows) if structure.white_groups else pt.zeros(cell.shape, "float64")
        if data.yerr is not None:
            noise += data.yerr.ravel()[cell] ** 2
        return folded(folded(data.y.ravel()[cell]) - mean), folded(noise)

    @cached_property
    def rows(self) -> Variable:
        """Each point's inputs and output index, ``(N, d + 1)``, as a graph."""
        [rows] = self.observations.derive(lambda points: [points.rows])
        return pt.specify_shape(rows, (None, self.observations.form.columns + 1))

    def bound(self, observations: Observations, bind: Bind) -> Self:
        """Return this solver for the same points, as PyMC's inputs to a log density hold them."""
        solver = copy.copy(self)
        solver.observations = observations
        solver.fixed = observations.fixed and not self.structure.noise_can_vanish(bind)
        for graph in ("residuals", "rows"):
            vars(solver).pop(graph, None)
        return solver

    def log_density(self) -> Variable:
        """Return the graph in which one Op calls `evaluate`, for the value and all gradients."""
        values, indices, order = self.parameters()
        residuals = self.residuals if order is None else [graph[order] for graph in self.residuals]
        return log_density(self.evaluate, [*residuals, *values], indices)

    def posterior(self, hyper: Hyperparameters) -> Posterior:
        """Condition on the observations."""
        return self.condition(hyper, *map(hyper.value, self.residuals))

    def linear_parameters(self) -> tuple[Variable, Variable]:
        """Return the prior covariance of the linear terms' coefficients, and each point's monomials, ``(N, m)``."""
        linear = self.structure.linear
        [monomials] = self.observations.derive(lambda points: [linear.at_points(points)])
        return linear.covariance(), monomials

    def latent_cost(self) -> float:
        """Estimate the seconds of one value and gradient of `latent`."""
        n = factor_size(self.structure, self.points)
        return 1e-5 + len(self.structure.groups) * (2e-8 * n**2 + 8e-11 * n**3)

    def latent_memory(self) -> float:
        """Estimate the bytes of one value and gradient of `latent`."""
        return 64.0 * len(self.structure.groups) * factor_size(self.structure, self.points) ** 2

    def latent(self, normals: Normals, jitter: float) -> Variable:
        """Return the sum of the groups at the points, as a linear map of standard normal variables."""
        return dense_latent(self.structure, self.observations, normals, jitter)

    def draw_components(
        self,
        hyper: Hyperparameters,
        structure: GPStructure,
        components: Selection,
        points: Points,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Draw `components` at any `points` from the prior. `structure` has terms of this solver's own."""
        smooth = self.draw(hyper, structure.select(components), points, rng)
        return smooth + draw_linear(hyper, structure.linear, components, points, rng)

    def draw(
        self, hyper: Hyperparameters, groups: Sequence[Group], points: Points, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the sum of `groups` at any `points` from the prior."""
        total = np.zeros(len(points))
        for group in groups:
            total += self.draw_group(hyper, group, points, rng)
        return total

    def draw_group(self, hyper: Hyperparameters, group: Group, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw one group. A square root of ``B ⊗ K`` is the product of theirs."""
        size = len(points if group.per_row else points.inputs)
        reserve(48.0 * size**2, f"A joint draw at {size:,} points", "`predict_posterior` works in chunks.")
        root, mixing = square_root(kernel_at(hyper, group, points)), square_root(hyper.value(group.B))
        values = root @ (rng.standard_normal((root.shape[1], mixing.shape[1])) @ mixing.T)
        return values[np.arange(size) if group.per_row else points.position, points.output]

    def conditional_draw(
        self, hyper: Hyperparameters, components: Selection, new: Points, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw `components` at `new` given the data: a prior draw, corrected by one solve.

        This is Matheron's rule (Wilson et al. 2020, "Efficiently sampling functions from Gaussian process posteriors").
        """
        if self._joined is None or self._joined[0] is not new:
            self._joined = new, join(self.points, new)
        structure, joint, count = self.structure, self._joined[1], len(self.points)
        residual, noise_per_value = map(hyper.value, self.residuals)
        wanted = joint.in_cell_order(self.draw_components(hyper, structure, components, joint, rng))
        rest = self.draw_components(hyper, structure, structure.components - components, self.points, rng)
        rest += draw_noise(hyper, structure, self.points, noise_per_value, rng)
        posterior = self.condition(hyper, residual - wanted[:count] - rest, noise_per_value)
        return wanted[count:] + posterior.predict(components, new, "mean")[0]


def draw_noise(
    hyper: Hyperparameters,
    structure: GPStructure,
    points: Points,
    noise_per_value: np.ndarray | float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the noise at `points`."""
    noise = np.sqrt(hyper.value(structure.variances)[points.output] + noise_per_value) * rng.standard_normal(
        len(points)
    )
    if structure.noise_cov is not None:
        root = square_root(hyper.value(structure.noise_cov))
        shared = rng.standard_normal((points.site[-1] + 1, root.shape[1])) @ root.T
        noise += shared[points.site, points.output]
    return noise


def add_noise(
    C: np.ndarray, hyper: Hyperparameters, structure: GPStructure, points: Points, noise_per_value: np.ndarray | float
) -> np.ndarray:
    """Add the covariance of the noise at `points` to `C`, in place."""
    C.flat[:: len(C) + 1] += hyper.value(structure.variances)[points.output] + noise_per_value
    if structure.noise_cov is not None:
        i, j = np.nonzero(points.site[:, None] == points.site)
        C[i, j] += hyper.value(structure.noise_cov)[points.output[i], points.output[j]]
    return C
