"""The `Solver` over the filters."""

import functools
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At
from pymc_mogp.backends.native import Native
from pymc_mogp.backends.ops import Mapping, Result, Routine, log_density
from pymc_mogp.solvers.base import Normals, Solver
from pymc_mogp.solvers.conditioned import Conditioned
from pymc_mogp.solvers.factor import square_root
from pymc_mogp.solvers.latent import at_points, mix
from pymc_mogp.solvers.rotation import rotation_obstacle
from pymc_mogp.solvers.statespace.atoms import KERNELS, Realisation
from pymc_mogp.solvers.statespace.colour import colour, reverse_colour
from pymc_mogp.solvers.statespace.density import joint, rotated
from pymc_mogp.solvers.statespace.smoothed import RotatedSmoothed, Series, Smoothed, steps_between
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.points import Points, starts
from pymc_mogp.structure.system import Group, same

_DRAW_JITTER = 1e-12  # of the variance: a draw's recursion has no pivoting to fall back on


def _either(p: int, fast: Native, general: Native, *arrays: np.ndarray) -> tuple:
    """The routine for ``pm.Data``, in which gaps may come and go, and the noise may vanish."""
    noise, moved = arrays[3], arrays[-2]
    if len(moved) == p * np.count_nonzero(moved) and noise.diagonal().all():
        return fast(*arrays)
    return general(*arrays)


class StateSpace(Solver):
    """``O(N D²)`` time for a state of ``D`` numbers, and ``O(N)`` memory."""

    name = "statespace"

    def obstacle(self) -> str | None:
        groups, columns = self.system.groups, len(self.system.columns)
        if columns > 1:
            return f"it needs one input column besides those of linear terms, and the kernels read {columns}"
        for factor in (factor for group in groups for factor in group.factors):
            if type(factor.kernel) not in KERNELS:
                return f"{type(factor.kernel).__name__} is not a Matérn, Exponential or Cosine kernel"
        if not groups:
            return "the covariance is only noise"
        if not all(same(group.delays, self.delays) for group in groups):
            return "the terms have different delays"
        if self.delays is not None and self.system.noise_cov is not None:
            return "delays part the values that share correlated noise"
        return None

    @property
    def column(self) -> int:
        """The input column that is the time."""
        return min(self.system.columns, default=0)

    @property
    def delays(self) -> Variable | None:
        """The delays, which all groups share."""
        return self.system.groups[0].delays

    @cached_property
    def signal(self) -> Realisation:
        """The atoms of the kernels."""
        return Realisation(self.system.groups)

    @cached_property
    def realisation(self) -> Realisation:
        """The atoms of the kernels and of correlated noise."""
        noise_cov = self.system.noise_cov
        return self.signal if noise_cov is None else Realisation(self.system.groups, noise_cov)

    @cached_property
    def separable(self) -> bool:
        """Whether each rotated output gets a filter of its own."""
        p, points = self.system.outputs, self.points
        return p > 1 and len(points) == p * (int(points.site[-1]) + 1) and not rotation_obstacle(self.system)

    @property
    def size(self) -> int:
        """``D``."""
        return len(self.signal.source) if self.separable else len(self.realisation.source) * self.system.outputs

    def describe(self) -> str:
        filters = f"{self.system.outputs} filters, each" if self.separable else "a filter"
        return f"{filters} with a state of {self.size}"

    def cost(self) -> float:
        N, D, atoms, p = len(self.points), self.size, len(self.signal.atoms), self.system.outputs
        moves = N if self.separable or self.delays is not None else int(self.points.site[-1]) + 1
        rotation = 4e-6 + 1e-7 * p**2 + 4e-10 * p**3 + 2e-10 * N * p if self.separable else 0.0
        rows = D + self.system.linear.size // (p if self.separable else 1)
        return 3e-6 + rotation + N * (4e-8 + 4e-9 * rows + 3e-10 * rows**2) + moves * (3e-8 * atoms + 1.3e-9 * D * rows)

    def memory(self) -> float:
        N, K = len(self.points), self.system.linear.size
        return (200.0 + 32.0 * K) * N + 16.0 * self.size * (self.size + K) * N**0.5

    def log_density(self, layout: Layout, residual: Variable, extra: Variable) -> Variable:
        system, p, m = self.system, self.system.outputs, len(self.system.linear.monomials)
        prior, features = self.linear_inputs(layout)
        if self.delays is None:
            order, steps, moved, output = layout.derive(self._in_time)
        else:
            times, moved, output = layout.derive(
                lambda points: [
                    points.inputs[points.position, 0] - points.inputs[0, 0],
                    points.site >= 0,
                    points.output,
                ]
            )
            times = times - self.delays[output]
            order = pt.argsort(times)
            times, output = times[order], output[order]
            steps = times - pt.concatenate([times[:1], times[:-1]])
        if self.delays is not None or self.column:  # the points come sorted by their first column
            residual, extra, features = residual[order], extra[order], features[order]
        routine: Routine = Native(joint, p, self.realisation.atoms, m)
        real, noise = self.realisation, np.eye(p) * system.variances
        if self.separable and layout.fixed:
            routine, real, noise = Native(rotated, self.signal.atoms, m), self.signal, system.noise
        elif self.separable and system.noise_cov is None:
            routine = functools.partial(_either, p, Native(rotated, real.atoms, m), Native(joint, p, real.atoms, m))
        parameters = [real.weights, real.B, real.rates, noise, steps, extra, residual, prior]
        return log_density(routine, parameters, [features, real.source, moved, output])

    def condition(self, at: At, residual: np.ndarray, extra: np.ndarray) -> Conditioned:
        real, system, points = self.signal if self.separable else self.realisation, self.system, self.points
        delays = None if self.delays is None else at.value(self.delays)
        model = real, at.value(real.weights), at.value(real.rates), at.value(real.B), delays, self.column
        variances = at.value(system.variances)[points.output] + extra
        series = Series(*model, points, variances, residual, system.linear.at_points(points))
        return (RotatedSmoothed if self.separable else Smoothed)(system, at, series)

    def latent_cost(self) -> float:
        if self.delays is not None:  # a change in the order of the times would make the map jump
            return np.inf
        slots = len(self.signal.source)
        return 1e-5 + len(self.points.inputs) * self.system.outputs * (1e-7 * len(self.signal.atoms) + 5e-9 * slots**2)

    def latent_memory(self) -> float:
        return 100.0 * len(self.points.inputs) * self.system.outputs * len(self.system.groups)

    def latent(self, layout: Layout, normals: Normals, jitter: float) -> Variable:
        if self.delays is not None:
            raise ValueError("With `delays`, `prior` needs the dense solver: the order of the times may change.")
        groups, p = self.system.groups, self.system.outputs
        [steps] = layout.derive(lambda points: [steps_between(self._times(points)[0])])
        Z, parts = normals((len(groups), p, steps.shape[0])), []
        for k, group in enumerate(groups):
            real = self._alone(group)
            routines = Native(colour, real.atoms, jitter), Native(reverse_colour, real.atoms, jitter)
            F = Mapping(*routines, [Result.like(2, Z[k])], 3)(real.weights, real.rates, Z[k], steps)
            parts.append(mix(group.B, F, p, jitter))
        return at_points(sum(parts), layout, p, lambda points: self._times(points)[1])

    def draw_group(self, at: At, group: Group, points: Points, rng: np.random.Generator) -> np.ndarray:
        real, mixing = self._alone(group), square_root(at.value(group.B))
        times, position = self._times(points)
        if group.delays is not None:
            shifted = times[position] - times[0] - at.value(group.delays)[points.output]
            times, position = np.unique(shifted, return_inverse=True)
        Z = rng.standard_normal((mixing.shape[1], len(times)))
        [F] = Native(colour, real.atoms, _DRAW_JITTER)(
            at.value(real.weights), at.value(real.rates), Z, steps_between(times)
        )
        return (mixing @ F)[points.output, position]

    def _times(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct times, sorted, and each point's place among them."""
        if points.inputs.shape[1] == 1:
            return points.inputs[:, 0], points.position
        times, place = np.unique(points.inputs[:, self.column], return_inverse=True)
        return times, place[points.position]

    def _in_time(self, points: Points) -> list[np.ndarray]:
        """Return the order of the points in time, and then in that order `steps`, `moved` and `output`."""
        times = points.inputs[points.position, self.column]
        order = np.argsort(times, kind="stable")
        return [order, steps_between(times[order]), starts(points.site[order]), points.output[order]]

    @cached_property
    def _realised(self) -> dict[Group, Realisation]:
        return {}

    def _alone(self, group: Group) -> Realisation:
        if group not in self._realised:
            self._realised[group] = Realisation([group])
        return self._realised[group]
