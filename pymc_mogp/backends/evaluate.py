"""The values of graphs: as the data stand now, or at one value of the hyperparameters."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors, graph_replace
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


def is_data(variable: Variable) -> bool:
    """Say whether `variable` is a graph of constants and ``pm.Data``."""
    return all(isinstance(root, SharedVariable) for root in roots([variable]))


def current_value(variable: Variable) -> np.ndarray | None:
    """Return the value of a graph of constants and ``pm.Data``, or None if it depends on anything else."""
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return np.asarray(unmasked(variable.get_value(borrow=True)))
    return np.asarray(Interpreted([], variable)()) if is_data(variable) else None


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
        self.last: dict[Callable, tuple[list[np.ndarray], Callable | None]] = {}

    def __reduce__(self) -> tuple:
        return Evaluator, (self.inputs,)

    def function(self, symbolic: Callable, args: tuple, mode: str | None) -> tuple[Callable, list[int]]:
        """Return ``symbolic(*args)``, compiled if there is a `mode`, and which of `inputs` it takes first."""
        kinds = [(a.dtype, a.shape[1:]) if isinstance(a, np.ndarray) else a for a in args]
        key = (symbolic, mode, *kinds)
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
            self.functions[key] = function.compiled(mode) if mode else function, used
        return self.functions[key]

    def for_arrays(self, function: Callable, arrays: list[np.ndarray]) -> Callable:
        """Return `function`. Once the very same `arrays` come again, what depends only on them is computed once."""
        before, quicker = self.last.get(function, ([], None))
        if not (arrays and isinstance(function, Interpreted)):
            return function
        same = bool(before) and all(a is b for a, b in zip(before, arrays, strict=True))
        quicker = (quicker or function.with_last(arrays)) if same else None
        self.last[function] = arrays, quicker
        return quicker or function


class Hyperparameters:
    """One value of every hyperparameter.

    ``hyper(symbolic, *args)`` is the value of ``symbolic(*args)`` here. Arrays among `args` stand for tensors, and
    may not change afterwards. The other arguments are passed as they are and must be hashable.
    """

    def __init__(self, evaluator: Evaluator, values: Sequence[ArrayLike]) -> None:
        self.evaluator = evaluator
        self.values = [np.asarray(unmasked(x), v.dtype) for x, v in zip(values, evaluator.inputs, strict=True)]
        self.known = dict(zip(evaluator.inputs, self.values, strict=True))

    def __call__(self, symbolic: Callable, *args: object, mode: str | None = None) -> Tensor:
        function, used = self.evaluator.function(symbolic, args, mode)
        arrays = [a for a in args if isinstance(a, np.ndarray)]
        return self.evaluator.for_arrays(function, arrays)(*(self.values[k] for k in used), *arrays)

    def bind(self, graph: Variable) -> Variable:
        """Return `graph` with these values in place of the hyperparameters."""
        pairs = zip(self.evaluator.inputs, self.values, strict=True)
        return graph_replace(graph, {old: pt.constant(x, dtype=old.dtype) for old, x in pairs}, strict=False)

    def value(self, variable: Variable) -> np.ndarray:
        """Return the value of one tensor."""
        if isinstance(variable, Constant):
            return variable.data
        if isinstance(variable, SharedVariable) and variable not in self.known:
            return known_value(variable)
        if variable not in self.known:
            self.known[variable] = self(pt.as_tensor, variable)
        return self.known[variable]
