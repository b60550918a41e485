"""The instructions of a tape, and the routine that plays them.

All numbers lie in one array, `memory`, and their adjoints at the same places of another. An instruction is a row
``op, count, out, a, step_a, b, step_b, c, step_c``. It writes `count` numbers from `out`, and reads each operand from
its start, with a step of 0 or 1.
"""

import functools
from collections.abc import Callable, Sequence

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.typing import Signature
from numba.extending import intrinsic

from pymc_mogp.backends.cache import compile_cached, fingerprint
from pymc_mogp.backends.lapack import fortran
from pymc_mogp.backends.routine import ArrayTypes, NumbaRoutine, compile_entry, inlined

ADD, SUB, MUL, DIV, POW, MAX, MIN, LESS, AT_MOST, EQUAL, SWITCH = range(11)
EXP, EXPM1, LOG, LOG1P, SQRT, ABS, SIN, COS, SINH, TANH, SIGMOID, SOFTPLUS = range(11, 23)
GATHER = 23
"""Reads the places that are listed in `words` from `a`."""
DOT = 24
"""Multiplies `a`, ``(count, step_a)``, by `b`, ``(step_a, step_b)``."""
CHAIN = 25
"""Only backwards: `b` is the gradient of the one number `out` in `a`."""
NATIVE = 26
"""Calls the `adapter` whose address is in `words` at `a`. Its arrays' addresses follow, and from `b` their shapes."""
PYTHON = 27
"""Hands control back, for the caller to call a Python routine."""

_ADAPTER = types.void(types.CPointer(types.voidptr), types.CPointer(types.int64))


@inlined
def _value(op: int, a: float, b: float, c: float) -> float:
    if op == ADD:
        return a + b
    if op == MUL:
        return a * b
    if op == SUB:
        return a - b
    if op == DIV:
        return a / b
    if op == POW:
        return a**b
    if op == MAX:
        return a if a >= b or a != a else b
    if op == MIN:
        return a if a <= b or a != a else b
    if op == LESS:
        return 1.0 if a < b else 0.0
    if op == AT_MOST:
        return 1.0 if a <= b else 0.0
    if op == EQUAL:
        return 1.0 if a == b else 0.0
    if op == SWITCH:
        return a if c != 0.0 else b
    if op == EXP:
        return np.exp(a)
    if op == EXPM1:
        return np.expm1(a)
    if op == LOG:
        return np.log(a)
    if op == LOG1P:
        return np.log1p(a)
    if op == SQRT:
        return np.sqrt(a)
    if op == ABS:
        return abs(a)
    if op == SIN:
        return np.sin(a)
    if op == COS:
        return np.cos(a)
    if op == SINH:
        return np.sinh(a)
    if op == TANH:
        return np.tanh(a)
    if op == SIGMOID:
        return 1.0 / (1.0 + np.exp(-a))
    return (a if a > 0.0 else 0.0) + np.log1p(np.exp(-abs(a)))


@inlined
def _slopes(op: int, a: float, b: float, c: float, y: float) -> tuple[float, float]:
    """Return the derivatives of the value `y` in `a` and `b`."""
    if op == ADD:
        return 1.0, 1.0
    if op == MUL:
        return b, a
    if op == SUB:
        return 1.0, -1.0
    if op == DIV:
        return 1.0 / b, -y / b
    if op == POW:
        return b * a ** (b - 1.0), y * np.log(a) if a > 0.0 else 0.0
    if MAX <= op <= MIN:
        return (1.0, 0.0) if y == a else (0.0, 1.0)
    if op == SWITCH:
        return (1.0, 0.0) if c != 0.0 else (0.0, 1.0)
    if op == EXP:
        return y, 0.0
    if op == EXPM1:
        return y + 1.0, 0.0
    if op == LOG:
        return 1.0 / a, 0.0
    if op == LOG1P:
        return 1.0 / (1.0 + a), 0.0
    if op == SQRT:
        return 0.5 / y, 0.0
    if op == ABS:
        return (1.0 if a > 0.0 else -1.0 if a < 0.0 else 0.0), 0.0
    if op == SIN:
        return np.cos(a), 0.0
    if op == COS:
        return -np.sin(a), 0.0
    if op == SINH:
        return np.cosh(a), 0.0
    if op == TANH:
        return 1.0 - y * y, 0.0
    if op == SIGMOID:
        return y / (1.0 + np.exp(a)), 0.0
    if op == SOFTPLUS:
        return -np.expm1(-y), 0.0
    return 0.0, 0.0


@intrinsic
def _jump(_: object, words: types.Type, first: types.Type, second: types.Type) -> tuple:
    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        data = context.make_array(call.args[0])(context, builder, values[0]).data
        head, shapes = (builder.gep(data, [offset]) for offset in values[1:])
        function = builder.inttoptr(builder.load(head), ir.FunctionType(ir.VoidType(), [data.type] * 2).as_pointer())
        builder.call(function, [builder.gep(head, [values[1].type(1)]), shapes])

    return types.void(words, types.int64, types.int64), generate


@inlined
def _forward(row: np.ndarray, words: np.ndarray, memory: np.ndarray) -> None:
    op, count, out, a, step_a, b, step_b, c, step_c = row
    y = memory[out:]
    if op < GATHER:
        for i in range(count):
            first, second = memory[np.uint64(a + i * step_a)], memory[np.uint64(b + i * step_b)]
            y[i] = _value(op, first, second, memory[np.uint64(c + i * step_c)])
    elif op == GATHER:
        places = words[a:]
        for i in range(count):
            y[i] = memory[np.uint64(places[i])]
    elif op == DOT:
        fortran("dgemm", "N", "N", step_b, count, step_a, 1.0, memory[b:], step_b, memory[a:], step_a, 0.0, y, step_b)
    elif op == NATIVE:
        y[0] = np.nan  # an exception cannot pass through the adapter
        _jump(words, a, b)


@inlined
def _backward(row: np.ndarray, words: np.ndarray, memory: np.ndarray, adjoint: np.ndarray) -> None:
    op, count, out, a, step_a, b, step_b, c, step_c = row
    y, dy = memory[out:], adjoint[out:]
    if op < GATHER:
        for i in range(count):
            if dy[i] != 0.0:  # so that NaN in a branch that was not taken stays out of the gradient
                j, k = np.uint64(a + i * step_a), np.uint64(b + i * step_b)
                first, second = _slopes(op, memory[j], memory[k], memory[np.uint64(c + i * step_c)], y[i])
                adjoint[j] += dy[i] * first
                adjoint[k] += dy[i] * second
    elif op == GATHER:
        places = words[a:]
        for i in range(count):
            adjoint[np.uint64(places[i])] += dy[i]
    elif op == DOT:
        fortran("dgemm", "T", "N", step_a, count, step_b, 1.0, memory[b:], step_b, dy, step_b, 1.0, adjoint[a:], step_a)
        fortran("dgemm", "N", "T", step_b, step_a, count, 1.0, dy, step_b, memory[a:], step_a, 1.0, adjoint[b:], step_b)
    elif op == CHAIN:
        for i in range(count):
            adjoint[np.uint64(a + i)] += dy[0] * memory[np.uint64(b + i)]


def _play(code: np.ndarray, words: np.ndarray, memory: np.ndarray, adjoint: np.ndarray, start: int, seed: int) -> int:
    for k in range(start, len(code)):
        if code[k, 0] == PYTHON:
            return k
        _forward(code[k], words, memory)
    if seed >= 0:
        for i in range(len(adjoint)):
            adjoint[i] = 0.0
        adjoint[seed] = 1.0
        for k in range(len(code) - 1, -1, -1):
            _backward(code[k], words, memory, adjoint)
    return -1


@functools.cache
def player() -> tuple[str, Callable, CompileResult]:
    """Return the `compile_entry` of ``play(code, words, memory, adjoint, start, seed)``.

    That runs from the instruction `start`, and returns the number of the next `PYTHON` one. If there is none it returns
    −1, and `adjoint` holds the gradient of the number at `seed`, unless that is negative.
    """
    numbers = types.float64[::1]
    return compile_entry(_play, (types.int64[:, ::1], types.int64[::1], numbers, numbers, types.int64, types.int64))


@intrinsic
def _store(_: object, target: types.Type, array: types.Array) -> tuple:
    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> None:
        source = context.make_array(call.args[1])(context, builder, values[1])
        with builder.if_then(cgutils.is_not_null(builder, values[0])):
            cgutils.raw_memcpy(builder, values[0], source.data, source.nitems, source.itemsize)

    assert array.layout == "C"
    return types.void(target, array), generate


@functools.cache
def adapter(routine: NumbaRoutine, arguments: ArrayTypes, results: int) -> CFunc:
    """Return `routine` as a C function of two lists: the arrays' addresses, and the lengths of the arguments' axes.

    The addresses of the `results` follow those of the arguments. A null one drops its result.
    """
    call, key = routine.caller(arguments)
    axes = iter(range(sum(ndim for _, ndim in arguments)))
    shapes = ["".join(f"lengths[{next(axes)}], " for _ in range(ndim)) for _, ndim in arguments]
    views = [f"carray(data[{k}], ({shapes[k]}), np.{dtype.name})" for k, (dtype, _) in enumerate(arguments)]
    lines = [
        f"found = call({', '.join(views)})",
        *(f"store(data[{len(views) + k}], found[{k}])" for k in range(results)),
    ]
    source = "\n    ".join(["def adapter(data, lengths):", *lines])
    scope = {"call": call, "carray": numba.carray, "np": np, "store": _store}

    def jit(function: Callable, cache: bool) -> CFunc:
        return numba.cfunc(_ADAPTER, cache=cache)(function)

    return compile_cached(source, "adapter", scope, fingerprint(key, source, _store, NumbaRoutine), jit)
