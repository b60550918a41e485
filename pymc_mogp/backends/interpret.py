"""Running a PyTensor graph with NumPy, at no cost in compilation.

Prediction is bound by LAPACK and large array operations, so compiling its graphs would only add a wait.
``pytensor.function`` is no use either: it swaps PyTensor's global mode while it builds, which other threads would see.
"""

import copy
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pytensor
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, clone_replace, graph_inputs
from pytensor.graph.op import _NoPythonOp
from pytensor.graph.rewriting.basic import MergeOptimizer, SequentialGraphRewriter, in2out, node_rewriter
from pytensor.scalar import Cast, Clip, Identity, Second, Softplus
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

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

MOVES = dict.fromkeys([subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor], 2) | dict.fromkeys(
    [
        *(DimShuffle, JoinDims, SplitDims, basic.Alloc, basic.ExtractDiag, basic.Split),
        *(Reshape, Shape, Shape_i, SpecifyShape),
        *(subtensor.Subtensor, subtensor.AdvancedSubtensor),
    ],
    1,
)
"""Ops whose ``perform`` takes arrays of any type, and how many of their first inputs may be such arrays."""


class _Direct(Op):
    """Calls `function` and checks nothing: on small arrays, PyTensor's checks take most of the time."""

    def __init__(self, function: Callable, dtype: str) -> None:
        self.function, self.dtype = function, np.dtype(dtype)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list]) -> None:
        storage[0][0] = np.asarray(self.function(*inputs), self.dtype)


def _in_numpy(node: Apply) -> Callable | None:
    """Return a NumPy function that does the work of `node`, if there is one."""
    op = node.op
    if isinstance(op, DimShuffle) and not op.drop and list(op.shuffle) == sorted(op.shuffle):
        index = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
        return lambda array: array[index]
    if not isinstance(op, Elemwise):
        return None
    name, count, _ = getattr(op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
    function = getattr(np, name, None)
    doubles = node.outputs[0].dtype in ("float64", "bool") and any(x.dtype == "float64" for x in node.inputs)
    plain = isinstance(function, np.ufunc) and doubles and count == len(node.inputs)
    return _NOT_UFUNCS.get(type(op.scalar_op), function if plain else None)


@node_rewriter([Elemwise, DimShuffle])
def _call_numpy(_: object, node: Apply) -> list[Variable] | None:
    if (function := _in_numpy(node)) is None:
        return None
    direct = _Direct(function, node.outputs[0].dtype)
    if isinstance(node.op, DimShuffle):
        direct.view_map = {0: [0]}
    return Apply(direct, node.inputs, [node.outputs[0].type()]).outputs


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


def _performer(node: Apply) -> Callable:
    node.op.prepare_node(node, None, None, "py")
    return _through_thunk if isinstance(node.op, _NoPythonOp) else node.op.perform


def perform(node: Apply, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs of one node."""
    if isinstance(node.op, Elemwise) and (function := _in_numpy(node)):
        return [np.asarray(function(*inputs), node.outputs[0].dtype)]
    storage: list[list] = [[None] for _ in node.outputs]
    _performer(node)(node, inputs, storage)
    return [cell[0] for cell in storage]


@np.errstate(all="ignore")
def _run(steps: Sequence[tuple], values: list) -> None:
    for performer, node, read, written, spent in steps:
        storage: list[list] = [[None] for _ in written]
        performer(node, [values[k] for k in read], storage)
        for k, [value] in zip(written, storage, strict=True):
            values[k] = value
        for k in spent:
            values[k] = None


class Interpreted:
    """An uncompiled function of `inputs`, which may be any variables in the graph of `outputs`.

    What is constant is computed now. It reads ``pm.Data`` at each call, and keeps nothing between calls, so threads can
    share it. With `trust_input` the arguments must be arrays of the right type.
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
        self.steps: list[tuple] = []
        for node in nodes:
            spent = [slots[variable] for variable in node.inputs if last_use[variable] is node]
            read, written = [slots[v] for v in node.inputs], [slots[v] for v in node.outputs]
            self.steps.append((_performer(node), node, read, written, spent))
        self._fold({k for variable, k in slots.items() if isinstance(variable, Constant)})

    def _fold(self, fixed: set[int]) -> None:
        """Run the steps that read only the `fixed` slots, and keep those results that the other steps need."""
        once: list[tuple] = []
        left = []
        for performer, node, read, written, spent in self.steps:
            if fixed.issuperset(read):
                fixed.update(written)
                once.append((performer, node, read, written, []))
            else:
                left.append((performer, node, read, written, spent))
        _run(once, self.constants)
        needed = {*self.results, *(k for step in left for k in step[2])}
        self.constants = [value if k in needed else None for k, value in enumerate(self.constants)]
        self.steps, self.fixed = left, fixed
        computed = (
            written[0] for _, node, _, written, _ in left if isinstance(getattr(node.op, "function", 0), np.ufunc)
        )
        self.fresh = set(computed) if len(self.results) == 1 else set()
        """Results that need no copy. Any other may be a view of an input, a constant or another result."""

    def with_last(self, arrays: Sequence[np.ndarray]) -> Interpreted:
        """Return a quicker function, for calls whose last arguments are always `arrays`."""
        other, count = object.__new__(Interpreted), len(self.inputs)
        vars(other).update(vars(self), constants=self.constants.copy())
        other.constants[count - len(arrays) : count] = arrays
        other._fold(self.fixed.union(range(count - len(arrays), count)))
        return other

    def __reduce__(self) -> tuple:
        return Interpreted, (self.inputs, self.outputs if self.listed else self.outputs[0], self.trust_input)

    def compiled(self, mode: str) -> Callable:
        """Return the same function, compiled by PyTensor."""
        fill_masks(self.outputs)
        with BUILDING:
            outputs = self.outputs if self.listed else self.outputs[0]
            return pytensor.function(self.inputs, outputs, mode, on_unused_input="ignore", allow_input_downcast=True)

    def __call__(self, *arguments: Tensor) -> Tensor:
        values = self.constants.copy()
        for k, (variable, argument) in enumerate(zip(self.inputs, arguments, strict=True)):
            values[k] = argument if self.trust_input else variable.type.filter(argument)
        for k, data in enumerate(self.shared, len(arguments)):
            values[k] = unmasked(data.get_value(borrow=True))
        _run(self.steps, values)
        results = [values[k] if k in self.fresh else copy.copy(values[k]) for k in self.results]
        return results if self.listed else results[0]
