"""Scalar expressions as straight-line machine code, which is called by address so that one filter serves all.

The instructions go to LLVM directly. As Python source, a thousand of them would keep Numba busy for ten seconds.
"""

from collections.abc import Callable, Sequence

import numba
import numpy as np
import pytensor.scalar as ps
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from pymc_mogp.backends.cache import fingerprint
from pymc_mogp.backends.routine import inner
from pymc_mogp.backends.scalar.unroll import Expression, Value, scalar_node, toposorted

SIGNATURE = types.void(*[types.CPointer(types.float64)] * 5)
_KIND = ir.FunctionType(ir.VoidType(), [ir.DoubleType().as_pointer()] * 5)

export = binding.add_symbol
"""``export(symbol, address)`` makes a function known to `address_of`."""


@intrinsic
def invoke(_: object, address: Type, a: Type, b: Type, c: Type, d: Type, e: Type) -> tuple:
    """Call the function at `address`, whose type is `SIGNATURE`, on the data of five float arrays."""

    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        arrays = zip(call.args[1:], values[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        builder.call(builder.inttoptr(values[0], _KIND.as_pointer()), pointers)

    return types.void(types.int64, a, b, c, d, e), generate


def address_of(symbol: str) -> Callable:
    """Return a Numba function that gives the address of `symbol`. Code that uses it can be kept on disk."""

    def generate(_: object, builder: ir.IRBuilder, *__: object) -> ir.Value:
        return builder.ptrtoint(cgutils.get_or_insert_function(builder.module, _KIND, symbol), ir.IntType(64))

    return intrinsic(lambda _: (types.int64(), generate))


_ARITHMETIC = {ps.add: "fadd", ps.mul: "fmul", ps.true_div: "fdiv"}
_LONGEST = 30_000  # instructions, beyond which tensor Ops compile sooner


class Program:
    """The distinct instructions that give `values`, whose inputs are ``Expression((argument, offset))``.

    An instruction is ``(op, dtypes, operands)``. An operand is the number of an earlier one, or a float as text.

    Raises
    ------
    NotImplementedError
        If there are too many.
    """

    def __init__(self, values: Sequence[Value]) -> None:
        self.instructions: dict[tuple, int] = {}
        places: dict[Expression, int] = {}

        def operand(value: Value) -> int | str:
            return places[value] if isinstance(value, Expression) else repr(float(value))

        for term in toposorted(values):
            instruction = term.op, term.dtypes, tuple(map(operand, term.operands))
            places[term] = self.instructions.setdefault(instruction, len(self.instructions))
        if len(self.instructions) > _LONGEST:
            raise NotImplementedError
        self.results = list(map(operand, values))
        called = [(op, dtypes) for op, dtypes, _ in self.instructions if dtypes and op not in (*_ARITHMETIC, ps.switch)]
        self.functions = {
            key: numba_funcify_and_cache_key(key[0], node=scalar_node(*key)) for key in dict.fromkeys(called)
        }

    def compile(self) -> tuple[Callable, list[str | None]]:
        """Return a Numba function of five pointers, which writes the values to the last, and its cache keys."""
        run = intrinsic(lambda _, a, b, c, d, e: (types.void(a, b, c, d, e), self._generate))
        text = repr(([(str(op), *rest) for op, *rest in self.instructions], self.results)) + fingerprint(Program)
        return inner(lambda a, b, c, d, e: run(a, b, c, d, e)), [text, *(key for _, key in self.functions.values())]

    def _generate(self, context: BaseContext, builder: ir.IRBuilder, _: object, pointers: Sequence[ir.Value]) -> None:
        done: list[ir.Value] = []

        def value(operand: int | str) -> ir.Value:
            return done[operand] if isinstance(operand, int) else context.get_constant(types.float64, float(operand))

        def address(argument: int, offset: int) -> ir.Value:
            return builder.gep(pointers[argument], [context.get_constant(types.intp, offset)])

        for op, dtypes, operands in self.instructions:
            values = list(map(value, operands))
            if not values:
                done.append(builder.load(address(*op)))
            elif op in _ARITHMETIC:
                done.append(getattr(builder, _ARITHMETIC[op])(*values))
            elif op == ps.switch:
                done.append(builder.select(builder.fcmp_unordered("!=", values[0], value("0")), *values[1:]))
            else:
                function = numba.typeof(self.functions[op, dtypes][0])
                kinds = [numba.from_dtype(np.dtype(d)) for d in dtypes]
                signature = function.get_call_type(context.typing_context, tuple(kinds), {})
                cast = [
                    context.cast(builder, x, types.float64, kind)
                    for x, kind in zip(values, signature.args, strict=True)
                ]
                result = context.get_function(function, signature)(builder, cast)
                done.append(context.cast(builder, result, signature.return_type, types.float64))
        for k, operand in enumerate(self.results):
            builder.store(value(operand), address(4, k))
