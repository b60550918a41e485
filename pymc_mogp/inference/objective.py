"""A model's log posterior density on the sampler's scale, as a function of one vector.

Nothing is compiled for it. The solvers' routines are compiled once per machine, and the graph around them is played
from a tape or, if it is large, interpreted.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression
from pymc.logprob.abstract import _logprob_helper
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pytensor.graph import Variable, graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out

from pymc_mogp.backends.interpret import BUILDING, Interpreted
from pymc_mogp.backends.tape.record import record
from pymc_mogp.backends.tape.tape import Tape

Point = dict[str, np.ndarray]
"""Values on the sampler's scale, by the name of the value variable."""

type Tick = Callable[[], None]
type Shapes = dict[Variable, tuple[int, ...]]


def named_logp(model: pm.Model) -> Variable:
    """Return ``model.logp()`` for a model of named distributions whose transforms have fixed bounds.

    PyMC looks through each graph for derived distributions, which takes longer than a small fit.
    """
    values, terms = {}, list(model.potentials)
    for variable in model.basic_RVs:
        value, transform = model.rvs_to_values[variable], model.rvs_to_transforms.get(variable)
        if transform is not None:
            terms.append(transform.log_jac_det(value, *variable.owner.inputs))
            value = transform.backward(value, *variable.owner.inputs)
        values[variable] = value
        terms.append(_logprob_helper(variable, value))
    return graph_replace(pt.add(*(term.sum() for term in terms)), values, strict=False)


class Density:
    """The graph `logp` and its gradient, as a function of one vector that lists the variables of `shapes`.

    Where either is not finite they are −inf and zero. `tick` hears of each call. With a `mode` PyTensor compiles it.
    """

    def __init__(self, shapes: Shapes, logp: Variable, tick: Tick | None = None, mode: str | None = None) -> None:
        self.shapes, self.logp, self.tick, self.mode = shapes, logp, tick, mode
        self.size = sum(map(math.prod, shapes.values()))

    @cached_property
    def tape(self) -> Tape | None:
        """The tape of `logp`, if it has one."""
        return None if self.mode else record(self.shapes, [self.logp])

    def split[T: (np.ndarray, Variable)](self, x: T) -> list[T]:
        """Return the value of each variable, given the vector."""
        ends = [0, *itertools.accumulate(map(math.prod, self.shapes.values()))]
        return [x[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], self.shapes.values(), strict=False)]

    def at(self, graphs: Sequence[Variable], x: Variable) -> list[Variable]:
        """Return `graphs`, which are of the variables, at the symbolic vector `x`."""
        parts = zip(self.shapes, self.split(x), strict=True)
        return graph_replace(graphs, {old: part.astype(old.dtype) for old, part in parts}, strict=False)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if self.tick:
            self.tick()
        if self.tape:
            logp, gradient = self.tape.with_gradient(x)
        else:
            value, *parts = self._function(*self.split(x))
            logp, gradient = float(value), np.concatenate([np.ravel(part) for part in parts], dtype=float)
        return (logp, gradient) if math.isfinite(logp) and np.isfinite(gradient).all() else (-np.inf, np.zeros(len(x)))

    @cached_property
    def _function(self) -> Callable:
        checks, inputs = in2out(local_check_parameter_to_ninf_switch), list(self.shapes)
        with BUILDING:
            logp = rewrite_graph(self.logp, ("canonicalize", "stabilize"), checks, clone=True)
            outputs = [logp, *pytensor.grad(logp, inputs, disconnected_inputs="ignore")]
        function = Interpreted(inputs, outputs, trust_input=True)
        return function.compiled(self.mode) if self.mode else function


class Objective(Density):
    """A density of the value variables of `model`."""

    def __init__(self, model: pm.Model, logp: Variable, tick: Tick | None = None, mode: str | None = None) -> None:
        self.model = model
        known = all(None not in value.type.shape for value in model.value_vars)
        shapes = {value: value.type.shape if known else self.centre[value.name].shape for value in model.value_vars}
        super().__init__(shapes, logp, tick, mode)

    @cached_property
    def centre(self) -> Point:
        """The point amid the priors."""
        return self.initial({})[0]

    def initial(self, initvals: Mapping, seeds: Iterable[int] = (0,)) -> list[Point]:
        """Return a point for each seed. `initvals` are as for ``pm.sample``; other variables lie amid their priors."""
        model = self.model
        graphs = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=convert_str_to_rv_dict(model, initvals),
            return_transformed=True,
        )
        graphs = replace_rng_nodes(graphs)
        function, points = Interpreted([], graphs), []
        for seed in seeds:
            reseed_rngs(find_rng_nodes(graphs), seed)
            points.append(dict(zip((value.name for value in model.value_vars), function(), strict=True)))
        return points

    def vector(self, point: Point) -> np.ndarray:
        """Flatten `point`."""
        return np.concatenate([np.ravel(point[value.name]) for value in self.shapes], dtype=float)

    def point(self, x: np.ndarray) -> Point:
        """Undo `vector`."""
        return {value.name: part for value, part in zip(self.shapes, self.split(x), strict=True)}
