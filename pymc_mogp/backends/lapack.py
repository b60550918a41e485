"""SciPy's BLAS and LAPACK, callable from cached Numba code."""

from collections.abc import Sequence

import numpy as np
import scipy
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.extending import get_cython_function_address, intrinsic

from pymc_mogp.backends.routine import inner

if scipy.show_config("dicts")["Build Dependencies"]["blas"].get("cython blas ilp64"):
    raise ImportError(
        "pymc_mogp needs a SciPy whose LAPACK takes 32-bit integers, as its wheels do. This one is ILP64."
    )

for _library, _names in {
    "blas": ("dgemm", "dsymm", "dsyr2k", "dsyrk", "dtrmm", "dtrsm"),
    "lapack": ("dlarfb", "dlarft", "dlauum", "dpotrf", "dpotrs", "dtrtri", "dpstrf", "dsygvd", "dsytrd"),
}.items():
    for _name in _names:
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"pymc_mogp_{_name}", _address)


@intrinsic(prefer_literal=True)
def fortran(_: object, name: types.Type, *arguments: types.Type) -> tuple | None:
    """Call the routine `name`, passing literal letters, integers, floats and arrays by reference.

    Fortran sees the transpose of a C-ordered array, so its "U" is the array's lower triangle.
    """
    if not isinstance(name, types.StringLiteral):
        return None
    pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)

    def reference(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> ir.Value:
        if isinstance(kind, types.Array):
            return builder.bitcast(context.make_array(kind)(context, builder, value).data, pointer)
        if isinstance(kind, types.StringLiteral):
            value = ir.IntType(8)(ord(kind.literal_value))
        elif isinstance(kind, types.Integer):
            value = builder.trunc(value, integer)
        return builder.bitcast(cgutils.alloca_once_value(builder, value), pointer)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> None:
        given = zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        kind = ir.FunctionType(ir.VoidType(), [pointer] * len(arguments))
        function = cgutils.get_or_insert_function(builder.module, kind, f"pymc_mogp_{name.literal_value}")
        builder.call(function, [reference(context, builder, *argument) for argument in given])

    return types.void(name, types.StarArgTuple.from_types(arguments)), generate


@inner
def finite(x: float) -> bool:
    """Say whether `x` is finite. Numba's own test is ``x − x``, which reassociation may turn into zero."""
    return abs(x) < np.inf


@inner
def product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return ``A @ B``."""
    m, k = A.shape
    n = B.shape[1]
    C = np.empty((m, n))
    fortran("dgemm", "N", "N", n, m, k, 1.0, B, n, A, k, 0.0, C, n)
    return C


@inner
def product_transposed(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return ``A @ B.T``."""
    m, k = A.shape
    n = B.shape[0]
    C = np.empty((m, n))
    fortran("dgemm", "T", "N", n, m, k, 1.0, B, k, A, k, 0.0, C, n)
    return C


@inner
def transposed_product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return ``A.T @ B``."""
    k, m = A.shape
    n = B.shape[1]
    C = np.empty((m, n))
    fortran("dgemm", "N", "T", n, m, k, 1.0, B, n, A, m, 0.0, C, n)
    return C


@inner
def factorise(C: np.ndarray) -> float:
    """Overwrite the upper triangle of `C` with ``U``, where ``C = UᵀU``. Return ``log|C|``, or NaN."""
    n, info = len(C), np.empty(1, np.int32)
    fortran("dpotrf", "L", n, C, n, info)
    if info[0] != 0:
        return np.nan
    total = 0.0
    for i in range(n):
        total += 2.0 * np.log(C[i, i])
    return total


@inner
def invert_factor(U: np.ndarray) -> None:
    """Invert the upper triangle of `U` in place, by doubling blocks. LAPACK's own routine takes half as long again."""
    n, flat, info = len(U), U.reshape(U.size), np.empty(1, np.int32)
    size = n
    while size > 48:
        size = (size + 1) // 2
    for a in range(0, n, size):
        fortran("dtrtri", "L", "N", min(size, n - a), flat[a * n + a :], n, info)
    while size < n:
        for a in range(0, n - size, 2 * size):
            b = a + size
            rest, corner = min(size, n - b), flat[a * n + b :]
            fortran("dtrmm", "R", "L", "N", "N", rest, size, -1.0, flat[a * n + a :], n, corner, n)
            fortran("dtrmm", "L", "L", "N", "N", rest, size, 1.0, flat[b * n + b :], n, corner, n)
        size *= 2


@inner
def solve_and_invert(C: np.ndarray, b: np.ndarray) -> float:
    """Solve in place for each row of `b`, and leave ``C⁻¹`` in the upper triangle of `C`. Return ``log|C|``, or NaN."""
    logdet = factorise(C)
    if finite(logdet):
        n, info = len(C), np.empty(1, np.int32)
        fortran("dpotrs", "L", n, len(b), C, n, b, n, info)
        invert_factor(C)
        fortran("dlauum", "L", n, C, n, info)
    return logdet
