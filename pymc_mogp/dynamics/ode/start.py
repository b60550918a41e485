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
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import applys_between
from scipy.optimize import minimize

from pymc_mogp.backends.evaluate import At
from pymc_mogp.backends.interpret import interpreted
from pymc_mogp.backends.progress import track
from pymc_mogp.dynamics.ode.density import SETTINGS, CoarseGridWarning
from pymc_mogp.dynamics.ode.problem import Solution
from pymc_mogp.dynamics.ode.process import Trajectory, queries
from pymc_mogp.dynamics.ode.tape import BUDGET, LONGEST, POSITION, SLACK
from pymc_mogp.models.trace import at_point, hyperparameters
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.points import arrange

Array = np.ndarray

STAGES = (1e-2, 1e-4, 1e-6, 1e-8, 0.0)
"""The slack between one time of the data and the next, as a variance, over the square of each output's spread."""
_HIDDEN = 1e-2  # of that for an unobserved output, which could otherwise be bent to explain anything


class _Search:
    """A model's log density on the sampler's scale, with slack in `laws`, and a point that climbs it."""

    def __init__(self, model: pm.Model, laws: list[Trajectory], start: Mapping[str, Any] | None) -> None:
        self.moving, values = model.continuous_value_vars, model.value_vars
        if not self.moving:
            raise ValueError("The model has no continuous free variables, so there is no start to find.")
        if unknown := set(start or ()) - {*model.named_vars, *(value.name for value in values)}:
            raise ValueError(f"`start` names `{unknown.pop()}`, which is not a variable of the model.")
        initial = make_initial_point_fn(model=model, overrides=start, jitter_rvs=set(), return_transformed=True)(0)
        self.point = {value.name: initial[value.name] for value in values}
        logp = model.logp()
        calls = {getattr(node.op, "routine", None): node for node in applys_between([], [logp])}
        settings, loose = [pt.dvector() for _ in laws], {}
        for node, own in zip((calls[law.routine] for law in laws), settings, strict=True):
            loose[node.outputs[0]] = node.op(*node.inputs[:SETTINGS], own, *node.inputs[SETTINGS + 1 :])[0]
        logp = graph_replace(logp, loose)
        logp = rewrite_graph(logp, ("canonicalize", "stabilize"), in2out(local_check_parameter_to_ninf_switch))
        gradient = pt.concatenate([part.ravel() for part in pytensor.grad(logp, self.moving)])
        self.function = interpreted([*values, *settings], [logp, gradient])
        self.x, self.layout = DictToArrayBijection.map({value.name: self.point[value.name] for value in self.moving})
        transformed = [model.rvs_to_transforms[model.values_to_rvs[value]] is not None for value in self.moving]
        self.widest = np.repeat(np.where(transformed, 1.0, np.inf), [self.point[v.name].size for v in self.moving])
        self.widths = np.where(np.isinf(self.widest) & (self.x != 0), np.abs(self.x), 1.0) / 100

    def at(self, x: Array) -> dict[str, Array]:
        """Return the point with the continuous values `x`."""
        return DictToArrayBijection.rmap(RaveledVars(x, self.layout), self.point)

    def height(self, x: Array, settings: list[Array]) -> tuple[float, Array]:
        """Return the log density and its gradient, or −inf and zeros."""
        logp, gradient = self.function(*self.at(x).values(), *settings)
        return (float(logp), gradient) if np.isfinite(logp + gradient.sum()) else (-np.inf, np.zeros(len(x)))

    def climb(self, settings: list[Array], gain: float, runs: int) -> None:
        """Run L-BFGS, in units of the density's width along each axis, `runs` times or until one wins under `gain`."""
        for _ in range(runs):
            base, slope = self.height(self.x, settings)
            for k, step in enumerate(np.diag(1e-3 * self.widths)):
                curvature = abs(self.height(self.x + step, settings)[1][k] - slope[k]) / step[k]
                self.widths[k] = min(curvature**-0.5, self.widest[k]) if curvature else self.widths[k]

            def descent(z: Array, base: float = base) -> tuple[float, Array]:
                logp, gradient = self.height(self.x + self.widths * z, settings)
                return (base - logp if logp > -np.inf else 1.0), -gradient * self.widths

            options = {"maxcor": 30, "ftol": 0.0, "gtol": gain, "maxiter": 100}
            found = minimize(descent, np.zeros(len(self.x)), jac=True, method="L-BFGS-B", options=options)
            self.x = self.x + self.widths * found.x
            if found.fun > -gain:
                break


def _loosened(law: Trajectory, at: At, stage: float) -> Array:
    """Return the settings of `law` for a stage that starts from `at`."""
    (points, settings, series), p = law.observed(at), law.form.outputs
    everywhere = arrange(Form(p, 1, wide=True), "t", points.inputs)
    solution = Solution(law.problem, at, settings, queries(everywhere, p))
    solved, steps = solution.smooth(np.full(len(everywhere), -1))[0], len(solution.nodes)
    if stage:
        # The data may lead the solution anywhere, so the grid is fine everywhere.
        settings[LONGEST] = 2.0 ** -max(np.ceil(np.log2(2 * steps / max(solution.nodes[-1, POSITION], 1))), 0)
        settings[BUDGET] = 20 * steps + 1000
    for o in range(p):
        data = series.values[points.output == o]
        variance = (len(data) and data.var()) or _HIDDEN * solved[everywhere.output == o].var()
        settings[SLACK + o] = stage * variance / law.problem.substeps
    return settings


def find_start(
    model: pm.Model, own: Trajectory, start: Mapping[str, Any] | None, progressbar: bool
) -> dict[str, Array]:
    """Return the peak of `model`, which holds the law `own`. See `ODEGP.find_start`."""
    everywhere = (getattr(variable.owner.op, "law", None) for variable in model.observed_RVs)
    laws = [own, *(law for law in everywhere if isinstance(law, Trajectory) and law is not own)]
    search, evaluators = _Search(model, laws, start), [hyperparameters(law.graphs) for law in laws]
    with warnings.catch_warnings(action="ignore", category=CoarseGridWarning):
        for stage in track(STAGES, "Finding a start", progressbar):
            points = [at_point(evaluator, search.at(search.x), model) for evaluator in evaluators]
            settings = [_loosened(law, at, stage) for law, at in zip(laws, points, strict=True)]
            if search.height(search.x, settings)[0] > -np.inf:
                search.climb(settings, *((1e-2, 3) if stage else (1e-4, 20)))
            elif not stage:
                raise ValueError("The model's log density is not finite where the search starts: pass `start`.")
    wanted = model.unobserved_value_vars
    values = interpreted(model.value_vars, wanted)(*search.at(search.x).values())
    return {variable.name: value for variable, value in zip(wanted, values, strict=True)}
