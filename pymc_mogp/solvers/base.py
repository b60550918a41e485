"""What every solver answers.

The log density and the latent function are graphs, for samplers. Everything else is NumPy, at one value of the
hyperparameters. Vectors follow the order of `Points`. ``C`` is the noisy covariance of the training points without
the linear terms, `residual` their values less the mean, and `extra` the noise variance that is not in ``System.noise``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends import machine
from pymc_mogp.backends.evaluate import At
from pymc_mogp.solvers.conditioned import Conditioned, draw_linear
from pymc_mogp.solvers.factor import square_root
from pymc_mogp.solvers.latent import dense_latent, factor_size
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.points import Points, join
from pymc_mogp.structure.system import Group, Selection, System, kernel_at

Normals = Callable[[tuple], Variable]
"""Creates the model's standard normal variables, given their shape."""


class TooLargeError(MemoryError, ValueError):
    """The work would need more than half of the memory that the process may use."""


def memory_limit() -> float:
    """Return the bytes that one computation may take."""
    return machine.memory() / 2


def reserve(size: float, work: str, way_out: str) -> None:
    """Refuse `work` of `size` bytes at once, before the system would kill the process."""
    if size > 1e8 and size > memory_limit():
        raise TooLargeError(
            f"{work} needs about {size / 1e9:,.0f} GB of memory, and the limit is half of what there is, "
            f"{memory_limit() / 1e9:,.0f} GB. {way_out}"
        )


class Solver(ABC):
    """A way to work with `system` at the training `points`. Creating one is cheap."""

    name: ClassVar[str]

    def __init__(self, system: System, points: Points) -> None:
        self.system, self.points = system, points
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

    @abstractmethod
    def memory(self) -> float:
        """Estimate the bytes of one value and gradient."""

    @abstractmethod
    def log_density(self, layout: Layout, residual: Variable, extra: Variable) -> Variable:
        """Return the log density, which is −inf where ``C`` is not positive definite."""

    @abstractmethod
    def condition(self, at: At, residual: np.ndarray, extra: np.ndarray) -> Conditioned:
        """Prepare to predict."""

    def linear_inputs(self, layout: Layout) -> tuple[Variable, Variable]:
        """Return the prior covariance of the linear terms' coefficients, and each point's monomials, ``(N, m)``."""
        linear = self.system.linear
        [features] = layout.derive(lambda points: [linear.at_points(points)])
        return linear.covariance(), features

    def latent_cost(self) -> float:
        """Estimate the seconds of one value and gradient of `latent`."""
        n = factor_size(self.system, self.points)
        return 1e-5 + len(self.system.groups) * (2e-8 * n**2 + 8e-11 * n**3)

    def latent_memory(self) -> float:
        """Estimate the bytes of one value and gradient of `latent`."""
        return 64.0 * len(self.system.groups) * factor_size(self.system, self.points) ** 2

    def latent(self, layout: Layout, normals: Normals, jitter: float) -> Variable:
        """Return the sum of the groups at the points, as a linear map of standard normal variables."""
        return dense_latent(self.system, layout, normals, jitter)

    def draw_components(
        self, at: At, system: System, components: Selection, points: Points, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw `components` at any `points` from the prior. `system` has terms of this solver's own."""
        smooth = self.draw(at, system.select(components), points, rng)
        return smooth + draw_linear(at, system.linear, components, points, rng)

    def draw(self, at: At, groups: Sequence[Group], points: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw the sum of `groups` at any `points` from the prior."""
        total = np.zeros(len(points))
        for group in groups:
            total += self.draw_group(at, group, points, rng)
        return total

    def draw_group(self, at: At, group: Group, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Draw one group. A square root of ``B ⊗ K`` is the product of theirs."""
        size = len(points if group.per_row else points.inputs)
        reserve(48.0 * size**2, f"A joint draw at {size:,} points", "`predict_posterior` works in chunks.")
        root, mixing = square_root(kernel_at(at, group, points)), square_root(at.value(group.B))
        values = root @ (rng.standard_normal((root.shape[1], mixing.shape[1])) @ mixing.T)
        return values[np.arange(size) if group.per_row else points.position, points.output]

    def conditional_draw(
        self,
        at: At,
        residual: np.ndarray,
        extra: np.ndarray,
        components: Selection,
        new: Points,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Draw `components` at `new` given the data: a prior draw, corrected by one solve (Matheron's rule)."""
        if self._joined is None or self._joined[0] is not new:
            self._joined = new, join(self.points, new)
        system, joint, count = self.system, self._joined[1], len(self.points)
        wanted = joint.in_cell_order(self.draw_components(at, system, components, joint, rng))
        rest = self.draw_components(at, system, system.components - components, self.points, rng)
        rest += draw_noise(at, system, self.points, extra, rng)
        conditioned = self.condition(at, residual - wanted[:count] - rest, extra)
        return wanted[count:] + conditioned.predict(components, new, "mean")[0]


def draw_noise(at: At, system: System, points: Points, extra: Any, rng: np.random.Generator) -> np.ndarray:
    """Draw the noise at `points`."""
    noise = np.sqrt(at.value(system.variances)[points.output] + extra) * rng.standard_normal(len(points))
    if system.noise_cov is not None:
        root = square_root(at.value(system.noise_cov))
        shared = rng.standard_normal((points.site[-1] + 1, root.shape[1])) @ root.T
        noise += shared[points.site, points.output]
    return noise


def add_noise(C: np.ndarray, at: At, system: System, points: Points, extra: Any) -> np.ndarray:
    """Add the covariance of the noise at `points` to `C`, in place."""
    C.flat[:: len(C) + 1] += at.value(system.variances)[points.output] + extra
    if system.noise_cov is not None:
        i, j = np.nonzero(points.site[:, None] == points.site)
        C[i, j] += at.value(system.noise_cov)[points.output[i], points.output[j]]
    return C
