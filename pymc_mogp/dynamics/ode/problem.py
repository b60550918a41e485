"""An initial value problem with its solver's settings, and its solution at one value of the parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.backends.machine import TooLargeError, reserve
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.data.points import Points
from pymc_mogp.dynamics.ode.field import VectorField
from pymc_mogp.dynamics.ode.forward import forward
from pymc_mogp.dynamics.ode.march import MOST_STEPS
from pymc_mogp.dynamics.ode.smoother import perturber, smoother
from pymc_mogp.dynamics.ode.tape import EXHAUSTED, SENSITIVE, SINGULAR, SOLVED, STEP, STRAYED, columns

Array = np.ndarray

_FAILURES = {
    SINGULAR: "At these parameters the solution blows up, or `rhs` or its Jacobian is not finite, near t = {:g}.",
    EXHAUSTED: "At these parameters the ODE has used up `max_steps` by t = {:g}. Raise `max_steps` or `tol`.",
    SENSITIVE: "At these parameters the solution is chaotic, or too sensitive for any grid, by t = {:g}.",
    STRAYED: "The data pull the solution to where the grid is too coarse. Raise `substeps`, or lower `diffusion`.",
}


class SolverError(ArithmeticError):
    """The ODE could not be solved as far as it was needed."""


class TimePoints(NamedTuple):
    """Points in order of time. A query of output ``o`` has the output ``p + o``."""

    times: Array
    output: Array
    values: Array
    variances: Array


def times_of(points: Points) -> Array:
    """Return each point's time."""
    return points.inputs[points.position, 0]


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    """The arguments of `ODEGP`, checked."""

    field: VectorField
    t0: float
    order: int
    substeps: float
    diffusion: Variable
    tol: float
    max_steps: int

    @property
    def graphs(self) -> list[Variable]:
        """Tensors that between them reach every model variable that the solution depends on."""
        return [self.field.u0, self.field.theta, self.field.fixed, self.diffusion]

    def settings(self, times: Array, most: float = np.inf) -> Array:
        """Return the settings of a pass with `substeps` base steps for each of the distinct `times`, or for `most`."""
        later = times[times > self.t0]
        step = (later.max() - self.t0) / (self.substeps * min(len(later), most)) if len(later) else 1.0
        return np.array([self.t0, step, self.tol, self.max_steps, 1.0, *np.zeros(self.field.outputs)])

    def positions(self, times: Array, settings: Array) -> Array:
        """Return sorted `times` in base steps from `t0`. One that misses a node only by rounding is put on it."""
        if times[0] < self.t0:
            raise ValueError(f"The solution starts at t0={self.t0:g}, but a time of {times[0]:g} was given.")
        positions = (times - self.t0) / settings[STEP]
        work = f"A grid of {positions[-1]:,.0f} steps"
        way_out = "Lower `substeps`, or stay closer to `t0`."
        if positions[-1] >= MOST_STEPS:
            raise TooLargeError(f"{work} is more than the limit of {MOST_STEPS:,}. {way_out}")
        reserve(16.0 * columns(self.field.outputs, self.order).width * (positions[-1] + self.max_steps), work, way_out)
        nearest = np.round(positions)
        return np.where(np.abs(positions - nearest) <= 1e-14 * nearest, nearest, positions)

    def grid(self, points: Points) -> list[Array]:
        """Return the settings for the data at `points`, and their positions, outputs and cells."""
        settings = self.settings(points.inputs[:, 0])
        return [settings, self.positions(times_of(points), settings), points.output.astype(np.int32), points.cell]

    def rate(self, diffusion: Tensor, settings: Tensor) -> Tensor:
        """Return the variance factor of a base step, ``κ h^(2q+1)``, from arrays or tensors."""
        return diffusion * settings[STEP] ** (2 * self.order + 1)


class ODESolution:
    """The problem conditioned on `series`.

    Raises
    ------
    SolverError
    """

    def __init__(
        self, problem: InitialValueProblem, hyper: Hyperparameters, settings: Array, series: TimePoints
    ) -> None:
        field, self.settings, self.variances = problem.field, settings, series.variances
        self.size = (field.outputs, problem.order)
        self.output = series.output.astype(np.int32)
        u0, theta, fixed, diffusion = map(hyper.value, problem.graphs)
        given = u0, theta, problem.rate(diffusion, settings), series.variances, series.values, fixed, settings
        addresses = np.array([field.compiled.forward.address])
        positions = problem.positions(series.times, settings)
        plan, self.nodes, self.rows, (_, status) = NumbaRoutine(forward, *self.size)(
            *given, positions, self.output, addresses
        )
        if status != SOLVED:
            time = plan[-1, columns(*self.size).z + field.outputs] if len(plan) else problem.t0
            raise SolverError(_FAILURES[status].format(time))

    def smooth(self, rank: Array) -> tuple[Array, Array]:
        """Return the points' first and second moments, for blocks given by `rank`. See `smoother`."""
        return self._smooth(self.nodes, self.rows, rank)

    def draw(self, rng: np.random.Generator) -> Array:
        """Return an array that holds a joint draw at the queries."""
        normals = rng.standard_normal((len(self.nodes) + len(self.rows), self.size[0] * (self.size[1] + 1) + 1))
        nodes, rows = NumbaRoutine(perturber, *self.size)(
            self.nodes, self.rows, self.settings, self.output, self.variances, normals
        )
        return self._smooth(nodes, rows, np.full(len(self.rows), -1))[0]

    def _smooth(self, nodes: Array, rows: Array, rank: Array) -> tuple[Array, Array]:
        width = np.array([rank.max() + 1])
        return NumbaRoutine(smoother, *self.size)(nodes, rows, self.settings, self.output, rank, width)  # type: ignore[return-value]
