"""Vector operations of a width fixed at compile time, on stretches of C-ordered float64 arrays.

The filters work on rows of 2 to 50 numbers. Loops that short spend more on alias checks and remainders than
on arithmetic, so these emit the vector instructions directly. Offsets count elements and are not checked.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from pymc_mogp.backends.routine import inner

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(64)
_FLAGS = ("contract", "reassoc")


class Lanes(NamedTuple):
    """The operations for one width ``w``."""

    put: Callable
    """``put(y, i, a, x, j)`` sets ``y[i:i+w] = a * x[j:j+w]``."""
    add: Callable
    """``add(y, i, a, x, j)`` adds ``a * x[j:j+w]`` to ``y[i:i+w]``."""
    dot: Callable
    """``dot(y, i, x, j)`` returns ``y[i:i+w] @ x[j:j+w]``."""


def padded(count: int) -> int:
    """Return the least width of at least `count` that takes only whole vectors."""
    return next((size for size in (1, 2, 4) if count <= size), -(-count // 8) * 8)


@inner
def aligned(size: int) -> np.ndarray:
    """Return `size` zeros that begin at a line of the processor's cache."""
    room = np.zeros(size + 7)
    start = -np.int64(room.ctypes.data) // 8 % 8
    return room[start : start + size]


def _pieces(width: int) -> list[tuple[int, ir.Type]]:
    """Cut `width` numbers into vectors. Return the start and the type of each."""
    sizes = [8] * (width // 8) + [size for size in (4, 2, 1) if width & size]
    return [(sum(sizes[:k]), ir.VectorType(_DOUBLE, size)) for k, size in enumerate(sizes)]


def _broadcast(builder: ir.IRBuilder, vector: ir.Type, value: ir.Value) -> ir.Value:
    result = vector(None)
    for lane in range(vector.count):
        result = builder.insert_element(result, value, ir.IntType(32)(lane))
    return result


@functools.cache
def lanes(width: int) -> Lanes:
    """Return the operations on `width` numbers at a time."""
    pieces = _pieces(width)

    def addresses(
        context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value, offset: ir.Value
    ) -> list[ir.Value]:
        start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
        return [builder.bitcast(builder.gep(start, [offset.type(k)]), v.as_pointer()) for k, v in pieces]

    def scaling(accumulate: bool) -> Callable:
        def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
            y, i, a, x, j = values
            targets = addresses(context, builder, call.args[0], y, i)
            sources = addresses(context, builder, call.args[3], x, j)
            for (_, vector), target, source in zip(pieces, targets, sources, strict=True):
                result = builder.fmul(_broadcast(builder, vector, a), builder.load(source, align=8), flags=_FLAGS)
                if accumulate:
                    result = builder.fadd(builder.load(target, align=8), result, flags=_FLAGS)
                builder.store(result, target, align=8)

        return intrinsic(lambda _, y, i, a, x, j: (types.void(y, types.intp, types.float64, x, types.intp), generate))

    def generate_dot(
        context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        left = addresses(context, builder, call.args[0], *values[:2])
        right = addresses(context, builder, call.args[2], *values[2:])
        sums: dict[ir.Type, ir.Value] = {}
        for (_, vector), a, b in zip(pieces, left, right, strict=True):
            term = builder.fmul(builder.load(a, align=8), builder.load(b, align=8), flags=_FLAGS)
            sums[vector] = builder.fadd(sums[vector], term, flags=_FLAGS) if vector in sums else term
        total = _DOUBLE(-0.0)
        for vector, value in sums.items():
            kind = ir.FunctionType(_DOUBLE, [_DOUBLE, vector])
            name = f"llvm.vector.reduce.fadd.v{vector.count}f64"
            reduce = cgutils.get_or_insert_function(builder.module, kind, name)
            total = builder.call(reduce, [total, value], fastmath=_FLAGS)
        return total

    dot = intrinsic(lambda _, y, i, x, j: (types.float64(y, types.intp, x, types.intp), generate_dot))
    return Lanes(scaling(False), scaling(True), dot)


class Matrix(NamedTuple):
    """The operations on a matrix ``M``, ``(rows, w)``, which is a stretch of `A` from `i`. `w` is `padded`."""

    add_outer: Callable
    """``add_outer(A, i, a, x, j, y, k)`` adds ``a * outer(y[k:k+rows], x[j:j+w])`` to ``M``."""
    add_product: Callable
    """``add_product(A, i, a, x, j, y, k)`` adds ``a * M @ x[j:j+w]`` to ``y[k:k+rows]``."""


class _Operands:
    """Emits the steps that the operations of `Matrix` share. ``a * x`` stays in registers throughout."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value], width: int
    ) -> None:
        self.builder, self.width = builder, width
        self.vector = ir.VectorType(_DOUBLE, min(width, 8))
        self.M, x, self.y = (
            builder.gep(context.make_array(call.args[k])(context, builder, values[k]).data, [values[k + 1]])
            for k in (0, 3, 5)
        )
        scale = _broadcast(builder, self.vector, values[2])
        self.x = [builder.fmul(scale, builder.load(piece, align=8), flags=_FLAGS) for piece in self._vectors(x)]

    def row(self, row: ir.Value) -> Iterable[tuple[ir.Value, ir.Value]]:
        """Pair the address of each vector of a row of ``M`` with the vector of ``a * x`` that it meets."""
        start = self.builder.gep(self.M, [self.builder.mul(row, _INDEX(self.width))])
        return zip(self._vectors(start), self.x, strict=True)

    def plus(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.builder.fadd(first, second, flags=_FLAGS)

    def increase(self, address: ir.Value, value: ir.Value) -> None:
        self.builder.store(self.plus(self.builder.load(address, align=8), value), address, align=8)

    def pick(self, first: ir.Value, second: ir.Value, chosen: range) -> ir.Value:
        return self.builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(chosen))(list(chosen)))

    def _vectors(self, start: ir.Value) -> list[ir.Value]:
        pointers = (self.builder.gep(start, [_INDEX(k)]) for k in range(0, self.width, self.vector.count))
        return [self.builder.bitcast(pointer, self.vector.as_pointer()) for pointer in pointers]


@functools.cache
def matrix(rows: int, width: int) -> Matrix:
    """Return the operations for one shape."""
    size = min(width, 8)

    def add_outer(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        own = _Operands(context, builder, call, values, width)
        with cgutils.for_range(builder, _INDEX(rows)) as loop:
            weight = _broadcast(builder, own.vector, builder.load(builder.gep(own.y, [loop.index])))
            for address, factor in own.row(loop.index):
                own.increase(address, builder.fmul(weight, factor, flags=_FLAGS))

    def add_product(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        own = _Operands(context, builder, call, values, width)

        def partial_sums(row: ir.Value) -> ir.Value:
            terms = [builder.fmul(builder.load(address, align=8), x, flags=_FLAGS) for address, x in own.row(row)]
            return functools.reduce(own.plus, terms)

        def add_rows(first: ir.Value, count: int) -> None:
            """Sum `count` rows side by side: add neighbouring lanes, and join two vectors into one."""
            sums = [partial_sums(builder.add(first, _INDEX(k))) if k < count else own.vector(None) for k in range(size)]
            even, odd = range(0, 2 * size, 2), range(1, 2 * size, 2)
            while len(sums) > 1:
                pairs = zip(sums[::2], sums[1::2], strict=True)
                sums = [own.plus(own.pick(u, v, even), own.pick(u, v, odd)) for u, v in pairs]
            for start, piece in _pieces(count):
                target = builder.bitcast(builder.gep(own.y, [builder.add(first, _INDEX(start))]), piece.as_pointer())
                own.increase(target, own.pick(sums[0], sums[0], range(start, start + piece.count)))

        with cgutils.for_range(builder, _INDEX(rows // size)) as loop:
            add_rows(builder.mul(loop.index, _INDEX(size)), size)
        if rows % size:
            add_rows(_INDEX(rows - rows % size), rows % size)

    def typed(generate: Callable) -> Callable:
        index, number = types.intp, types.float64
        return intrinsic(lambda _, A, i, a, x, j, y, k: (types.void(A, index, number, x, index, y, index), generate))

    return Matrix(typed(add_outer), typed(add_product))


@functools.cache
def gram(width: int) -> Callable:
    """Return ``add(G, X, Y, count)``, which adds ``Xᵀ Y`` to the upper triangle of `G`, ``(width, width)``.

    `X` and `Y` have `count` rows of a `padded` width. Tiles of `G` stay in registers while the rows pass.
    """
    size = min(width, 8)
    vector = ir.VectorType(_DOUBLE, size)

    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        G, X, Y = (context.make_array(call.args[k])(context, builder, values[k]).data for k in range(3))
        sums = [cgutils.alloca_once(builder, vector) for _ in range(size)]

        def entry(array: ir.Value, row: ir.Value, column: ir.Value, kind: ir.Type = vector) -> ir.Value:
            offset = builder.add(builder.mul(row, _INDEX(width)), column)
            return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())

        with (
            cgutils.for_range_slice(builder, _INDEX(0), _INDEX(width), _INDEX(size)) as (top, _),
            cgutils.for_range_slice(builder, top, _INDEX(width), _INDEX(size)) as (left, _),
        ):
            rows = [builder.add(top, _INDEX(k)) for k in range(size)]
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(entry(G, row, left), align=8), total)
            with cgutils.for_range(builder, values[3]) as loop:
                right = builder.load(entry(Y, loop.index, left), align=8)
                for row, total in zip(rows, sums, strict=True):
                    weight = _broadcast(builder, vector, builder.load(entry(X, loop.index, row, _DOUBLE)))
                    term = builder.fmul(weight, right, flags=_FLAGS)
                    builder.store(builder.fadd(builder.load(total), term, flags=_FLAGS), total)
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(total), entry(G, row, left), align=8)

    return intrinsic(lambda _, G, X, Y, count: (types.void(G, X, Y, types.intp), generate))
