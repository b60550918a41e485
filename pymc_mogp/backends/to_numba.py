"""`RoutineOp` on the Numba back end."""

import itertools
from collections.abc import Callable
from weakref import WeakValueDictionary

import numba
import numpy as np
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_mogp.backends.cache import fingerprint
from pymc_mogp.backends.interpret import Tensor, fill_masks
from pymc_mogp.backends.ops import Routine, RoutineOp
from pymc_mogp.backends.routine import NumbaRoutine

# Compiled code names a Python routine by its place here, so that the code can be kept on disk. The function's graph
# keeps the routine alive, and its place is free again once that is gone.
_ROUTINES: WeakValueDictionary[int, Routine] = WeakValueDictionary()


@register_funcify_and_cache_key(RoutineOp)
def _funcify(op: RoutineOp, node: Apply, **_: object) -> tuple[Callable, str]:
    fill_masks(node.inputs)
    arguments = tuple((np.dtype(x.dtype), x.ndim) for x in node.inputs)
    call, key = op.routine.caller(arguments) if isinstance(op.routine, NumbaRoutine) else _in_object_mode(op)
    key = fingerprint(key, arguments, NumbaRoutine, _in_object_mode.__code__, _funcify.__code__)
    if len(node.outputs) > 1:
        return call, key

    @numba_njit
    def only_output(*arrays: Tensor) -> Tensor:
        return call(*arrays)[0]

    return only_output, key


def _run(place: int, arrays: tuple) -> tuple:
    return tuple(np.asarray(value, order="C") for value in _ROUTINES[place](*arrays))


def _in_object_mode(op: RoutineOp) -> tuple[Callable, str]:
    place = next((k for k, routine in _ROUTINES.items() if routine is op.routine), None)
    if place is None:
        place = next(k for k in itertools.count() if _ROUTINES.setdefault(k, op.routine) is op.routine)
    kinds = [numba.types.Array(numba.from_dtype(np.dtype(r.dtype)), len(r.shape), "C") for r in op.results]
    returned = numba.types.Tuple(kinds)

    @numba_njit
    def call(*arrays: Tensor) -> Tensor:
        with numba.objmode(results=returned):
            results = _run(place, arrays)
        return results

    return call, f"{place} {returned}"
