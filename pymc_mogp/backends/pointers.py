"""Calling a function by its address, so that one compiled filter serves every vector field."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

SIGNATURE = types.void(*[types.CPointer(types.float64)] * 5)
_KIND = ir.FunctionType(ir.VoidType(), [ir.DoubleType().as_pointer()] * 5)


@intrinsic
def invoke(_: Any, address: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    """Call the function at `address`, whose type is `SIGNATURE`, on the data of five float arrays."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        arrays = zip(call.args[1:], values[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        builder.call(builder.inttoptr(values[0], _KIND.as_pointer()), pointers)

    return types.void(types.int64, a, b, c, d, e), generate


def address_of(symbol: str) -> Any:
    """Return a Numba function that gives the address of `symbol`. Code that uses it can be kept on disk."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return builder.ptrtoint(cgutils.get_or_insert_function(builder.module, _KIND, symbol), ir.IntType(64))

    return intrinsic(lambda _: (types.int64(), generate))
