"""Running a PyTensor graph with NumPy, at no cost in compilation.

Prediction is bound by LAPACK and large array operations, so compiling its graphs would only add a wait.
``pytensor.function`` is no use either: it swaps PyTensor's global mode while it builds, which other threads would see.
"""

import copy
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, clone_replace, graph_inputs
from pytensor.graph.op import _NoPythonOp
from pytensor.graph.rewriting.basic import MergeOptimizer, SequentialGraphRewriter, in2out, node_rewriter
from pytensor.scalar import Cast, Clip, Identity, Second, Softplus
from pytensor.tensor.elemwise import DimShuffle, Elemwise

type TensorLike = Variable | np.ndarray | float
type Tensor = Variable
"""An array or a graph, in code that serves both."""

# PyTensor would loop over the elements in Python for these.
_NOT_UFUNCS: dict[type, Callable] = {
    Cast: np.copy,
    Clip: np.clip,
    Identity: np.copy,
    Second: lambda model, value: np.full(np.broadcast(model, value).shape, value),
    Softplus: lambda x: np.logaddexp(0.0, x),
}


class _Direct(Op):
    """Calls `function` and checks nothing: on small arrays, PyTensor's checks take most of the time."""

    def __init__(self, function: Callable, dtype: str) -> None:
        self.function, self.dtype = function, np.dtype(dtype)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list]) -> None:
        storage[0][0] = np.asarray(self.function(*inputs), self.dtype)


@node_rewriter([Elemwise, DimShuffle])
def _call_numpy(_: object, node: Apply) -> list[Variable] | None:
    op, output = node.op, node.outputs[0]
    if isinstance(op, DimShuffle):
        if op.drop or list(op.shuffle) != sorted(op.shuffle):
            return None
        index = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        direct = _Direct(lambda array: array[index], output.dtype)
        direct.view_map = {0: [0]}
    elif type(op.scalar_op) in _NOT_UFUNCS:
        direct = _Direct(_NOT_UFUNCS[type(op.scalar_op)], output.dtype)
    else:
        name, count, _ = getattr(op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
        function = getattr(np, name, None)
        doubles = output.dtype == "float64" and any(x.dtype == "float64" for x in node.inputs)
        if not (isinstance(function, np.ufunc) and doubles and count == len(node.inputs)):
            return None
        direct = _Direct(function, output.dtype)
    return Apply(direct, node.inputs, [output.type()]).outputs


@node_rewriter([OpFromGraph])
def _inline(_: object, node: Apply) -> list[Variable]:
    return inline_ofg_node(node)


_REWRITES = SequentialGraphRewriter(in2out(_inline), MergeOptimizer(), in2out(_call_numpy))

BUILDING = threading.RLock()
"""Held while a prediction builds graphs. PyTensor's shape inference sets global flags and then restores them."""


def unmasked(array: Tensor) -> Tensor:
    """Return `array` with NaN in place of any mask. ``pm.set_data`` stores missing values as masked."""
    return np.ma.filled(array.astype(float), np.nan) if np.ma.isMaskedArray(array) else array


def fill_masks(graphs: Iterable[Variable]) -> None:
    """Have the ``pm.Data`` behind `graphs` hold NaN rather than a mask, for which Numba cannot compile."""
    for data in graph_inputs(graphs):
        if isinstance(data, SharedVariable) and np.ma.isMaskedArray(value := data.get_value(borrow=True)):
            data.set_value(unmasked(value), borrow=True)


def _through_thunk(node: Apply, inputs: Sequence[Tensor], storage: list[list]) -> None:
    """``perform``, for an Op that has only a thunk, as that of ``ifelse`` does."""
    cells = dict(zip([*node.inputs, *node.outputs], [*([value] for value in inputs), *storage], strict=True))
    node.op.make_thunk(node, cells, {variable: [variable in node.inputs] for variable in cells}, [], "py")()


class Interpreted:
    """An uncompiled function of `inputs`, which may be any variables in the graph of `outputs`.

    It reads ``pm.Data`` at each call, and keeps nothing between calls, so threads can share it. With `trust_input`
    the arguments must be arrays of the right type.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Variable | Sequence[Variable], trust_input: bool = False
    ) -> None:
        self.listed, self.trust_input = isinstance(outputs, list | tuple), trust_input
        self.inputs = [variable.type() for variable in inputs]
        self.outputs = clone_replace(
            list(outputs) if self.listed else [outputs], dict(zip(inputs, self.inputs, strict=True))
        )
        self.shared = [variable for variable in graph_inputs(self.outputs) if isinstance(variable, SharedVariable)]
        with BUILDING:
            graph = FunctionGraph([*self.inputs, *self.shared], self.outputs, clone=True)
            _REWRITES.rewrite(graph)
        nodes = graph.toposort()
        variables = [*graph.inputs, *(v for node in nodes for v in (*node.inputs, *node.outputs)), *graph.outputs]
        slots = {variable: k for k, variable in enumerate(dict.fromkeys(variables))}
        last_use = {variable: node for node in nodes for variable in node.inputs} | dict.fromkeys(graph.outputs)
        self.constants = [variable.data if isinstance(variable, Constant) else None for variable in slots]
        self.results = [slots[variable] for variable in graph.outputs]
        self.steps = []
        for node in nodes:
            node.op.prepare_node(node, None, None, "py")
            spent = [slots[variable] for variable in node.inputs if last_use[variable] is node]
            perform = _through_thunk if isinstance(node.op, _NoPythonOp) else node.op.perform
            self.steps.append((perform, node, [slots[v] for v in node.inputs], [slots[v] for v in node.outputs], spent))

    def __reduce__(self) -> tuple:
        return Interpreted, (self.inputs, self.outputs if self.listed else self.outputs[0], self.trust_input)

    @np.errstate(all="ignore")
    def __call__(self, *arguments: Tensor) -> Tensor:
        values = self.constants.copy()
        for k, (variable, argument) in enumerate(zip(self.inputs, arguments, strict=True)):
            values[k] = argument if self.trust_input else variable.type.filter(argument)
        for k, data in enumerate(self.shared, len(arguments)):
            values[k] = unmasked(data.get_value(borrow=True))
        for perform, node, read, written, spent in self.steps:
            storage: list[list] = [[None] for _ in written]
            perform(node, [values[k] for k in read], storage)
            for k, [value] in zip(written, storage, strict=True):
                values[k] = value
            for k in spent:
                values[k] = None
        results = [copy.copy(values[k]) for k in self.results]  # one may be a view of an input, or of another
        return results if self.listed else results[0]
