"""Keeping compiled code on disk, under keys that describe the code as it is in memory."""

import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType

import llvmlite
import numba
import numpy as np
import pytensor
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from pytensor.link.numba.cache import NUMBA_CACHE_PATH, compile_numba_function_src


def fingerprint(*things: object) -> str:
    """Hash `things`, the package's code and constants that they reach, and the compiler's versions and flags.

    Files are not read, because they may have changed since they were imported.
    """
    compiler = [module.__version__ for module in (numba, llvmlite, np, pytensor)]
    flags = int(numba.config.OPT), numba.config.BOUNDSCHECK, pytensor.config.numba__fastmath
    return hashlib.sha256(repr(_describe([compiler, flags, things], {})).encode()).hexdigest()[:32]


def _describe(thing: object, seen: dict[object, int]) -> object:
    """Return nested lists of text and bytes that are the same in every process."""
    if isinstance(thing, list | tuple):
        return [_describe(part, seen) for part in thing]
    if isinstance(thing, dict):
        return _describe(list(thing.items()), seen)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, np.ndarray):
        return [thing.dtype.str, thing.shape, thing.tobytes()]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_exceptiontable, thing.co_names, _describe(thing.co_consts, seen)]
    if isinstance(thing, Dispatcher):
        return _describe([thing.py_func, thing.targetoptions], seen)
    if isinstance(thing, _Intrinsic):
        return _describe(thing._defn, seen)
    thing = inspect.unwrap(thing) if callable(thing) else thing
    if not isinstance(thing, FunctionType | type | ModuleType):
        return type(thing).__name__ if " at 0x" in repr(thing) else repr(thing)
    if isinstance(thing, ModuleType) or not thing.__module__.startswith("pymc_mogp."):
        return thing.__name__
    if thing in seen:
        return seen[thing]
    seen[thing] = len(seen)
    if isinstance(thing, type):
        return _describe([member for member in vars(thing).values() if isinstance(member, FunctionType)], seen)
    scope = {name: thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__}
    cells = [cell.cell_contents for cell in thing.__closure__ or ()]
    return _describe([thing.__code__, thing.__defaults__, cells, scope], seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def compile_cached[T](source: str, name: str, scope: dict, key: str, jit: Callable[[FunctionType, bool], T]) -> T:
    """Return ``jit(function, cache)`` for the function `name` in `source`, which is kept on disk under `key`."""
    function = compile_numba_function_src(source, name, scope | {"__name__": __name__}, cache_key=key)
    try:
        return jit(function, pytensor.config.numba__cache)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise OSError(
            f"The cache of compiled code in {NUMBA_CACHE_PATH} is damaged or cannot be written ({error!r}). Delete "
            "that folder, or set PYTENSOR_FLAGS to base_compiledir=<another folder> or to numba__cache=False."
        ) from error
