"""Scalar expressions, and PyTensor's rules for their derivatives.

A *value* is a `Expression` or a float. Zeros and ones are folded as expressions are built, so a sparse Jacobian costs
only its entries.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import general_toposort
from pytensor.tensor.elemwise import Elemwise


class Expression:
    """``op(*operands)``, with the operands read as `dtypes`. Without operands, `op` says which input it is."""

    def __init__(self, op: Any, operands: tuple = (), dtypes: tuple[str, ...] = ()) -> None:
        self.op, self.operands, self.dtypes = op, operands, dtypes

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else Expression(ps.add, (self, other), ("float64",) * 2)

    def __mul__(self, other: Any) -> Any:
        if other in (0, 1):
            return self if other else 0.0
        for a, b in [(self, other), (other, self)]:
            if _is_gate(a):  # so that NaN in a branch that is not taken stays out of the derivative
                return apply(ps.switch, a.dtypes, a.operands[0], *(x * b for x in a.operands[1:]))
        return Expression(ps.mul, (self, other), ("float64",) * 2)

    __radd__, __rmul__ = __add__, __mul__


def _is_gate(value: Any) -> bool:
    return isinstance(value, Expression) and value.op == ps.switch and 0 in value.operands[1:]


@functools.cache
def scalar_node(op: Any, dtypes: tuple[str, ...]) -> Any:
    """Return `op` applied to scalars of `dtypes`."""
    node = op.make_node(*(ps.get_scalar_type(dtype)() for dtype in dtypes))
    if node.nout != 1 or any("complex" in x.dtype for x in [*node.inputs, *node.outputs]):
        raise NotImplementedError(op)
    return node


def apply(op: Any, dtypes: tuple[str, ...], *values: Any) -> Any:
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
        return math.prod(values[:1] * (2 if op == ps.sqr else int(values[1])), start=1.0)
    if op == ps.true_div and _is_gate(values[0]):
        return values[0] * apply(op, ("float64",) * 2, 1.0, values[1])
    return 0.0 if op == ps.true_div and values[0] == 0 else Expression(op, values, dtypes)


def toposorted(values: Iterable[Any]) -> list[Expression]:
    """Return the terms that `values` need, each after its operands."""

    def terms(among: Iterable[Any]) -> list[Expression]:
        return [value for value in among if isinstance(value, Expression)]

    return general_toposort(list(dict.fromkeys(terms(values))), lambda term: list(dict.fromkeys(terms(term.operands))))


@functools.cache
def rule(op: Any, dtypes: tuple[str, ...], position: int) -> tuple[list[Variable], Variable] | None:
    """Return the operands and a cotangent, and the graph that pulls it back to one operand, if that is real."""
    inputs = [pt.scalar(dtype=dtype) for dtype in dtypes]
    output, cotangent = Elemwise(op)(*inputs), pt.dscalar()
    if not (output.dtype.startswith("float") and dtypes[position].startswith("float")):
        return None
    gradient = pytensor.grad(None, inputs[position], known_grads={output: cotangent}, disconnected_inputs="ignore")
    return [*inputs, cotangent], gradient
