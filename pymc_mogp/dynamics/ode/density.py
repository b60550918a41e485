"""The routine that returns the log likelihood and its gradient: the two passes and their adjoint, for one field."""

import ctypes
import warnings
from collections.abc import Callable

import numpy as np
from llvmlite import binding

from pymc_mogp.backends.pointers import address_of, invoke
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.dynamics.ode.adjoint import adjoint
from pymc_mogp.dynamics.ode.compiled import CompiledField
from pymc_mogp.dynamics.ode.forward import forward
from pymc_mogp.dynamics.ode.tape import SINGULAR

Array = np.ndarray
_VECTOR, _TABLE, _OUTPUT, _ADDRESSES = ((np.dtype(t), n) for t, n in [("f8", 1), ("f8", 2), ("i4", 1), ("i8", 1)])
SETTINGS = 6
"""The place of `settings` among the routine's inputs."""


class CoarseGridWarning(RuntimeWarning):
    """A log density of −inf that is the solver's doing, and not the model's."""


@ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
def _report(*_: int) -> None:
    warnings.warn(
        "At some parameter values the ODE's grid stayed too coarse, so the log density is -inf there. That is harmless "
        "early in tuning. If draws diverge, `predict` at such values names the cause.",
        CoarseGridWarning,
        stacklevel=1,
    )


binding.add_symbol("pymc_mogp_coarse_grid", ctypes.cast(_report, ctypes.c_void_p).value)


def density(field: CompiledField, q: int) -> Callable:
    """Return the routine for `field` at order `q`. It differentiates its first five inputs."""
    run = NumbaRoutine(forward, field.outputs, q).caller((*[_VECTOR] * 8, _OUTPUT, _ADDRESSES))[0]
    pull = NumbaRoutine(adjoint, field.outputs, q).caller((*[_TABLE] * 3, *[_VECTOR] * 4, _OUTPUT, _ADDRESSES))[0]
    first, second, report = map(address_of, [field.forward.symbol, field.reverse.symbol, "pymc_mogp_coarse_grid"])

    def ode(
        u0: Array,
        theta: Array,
        rate: Array,
        variances: Array,
        values: Array,
        fixed: Array,
        settings: Array,
        positions: Array,
        output: Array,
    ) -> tuple:
        addresses = np.empty(2, np.int64)
        addresses[0], addresses[1] = first(), second()
        plan, nodes, rows, result = run(
            u0, theta, rate, variances, values, fixed, settings, positions, output, addresses
        )
        if result[1] > SINGULAR:
            invoke(report(), u0, u0, u0, u0, u0)
        return pull(plan, nodes, rows, result, theta, fixed, settings, output, addresses)

    return ode
