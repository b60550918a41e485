"""The values of graphs: as the data stand now, or at one value of the hyperparameters."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors
from pytensor.graph.traversal import walk
from pytensor.tensor.rewriting.shape import ShapeFeature

from pymc_mogp.backends.interpret import BUILDING, Interpreted, Tensor, unmasked

type Bind = Callable[[Variable], Variable]
"""Rewrites a graph of the model's variables in terms of what PyMC has put in their place."""


def is_random(variable: Variable) -> bool:
    """Say whether `variable` is itself a random variable."""
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def roots(graphs: Iterable[Variable], named: Collection[Variable] = ()) -> list[Variable]:
    """Return the nearest random, shared, free or `named` variables that `graphs` are computed from."""

    def is_root(variable: Variable) -> bool:
        return variable.owner is None or is_random(variable) or variable in named

    visited = walk(graphs, lambda variable: None if is_root(variable) else variable.owner.inputs)
    found = [variable for variable in visited if is_root(variable) and not isinstance(variable, Constant)]
    if labelled := [variable for variable in found if hasattr(variable.type, "dims")]:
        raise TypeError(f"`{labelled[0].name}` comes from `pymc.dims`. Use the plain distribution, with `dims=`.")
    return found


def is_constant(variable: Variable) -> bool:
    """Say whether `variable` can never change."""
    return not roots([variable])


def current_value(variable: Variable) -> np.ndarray | None:
    """Return the value of a graph of constants and ``pm.Data``, or None if it depends on anything else."""
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return np.asarray(unmasked(variable.get_value(borrow=True)))
    if all(isinstance(root, SharedVariable) for root in roots([variable])):
        return np.asarray(Interpreted([], variable)())
    return None


def known_value(variable: Variable) -> np.ndarray:
    """Return the `current_value` of a graph that is known to have one."""
    value = current_value(variable)
    assert value is not None
    return value


def is_frozen(variable: Variable) -> bool:
    """Say whether `variable` is constant, and has no named part that ``pm.do`` could replace."""
    return is_constant(variable) and not any(part.name for part in ancestors([variable]))


def folded(variable: Variable) -> Variable:
    """Return `variable`, as a constant if it `is_frozen`."""
    return pt.constant(known_value(variable)) if is_frozen(variable) else variable


def shape_of(tensor: Variable) -> tuple[int, ...]:
    """Return the present shape of `tensor`, also if a model's `dims` set it."""
    if None not in tensor.type.shape:
        return tensor.type.shape
    with BUILDING:
        graph = FunctionGraph(outputs=[tensor], features=[ShapeFeature()], clone=True)
        lengths = list(graph.shape_feature.shape_tuple(graph.outputs[0]))
    return tuple(map(int, Interpreted([], lengths)()))


class Evaluator:
    """Turns symbolic functions into numerical ones of `inputs`, building each graph once."""

    def __init__(self, inputs: Sequence[Variable]) -> None:
        self.inputs = list(inputs)
        self.functions: dict[tuple, tuple[Callable, list[int]]] = {}

    def __reduce__(self) -> tuple:
        return Evaluator, (self.inputs,)

    def function(self, symbolic: Callable, args: tuple) -> tuple[Callable, list[int]]:
        """Return the numerical form of ``symbolic(*args)``, and which of `inputs` it takes first."""
        kinds = [(a.dtype, a.shape[1:]) if isinstance(a, np.ndarray) else a for a in args]
        key = (symbolic, *kinds)
        if key not in self.functions:
            slots = {
                k: pt.tensor(dtype=a.dtype, shape=(None, *a.shape[1:]))
                for k, a in enumerate(args)
                if isinstance(a, np.ndarray)
            }
            with BUILDING:
                outputs = symbolic(*(slots.get(k, a) for k, a in enumerate(args)))
            reached = set(ancestors(outputs if isinstance(outputs, list) else [outputs], self.inputs))
            used = [k for k, variable in enumerate(self.inputs) if variable in reached]
            function = Interpreted([*(self.inputs[k] for k in used), *slots.values()], outputs, trust_input=True)
            self.functions[key] = function, used
        return self.functions[key]


class Hyperparameters:
    """One value of every hyperparameter.

    ``hyper(symbolic, *args)`` is the value of ``symbolic(*args)`` here. Arrays among `args` stand for tensors;
    the other arguments are passed as they are and must be hashable.
    """

    def __init__(self, evaluator: Evaluator, values: Sequence[ArrayLike]) -> None:
        self.evaluator = evaluator
        self.values = [np.asarray(unmasked(x), v.dtype) for x, v in zip(values, evaluator.inputs, strict=True)]
        self.known = dict(zip(evaluator.inputs, self.values, strict=True))

    def __call__(self, symbolic: Callable, *args: object) -> Tensor:
        function, used = self.evaluator.function(symbolic, args)
        return function(*(self.values[k] for k in used), *(a for a in args if isinstance(a, np.ndarray)))

    def value(self, variable: Variable) -> np.ndarray:
        """Return the value of one tensor."""
        if isinstance(variable, Constant):
            return variable.data
        if isinstance(variable, SharedVariable) and variable not in self.known:
            return known_value(variable)
        if variable not in self.known:
            self.known[variable] = self(pt.as_tensor, variable)
        return self.known[variable]
