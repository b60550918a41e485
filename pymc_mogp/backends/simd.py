"""Vector operations of a width fixed at compile time, on stretches of C-ordered float64 arrays.

The filters work on rows of 2 to 50 numbers. Loops that short spend more on alias checks and remainders than
on arithmetic, so these emit the vector instructions directly. Offsets count elements and are not checked.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_DOUBLE = ir.DoubleType()
_FLAGS = ("contract", "reassoc")


class Lanes(NamedTuple):
    """The operations for one width ``w``."""

    put: Any
    """``put(y, i, a, x, j)`` sets ``y[i:i+w] = a * x[j:j+w]``."""
    add: Any
    """``add(y, i, a, x, j)`` adds ``a * x[j:j+w]`` to ``y[i:i+w]``."""
    dot: Any
    """``dot(y, i, x, j)`` returns ``y[i:i+w] @ x[j:j+w]``."""


@functools.cache
def lanes(width: int) -> Lanes:
    """Return the operations on `width` numbers at a time."""
    sizes = [8] * (width // 8) + [size for size in (4, 2, 1) if width & size]
    pieces = [(sum(sizes[:k]), ir.VectorType(_DOUBLE, size)) for k, size in enumerate(sizes)]

    def addresses(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> list[Any]:
        start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
        return [builder.bitcast(builder.gep(start, [offset.type(k)]), v.as_pointer()) for k, v in pieces]

    def scaling(accumulate: bool) -> Any:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
            y, i, a, x, j = values
            targets = addresses(context, builder, call.args[0], y, i)
            sources = addresses(context, builder, call.args[3], x, j)
            for (_, vector), target, source in zip(pieces, targets, sources, strict=True):
                factor = vector(None)
                for lane in range(vector.count):
                    factor = builder.insert_element(factor, a, ir.IntType(32)(lane))
                result = builder.fmul(factor, builder.load(source, align=8), flags=_FLAGS)
                if accumulate:
                    result = builder.fadd(builder.load(target, align=8), result, flags=_FLAGS)
                builder.store(result, target, align=8)

        return intrinsic(lambda _, y, i, a, x, j: (types.void(y, types.intp, types.float64, x, types.intp), generate))

    def generate_dot(context: Any, builder: Any, call: Any, values: Any) -> Any:
        left = addresses(context, builder, call.args[0], *values[:2])
        right = addresses(context, builder, call.args[2], *values[2:])
        sums: dict[Any, Any] = {}
        for (_, vector), a, b in zip(pieces, left, right, strict=True):
            term = builder.fmul(builder.load(a, align=8), builder.load(b, align=8), flags=_FLAGS)
            sums[vector] = builder.fadd(sums[vector], term, flags=_FLAGS) if vector in sums else term
        total = _DOUBLE(-0.0)
        for vector, value in sums.items():
            kind, name = (
                ir.FunctionType(_DOUBLE, [_DOUBLE, vector]),
                f"llvm.vector.reduce.fadd.v{vector.count}f64",
            )
            reduce = cgutils.get_or_insert_function(builder.module, kind, name)
            total = builder.call(reduce, [total, value], fastmath=_FLAGS)
        return total

    dot = intrinsic(lambda _, y, i, x, j: (types.float64(y, types.intp, x, types.intp), generate_dot))
    return Lanes(scaling(False), scaling(True), dot)
