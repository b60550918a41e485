"""`Call` on the Numba back end."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pymc_mogp.backends.native import Native
from pymc_mogp.backends.ops import Call


@register_funcify_and_cache_key(Call)
def _funcify(op: Call, node: Apply, **_: Any) -> tuple[Callable, str | None]:
    if isinstance(op.routine, Native):
        call, key = op.routine.caller(tuple((np.dtype(x.dtype), x.ndim) for x in node.inputs))
    else:
        call, key = _in_object_mode(op), None
    if len(node.outputs) > 1:
        return call, key

    @numba_njit
    def only_output(*arrays: Any) -> Any:
        return call(*arrays)[0]

    return only_output, key


def _in_object_mode(op: Call) -> Callable:
    kinds = [numba.types.Array(numba.from_dtype(np.dtype(r.dtype)), len(r.shape), "C") for r in op.results]
    returned = numba.types.Tuple(kinds)

    def run(arrays: tuple) -> tuple:
        return tuple(np.asarray(value, order="C") for value in op.routine(*arrays))

    @numba_njit
    def call(*arrays: Any) -> Any:
        with numba.objmode(results=returned):
            results = run(arrays)
        return results

    return call
