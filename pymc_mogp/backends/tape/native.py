"""A tape as a model for nutpie, whose threads then play it without Python's lock."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.typing import Signature
from numba.extending import intrinsic

from pymc_mogp.backends.cache import compile_cached, fingerprint
from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import by_address, inner
from pymc_mogp.backends.tape.player import player
from pymc_mogp.backends.tape.tape import Run, Tape

if TYPE_CHECKING:
    from nutpie.sample import CompiledModel

_NUMBERS, _TABLE = types.CPointer(types.float64), types.CPointer(types.int64)
_WIDTH = 16  # words for each run, so that no two threads write to one line of the cache
_DIVERGENT = 4  # nutpie's code for a density that is not finite


@intrinsic
def _exchange(_: object, table: types.Type, place: types.Type, value: types.Type) -> tuple:
    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return builder.atomic_rmw("xchg", builder.gep(values[0], [values[1]]), values[2], "acq_rel")

    return types.int64(table, types.int64, types.int64), generate


@intrinsic
def _pointer(_: object, address: types.Type) -> tuple:
    def generate(context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


def _density(play: Callable) -> Callable:
    @inner
    def density(size: int, x: np.ndarray, gradient: np.ndarray, logp: np.ndarray, table: np.ndarray) -> int:
        """Each row of `table` is a run: whether it is taken, the number of runs, the seed, then its arrays."""
        k = 0
        while _exchange(table, k, 1):
            k = (k + _WIDTH) % (table[1] * _WIDTH)
        code = numba.carray(_pointer(table[k + 3]), (table[k + 4], 9), np.int64)
        words = numba.carray(_pointer(table[k + 5]), table[k + 6], np.int64)
        memory = numba.carray(_pointer(table[k + 7]), table[k + 8], np.float64)
        adjoint = numba.carray(_pointer(table[k + 9]), table[k + 10], np.float64)
        for i in range(size):
            memory[i] = x[i]
        play((code, words, memory, adjoint, 0, table[2]))
        logp[0] = total = memory[table[2]]
        for i in range(size):
            gradient[i] = adjoint[i]
            total += adjoint[i]
        _exchange(table, k, 0)
        return 0 if finite(total) else _DIVERGENT

    return density


@inner
def _copy(size: int, _: int, x: np.ndarray, draw: np.ndarray, table: np.ndarray) -> int:
    for i in range(size):
        draw[i] = x[i]
    return 0


@functools.cache
def _callbacks() -> tuple[CFunc, CFunc]:
    """Return the two C functions that nutpie takes: the density, and what to record of a draw."""
    key, _, result = player()

    def callback(body: Callable, *arguments: types.Type) -> CFunc:
        signature = types.int64(types.int64, *arguments, _NUMBERS, _NUMBERS, _TABLE)
        source, own = "def callback(a, b, c, d, e): return body(a, b, c, d, e)", fingerprint(key, body, _callbacks)
        return compile_cached(
            source, "callback", {"body": body}, own, lambda f, cache: numba.cfunc(signature, cache=cache)(f)
        )

    return callback(_density(by_address(key, result)), _NUMBERS), callback(_copy, types.int64)


def for_nutpie(tape: Tape, name: str, size: int, chains: int, start: Callable[[int], np.ndarray]) -> CompiledModel:
    """Return the model whose density is the first output of `tape`, and whose one variable, its input, is `name`."""
    from nutpie.compile_pymc import CompiledPyMCModel  # slow to import

    runs, table = [Run(tape) for _ in range(chains)], np.zeros((chains, _WIDTH), np.int64)
    for row, run in zip(table, runs, strict=True):
        arrays = (run.code, run.words, run.memory, run.adjoint)
        row[1:11] = chains, tape.outputs[0].start, *(n for array in arrays for n in (array.ctypes.data, len(array)))
    density, copy = _callbacks()
    return CompiledPyMCModel(
        compiled_logp_func=density,
        compiled_expand_func=copy,
        user_data=table,
        logp_func=(tape, runs),  # only kept alive
        expand_func=None,
        initial_point_func=start,
        shared_data={},
        shared_var_keys={},
        n_expanded=size,
        shape_info=([name], [slice(size)], [(size,)]),
        dims={},
        reparameterized_names=[],
        _n_dim=size,
        _shapes={name: (size,)},
        _coords={},
    )
