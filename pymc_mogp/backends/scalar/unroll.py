"""Running a small tensor graph on scalar expressions.

A *value* is an `Expression` or a float. Zeros and ones are folded as expressions are built, so a sparse Jacobian costs
only its entries.

A vector field is a few dozen operations on a few numbers. As tensor Ops they would allocate an array each, and
take ten times as long to run and to compile as the straight-line code made here.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import general_toposort, toposort
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot, Max, Min, Prod, Sum
from pytensor.tensor.shape import Shape, Shape_i

from pymc_mogp.backends.interpret import MOVES, Tensor, perform

type Value = Expression | float


class Expression:
    """``op(*operands)``, with the operands read as `dtypes`. Without operands, `op` says which input it is."""

    def __init__(self, op: ps.ScalarOp, operands: tuple = (), dtypes: tuple[str, ...] = ()) -> None:
        self.op, self.operands, self.dtypes = op, operands, dtypes

    def __add__(self, other: Value) -> Value:
        return self if other == 0 else Expression(ps.add, (self, other), ("float64",) * 2)

    def __mul__(self, other: Value) -> Value:
        if other in (0, 1):
            return self if other else 0.0
        for a, b in [(self, other), (other, self)]:
            if _is_gate(a):  # so that NaN in a branch that is not taken stays out of the derivative
                return apply(ps.switch, a.dtypes, a.operands[0], *(x * b for x in a.operands[1:]))
        return Expression(ps.mul, (self, other), ("float64",) * 2)

    __radd__, __rmul__ = __add__, __mul__


def _is_gate(value: Value) -> TypeGuard[Expression]:
    return isinstance(value, Expression) and value.op == ps.switch and 0 in value.operands[1:]


@functools.cache
def scalar_node(op: ps.ScalarOp, dtypes: tuple[str, ...]) -> Apply:
    """Return `op` applied to scalars of `dtypes`."""
    node = op.make_node(*(ps.get_scalar_type(dtype)() for dtype in dtypes))
    if node.nout != 1 or any("complex" in x.dtype for x in [*node.inputs, *node.outputs]):
        raise NotImplementedError(op)
    return node


def apply(op: ps.ScalarOp, dtypes: tuple[str, ...], *values: Value) -> Value:
    """Return PyTensor's scalar `op` of `values`."""
    if not any(isinstance(value, Expression) for value in values):
        return float(op.impl(*(np.dtype(dtype).type(value) for dtype, value in zip(dtypes, values, strict=True))))
    result = scalar_node(op, dtypes).outputs[0].dtype
    if op == ps.second or (isinstance(op, ps.Identity | ps.Cast) and result == "float64"):
        return values[-1]
    if op == ps.switch and not isinstance(values[0], Expression):
        return values[1] if values[0] else values[2]
    if op in (ps.add, ps.mul) and result != "bool":
        return sum(values) if op == ps.add else math.prod(values)
    if op in (ps.neg, ps.sub):
        return sum(values[:-1]) + values[-1] * -1.0
    if op == ps.sqr or (op == ps.pow and values[1] in (0, 1, 2, 3)):
        return math.prod(values[:1] * (2 if op == ps.sqr else (0, 1, 2, 3).index(values[1])), start=1.0)
    if op == ps.true_div and _is_gate(values[0]):
        return values[0] * apply(op, ("float64",) * 2, 1.0, values[1])
    return 0.0 if op == ps.true_div and values[0] == 0 else Expression(op, values, dtypes)


def toposorted(values: Iterable[Value]) -> list[Expression]:
    """Return the terms that `values` need, each after its operands."""

    def terms(among: Iterable[Value]) -> list[Expression]:
        return [value for value in among if isinstance(value, Expression)]

    return general_toposort(list(dict.fromkeys(terms(values))), lambda term: list(dict.fromkeys(terms(term.operands))))


@functools.cache
def rule(op: ps.ScalarOp, dtypes: tuple[str, ...], position: int) -> tuple[list[Variable], Variable] | None:
    """Return the operands and a cotangent, and the graph that pulls it back to one operand, if that is real."""
    inputs = [pt.scalar(dtype=dtype) for dtype in dtypes]
    output, cotangent = Elemwise(op)(*inputs), pt.dscalar()
    if not (output.dtype.startswith("float") and dtypes[position].startswith("float")):
        return None
    gradient = pytensor.grad(None, inputs[position], known_grads={output: cotangent}, disconnected_inputs="ignore")
    return [*inputs, cotangent], gradient


_REDUCTIONS = {Sum: ps.add, Prod: ps.mul, Max: ps.maximum, Min: ps.minimum}
_LARGEST = 1000  # entries in one array


def _objects(array: Tensor) -> np.ndarray:
    return array if _is_symbolic(array) else np.asarray(array, float).astype(object)


def _is_symbolic(array: Tensor) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _reduce(op: CAReduce, array: np.ndarray) -> Tensor:
    combine = np.frompyfunc(functools.partial(apply, _REDUCTIONS[type(op)], ("float64",) * 2), 2, 1, identity=None)
    return combine.reduce(array, axis=op.axis) if array.size else array.sum(axis=op.axis) + (type(op) is Prod)


def _run(node: Apply, inputs: list[Tensor]) -> list[Tensor]:
    op = node.op
    if not any(map(_is_symbolic, inputs)):
        return perform(node, inputs)
    count = MOVES.get(type(op), len(inputs))
    arrays = list(map(_objects, inputs[:count]))
    if max(array.size for array in arrays) > _LARGEST or any(map(_is_symbolic, inputs[count:])):
        raise NotImplementedError(op)
    if isinstance(op, Shape | Shape_i):
        return perform(node, arrays)
    if type(op) in MOVES:
        results = perform(node, [*arrays, *inputs[count:]])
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


def unroll(output: Variable, given: Mapping[Variable, object]) -> np.ndarray:
    """Return the values of `output`, given arrays of values for the inputs of its graph.

    Raises
    ------
    NotImplementedError
        If the graph is large, or holds an Op that is more than arithmetic and indexing.
    """
    known = {variable: np.asarray(values, object) for variable, values in given.items()}

    def value(variable: Variable) -> Tensor:
        return variable.data if isinstance(variable, Constant) else known[variable]

    with np.errstate(all="ignore"):
        for node in toposort([output], blockers=list(given)):
            known.update(zip(node.outputs, _run(node, list(map(value, node.inputs))), strict=True))
    return _objects(value(output))


def pull_back(values: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Expression]) -> list[Value]:
    """Return the gradient of ``Σ cotangents × values`` in `inputs`, by PyTensor's rule for each operation."""
    terms, moving = toposorted(values), set(inputs)
    for term in terms:
        moving.update([term] if moving.intersection(term.operands) else [])
    sums: dict[Value, Value] = defaultdict(float)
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
