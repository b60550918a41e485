"""The peak of a model's posterior on the sampler's scale, and the evidence around it.

The graphs are interpreted. The solvers' routines are compiled once per machine and do nearly all of the work,
so trying another model costs no compilation.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.initial_point import make_initial_point_expression
from pytensor.graph import Variable
from scipy.optimize import OptimizeResult, minimize

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.data.labels import label_array

Point = dict[str, np.ndarray]
"""Values on the sampler's scale, by the name of the value variable."""

_PATIENCE = 5  # steps over which the gain is taken
_FLATTEST = 0.1  # of the curvature: no prior is wider


class Objective:
    """A model's log posterior density and its gradient, as a function of one vector.

    `tick` hears of each call. `logp` is a graph of the value variables to use in place of ``model.logp()``.
    """

    def __init__(self, model: pm.Model, tick: Callable[[], None], logp: Variable | None = None) -> None:
        self.tick = tick
        values = [model.rvs_to_values[variable] for variable in model.free_RVs]
        centres = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies={},
            return_transformed=True,
        )
        self.centre: Point = dict(zip((value.name for value in values), Interpreted([], centres)(), strict=True))
        self.layout = DictToArrayBijection.map(self.centre).point_map_info
        logp = model.logp() if logp is None else logp
        self.function = Interpreted(values, [logp, *pytensor.grad(logp, values)], trust_input=True)

    def vector(self, point: Point) -> np.ndarray:
        """Flatten `point`."""
        return DictToArrayBijection.map({name: point[name] for name in self.centre}).data

    def point(self, x: np.ndarray) -> Point:
        """Undo `vector`."""
        return DictToArrayBijection.rmap(RaveledVars(x, self.layout))

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self.tick()
        logp, *parts = self.function(*self.point(x).values())
        gradient = np.concatenate([part.ravel() for part in parts])
        return (float(logp), gradient) if np.isfinite(logp + gradient.sum()) else (-np.inf, np.zeros(len(x)))

    def log_volume(self, peak: np.ndarray) -> float:
        """Return what Laplace's approximation adds to the density at the `peak` to give the log evidence."""
        gradient, step = self(peak)[1], 1e-3
        hessian = np.array([gradient - self(peak + step * unit)[1] for unit in np.eye(len(peak))]) / step
        return float(np.log(2 * np.pi / np.maximum(np.linalg.eigvalsh(hessian + hessian.T) / 2, _FLATTEST)).sum() / 2)


def maximise(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    gain: float = 0.01,
    calls: int = 15_000,
    bounds: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Return the peak of `function`, which gives a value and a gradient, and its value there, by L-BFGS.

    It stops when several steps together add less than `gain`, or after `calls`. `bounds` is ``(len(start), 2)``.
    """
    base, gains = function(start)[0], [0.0]
    if base == -np.inf:
        return start, base

    def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(start + step)
        return (base - value if value > -np.inf else 1e3), -gradient  # the line search cannot retreat from ∞

    def stop(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun)
        if len(gains) > _PATIENCE and gains[-1] - gains[-1 - _PATIENCE] < gain:
            raise StopIteration

    steps = None if bounds is None else bounds - start[:, None]
    options = {"maxcor": 50, "ftol": 0.0, "gtol": gain / 10, "maxfun": calls}
    found = minimize(descent, 0 * start, jac=True, method="L-BFGS-B", bounds=steps, callback=stop, options=options)
    return start + found.x, base - found.fun


def as_trace(model: pm.Model, point: Point) -> xr.DataTree:
    """Return a trace whose posterior is the one draw `point`."""
    variables = [*model.free_RVs, *model.deterministics]
    function = Interpreted(model.value_vars, [pt.as_tensor(x) for x in model.replace_rvs_by_values(variables)])
    arrays: dict[str, tuple] = {}
    for variable, value in zip(variables, function(*(point[v.name] for v in model.value_vars)), strict=True):
        dims = model.named_vars_to_dims.get(variable.name) or [f"{variable.name}_dim_{k}" for k in range(value.ndim)]
        arrays[variable.name] = ("chain", "draw", *dims), value[None, None]
    posterior = xr.Dataset(arrays)
    coords = {dim: label_array(tuple(model.coords.get(dim, range(n)))) for dim, n in posterior.sizes.items()}
    return xr.DataTree.from_dict({"posterior": posterior.assign_coords(coords)})
