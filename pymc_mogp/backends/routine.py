"""Numba routines that are compiled once, kept on disk, and called from graphs by address.

A routine linked into a graph would be optimised again with every model, and again by nutpie. Called by
address it is compiled once per machine, whatever the model or back end.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor.link.numba.cache import compile_numba_function_src

from pymc_mogp.backends.cache import compile_cached, fingerprint

# NaN and infinity must survive, so that a bad parameter ends as -inf.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}

inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorator for a function that routines call."""

inlined = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)
"""Decorator for a small function in a hot loop. It may not allocate arrays."""

ArrayTypes = tuple[tuple[np.dtype, int], ...]


class NumbaRoutine:
    """A routine from read-only, C-ordered arrays to a tuple of new arrays.

    Parameters
    ----------
    factory : callable
        A module-level function. ``factory(*static)`` returns the routine, as a plain Python function that
        Numba can compile.
    *static
        Hashable values with a stable ``repr``, fixed at compile time.
    """

    def __init__(self, factory: Callable[..., Callable], *static: Hashable) -> None:
        self.factory = factory
        self.static = static
        self.__name__ = factory.__name__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NumbaRoutine) and (self.factory, self.static) == (other.factory, other.static)

    def __hash__(self) -> int:
        return hash((self.factory, self.static))

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        arrays = tuple(np.asarray(a, order="C") for a in arrays)
        try:
            return _compile(self, tuple((a.dtype, a.ndim) for a in arrays))[1](*arrays)
        except SystemError as error:  # how Numba reports an interrupt that came during the routine
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def caller(self, arguments: ArrayTypes) -> tuple[Callable, str]:
        """Return a Numba function that calls the routine by address, and a key that identifies it."""
        key, _, result = _compile(self, arguments)
        names = [f"a{k}" for k in range(len(arguments))]
        ordered = [f"ordered({a})" if ndim else a for a, (_, ndim) in zip(names, arguments, strict=True)]
        source = f"def {self.__name__}({', '.join(names)}): return call(({', '.join(ordered)},))"
        scope = {"call": by_address(key, result), "ordered": np.ascontiguousarray, "__name__": __name__}
        return inner(compile_numba_function_src(source, self.__name__, scope)), key


def by_address(key: str, result: CompileResult) -> Callable:
    """Return a Numba function that calls an entry of `compile_entry` with a tuple of arguments."""
    symbol, signature = f"pymc_mogp_{key}", result.signature
    binding.add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> ir.Value:
        convention, wanted = context.call_conv, signature.args
        kind = convention.get_function_type(signature.return_type, wanted)
        given = zip(cgutils.unpack_tuple(builder, values[0]), call.args[0], wanted, strict=True)
        cast = [context.cast(builder, *argument) for argument in given]
        function = cgutils.get_or_insert_function(builder.module, kind, symbol)
        status, returned = convention.call_function(builder, function, signature.return_type, wanted, cast)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return returned

    return intrinsic(lambda _, arrays: (signature.return_type(arrays), generate))


def compile_entry(function: Callable, signature: tuple, *static: Hashable) -> tuple[str, Dispatcher, CompileResult]:
    """Compile `function`, or load it from PyTensor's cache: return its key, entry point and Numba's record."""
    names = ", ".join(f"a{k}" for k in range(len(signature)))
    body = numba.njit(inline="always", **_OPTIONS)(function)
    key = fingerprint(compile_entry, body, static, signature)
    name = f"routine_{key}"

    def jit(entry: Callable, cache: bool) -> Dispatcher:
        return numba.njit([signature], cache=cache, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(entry)

    dispatcher = compile_cached(f"def {name}({names}): return body({names})", name, {"body": body}, key, jit)
    return key, dispatcher, dispatcher.overloads[signature]


@functools.cache
def _compile(routine: NumbaRoutine, arguments: ArrayTypes) -> tuple[str, Dispatcher, CompileResult]:
    signature = tuple(types.Array(numba.from_dtype(d), ndim, "C", readonly=True) for d, ndim in arguments)
    return compile_entry(routine.factory(*routine.static), signature, *routine.static)
