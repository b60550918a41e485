"""A staged search for the posterior's peak.

The likelihood of an oscillating or unstable ODE has many local peaks, as a solution that has drifted out of phase
says nothing about the way back. With slack in the equation the filter follows the data, and the likelihood only
compares short stretches. So the search starts with much slack and takes it away in stages. The graphs are
interpreted, since the compiled filter does nearly all of the work.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace
from pytensor.graph.traversal import applys_between

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.backends.progress import track
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.points import arrange
from pymc_mogp.dynamics.ode.density import SETTINGS, CoarseGridWarning
from pymc_mogp.dynamics.ode.problem import ODESolution, SolverError
from pymc_mogp.dynamics.ode.tape import BUDGET, LONGEST, POSITION, SLACK
from pymc_mogp.dynamics.ode.trajectory import Trajectory, queries
from pymc_mogp.inference.objective import Objective
from pymc_mogp.inference.peak import maximise
from pymc_mogp.models.trace import at_point

Array = np.ndarray

STAGES = (1e-2, 1e-4, 1e-6, 1e-8, 0.0)
"""The slack between one time of the data and the next, as a variance, over the square of each output's spread."""
_HIDDEN = 1e-2  # of that for an unobserved output, which could otherwise be bent to explain anything


class _Search(Objective):
    """A model's log density, with `settings` in place of those of `trajectories`, as a function of ``x / widths``.

    An ODE's parameters come in any units, and the data may fix some of them a million times better than others.
    """

    tape = None  # it would hold the first settings for good

    def __init__(self, model: pm.Model, trajectories: list[Trajectory], start: Mapping[str, Any] | None) -> None:
        if model.discrete_value_vars or not model.free_RVs:
            raise ValueError("`find_start` needs a model with free variables, all of them continuous.")
        if unknown := set(start or ()) - {*model.named_vars, *(value.name for value in model.value_vars)}:
            raise ValueError(f"`start` names `{unknown.pop()}`, which is not a variable of the model.")
        logp = model.logp()
        self.settings = [pytensor.shared(np.zeros(1)) for _ in trajectories]
        loose = {}
        calls = {getattr(node.op, "routine", None): node for node in applys_between([], [logp])}
        for node, own in zip((calls[trajectory.routine] for trajectory in trajectories), self.settings, strict=True):
            loose[node.outputs[0]] = node.op(*node.inputs[:SETTINGS], own, *node.inputs[SETTINGS + 1 :])[0]
        super().__init__(model, graph_replace(logp, loose))
        initial = make_initial_point_fn(model=model, overrides=start, jitter_rvs=set(), return_transformed=True)
        self.x = self.vector(initial(0))
        transformed = [model.rvs_to_transforms[variable] is not None for variable in model.free_RVs]
        self.widest = np.repeat(np.where(transformed, 1.0, np.inf), [value.size for value in self.centre.values()])
        self.widths = np.where(np.isinf(self.widest) & (self.x != 0), np.abs(self.x), 1.0) / 100

    def __call__(self, z: Array) -> tuple[float, Array]:
        logp, gradient = super().__call__(z * self.widths)
        return logp, gradient * self.widths

    def advance(self, gain: float, runs: int) -> float:
        """Maximise from `x`, with new widths for each of `runs`, until one wins under `gain`. Return the density."""
        for _ in range(runs):
            z = self.x / self.widths
            base, slope = self(z)
            if base == -np.inf:
                return base
            curvature = np.abs([self(z + 0.1 * unit)[1][k] - slope[k] for k, unit in enumerate(np.eye(len(z)))]) / 0.1
            self.widths = np.minimum(self.widths / np.where(curvature, curvature, 1.0) ** 0.5, self.widest)
            z, logp = maximise(self, self.x / self.widths, gain, 100 + 20 * len(z))
            self.x = z * self.widths
            if logp < base + gain:
                break
        return logp


def _loosened(trajectory: Trajectory, hyper: Hyperparameters, stage: float) -> Array:
    """Return the settings of `trajectory` for a stage that starts from `hyper`."""
    points, settings, series = trajectory.observed(hyper)
    p = trajectory.form.outputs
    everywhere = arrange(InputFormat(p, 1, wide=True), "t", points.inputs)
    solution = ODESolution(trajectory.problem, hyper, settings, queries(everywhere, p))
    solved, steps = solution.smooth(np.full(len(everywhere), -1))[0], len(solution.nodes)
    if stage:
        # The data may lead the solution anywhere, so the grid is fine everywhere.
        settings[LONGEST] = 2.0 ** -max(np.ceil(np.log2(2 * steps / max(solution.nodes[-1, POSITION], 1))), 0)
        settings[BUDGET] = 20 * steps + 1000
    for o in range(p):
        data = series.values[points.output == o]
        variance = (len(data) and data.var()) or _HIDDEN * solved[everywhere.output == o].var()
        settings[SLACK + o] = stage * variance / trajectory.problem.substeps
    return settings


def find_start(
    model: pm.Model, own: Trajectory, start: Mapping[str, Any] | None, progressbar: bool
) -> dict[str, Array]:
    """Return the peak of `model`, which holds `own`. See `ODEGP.find_start`."""
    everywhere = (getattr(variable.owner.op, "distribution", None) for variable in model.observed_RVs)
    trajectories = [
        own,
        *(trajectory for trajectory in everywhere if isinstance(trajectory, Trajectory) and trajectory is not own),
    ]
    search = _Search(model, trajectories, start)

    def loosen(stage: float) -> None:
        for trajectory, settings in zip(trajectories, search.settings, strict=True):
            settings.set_value(_loosened(trajectory, at_point(trajectory.graphs, search.point(search.x), model), stage))

    solvable = search.x
    with warnings.catch_warnings(action="ignore", category=CoarseGridWarning):
        for stage in track(STAGES, "Finding a start", progressbar):
            try:
                loosen(stage)
            except SolverError:  # the last stage ended where only its slack gave a solution
                search.x = solvable
                loosen(stage)
            solvable = search.x
            logp = search.advance(1e-2, 3) if stage else search.advance(1e-7, 4)
    if logp == -np.inf:
        raise ValueError("The model's log density is not finite where the search starts: pass `start`.")
    values, point = model.value_vars, search.point(search.x)
    wanted = model.unobserved_value_vars
    found = Interpreted(values, wanted)(*(point[value.name] for value in values))
    return {variable.name: value for variable, value in zip(wanted, found, strict=True)}
