"""Running a small tensor graph on scalar expressions.

A vector field is a few dozen operations on a few numbers. As tensor Ops they would allocate an array each, and
take ten times as long to run and to compile as the straight-line code made here.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Max, Min, Prod, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pymc_mogp.backends.scalar.expression import Expression, apply, rule, toposorted

# Ops whose `perform` works on arrays of objects, and how many of their first inputs may be such arrays.
_MOVES = dict.fromkeys([subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor], 2) | dict.fromkeys(
    [
        *(DimShuffle, JoinDims, SplitDims, basic.Alloc, basic.ExtractDiag, basic.Split),
        *(Reshape, Shape, Shape_i, SpecifyShape),
        *(subtensor.Subtensor, subtensor.AdvancedSubtensor),
    ],
    1,
)
_REDUCTIONS = {Sum: ps.add, Prod: ps.mul, Max: ps.maximum, Min: ps.minimum}
_LARGEST = 1000  # entries in one array


def _objects(array: Any) -> np.ndarray:
    return array if _is_symbolic(array) else np.asarray(array, float).astype(object)


def _is_symbolic(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _perform(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _reduce(op: CAReduce, array: np.ndarray) -> Any:
    combine = np.frompyfunc(functools.partial(apply, _REDUCTIONS[type(op)], ("float64",) * 2), 2, 1, identity=None)
    return combine.reduce(array, axis=op.axis) if array.size else array.sum(axis=op.axis) + (type(op) is Prod)


def _run(node: Apply, inputs: list[Any]) -> list[Any]:
    op = node.op
    if not any(map(_is_symbolic, inputs)):
        return _perform(node, inputs)
    count = _MOVES.get(type(op), len(inputs))
    arrays = list(map(_objects, inputs[:count]))
    if max(array.size for array in arrays) > _LARGEST or any(map(_is_symbolic, inputs[count:])):
        raise NotImplementedError(op)
    if isinstance(op, Shape | Shape_i):
        return _perform(node, arrays)
    if type(op) in _MOVES:
        results = _perform(node, [*arrays, *inputs[count:]])
    elif isinstance(op, Elemwise):
        function = functools.partial(apply, op.scalar_op, tuple(x.dtype for x in node.inputs))
        results = [np.frompyfunc(function, len(arrays), 1)(*arrays)]
    elif type(op) in _REDUCTIONS:
        results = [_reduce(op, *arrays)]
    elif isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
        results = [np.matmul(*arrays)]
    elif isinstance(op, basic.MakeVector | basic.Join):
        results = [np.concatenate(arrays, op.axis) if isinstance(op, basic.Join) else np.stack(arrays)]
    else:
        raise NotImplementedError(op)
    return [np.asarray(result, object) for result in results]


def unroll(output: Variable, given: Mapping[Variable, Any]) -> np.ndarray:
    """Return the values of `output`, given arrays of values for the inputs of its graph.

    Raises
    ------
    NotImplementedError
        If the graph is large, or holds an Op that is more than arithmetic and indexing.
    """
    known = {variable: np.asarray(values, object) for variable, values in given.items()}

    def value(variable: Variable) -> Any:
        return variable.data if isinstance(variable, Constant) else known[variable]

    with np.errstate(all="ignore"):
        for node in toposort([output], blockers=list(given)):
            known.update(zip(node.outputs, _run(node, list(map(value, node.inputs))), strict=True))
    return _objects(value(output))


def pull_back(values: Sequence[Any], cotangents: Sequence[Any], inputs: Sequence[Expression]) -> list[Any]:
    """Return the gradient of ``Σ cotangents × values`` in `inputs`, by PyTensor's rule for each operation."""
    terms, moving = toposorted(values), set(inputs)
    for term in terms:
        moving.update([term] if moving.intersection(term.operands) else [])
    sums: dict[Any, Any] = defaultdict(float)
    for value, cotangent in zip(values, cotangents, strict=True):
        sums[value] += cotangent
    for term in reversed(terms):
        for position, operand in enumerate(term.operands):
            if operand not in moving or sums[term] == 0:
                continue
            if term.op in (ps.add, ps.mul):
                sums[operand] += sums[term] * (term.operands[1 - position] if term.op == ps.mul else 1.0)
            elif found := rule(term.op, term.dtypes, position):
                sums[operand] += unroll(found[1], dict(zip(found[0], [*term.operands, sums[term]], strict=True))).item()
    return [sums[term] for term in inputs]
