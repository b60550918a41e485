"""Running a PyTensor graph with NumPy, at no cost in compilation.

Prediction is bound by LAPACK and large array operations, so compiling its graphs would only add a wait.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Op, Variable, clone_replace
from pytensor.graph.rewriting.basic import MergeOptimizer, SequentialGraphRewriter, in2out, node_rewriter
from pytensor.scalar import Cast, Clip, Identity, Second, Softplus
from pytensor.tensor.elemwise import DimShuffle, Elemwise

# PyTensor would loop over the elements in Python for these.
_NOT_UFUNCS: dict[type, Callable[..., Any]] = {
    Cast: np.copy,
    Clip: np.clip,
    Identity: np.copy,
    Second: lambda model, value: np.full(np.broadcast(model, value).shape, value),
    Softplus: lambda x: np.logaddexp(0.0, x),
}


class _Direct(Op):
    """Calls `function` and checks nothing: on small arrays, PyTensor's checks take most of the time."""

    def __init__(self, function: Callable[..., Any], dtype: str) -> None:
        self.function, self.dtype = function, np.dtype(dtype)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list[Any]]) -> None:
        storage[0][0] = np.asarray(self.function(*inputs), self.dtype)


@node_rewriter([Elemwise, DimShuffle])
def _call_numpy(_: Any, node: Apply) -> list[Variable] | None:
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


_MODE = Mode("py", SequentialGraphRewriter(MergeOptimizer(), in2out(_call_numpy)))
# PyTensor swaps its global mode while it builds a function. Two threads at once would leave ours in place.
_BUILDING = threading.RLock()


def interpreted(inputs: Sequence[Variable], outputs: Any, trust_input: bool = False) -> Callable[..., Any]:
    """Return an uncompiled function of `inputs`, which may be any variables in the graph of `outputs`."""
    plain = [variable.type() for variable in inputs]
    outputs = clone_replace(outputs, dict(zip(inputs, plain, strict=True)))
    with _BUILDING:
        function = pytensor.function(plain, outputs, mode=_MODE, on_unused_input="ignore", trust_input=trust_input)
    return np.errstate(all="ignore")(function.__call__)
