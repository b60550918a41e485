"""Turning what users pass into float arrays and tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.evaluate import current_value, is_constant, is_data, is_frozen, shape_of
from pymc_mogp.backends.interpret import unmasked
from pymc_mogp.data.labels import as_pandas, by_name, names_of


def as_numbers(values: Any, name: str) -> np.ndarray:
    """Return a float copy of `values`, with NaN for masked and missing entries."""
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must hold real numbers ({error}). Convert dates to a count of days or seconds, "
            "or use `fit`, which takes them as they are."
        ) from error


def as_data(values: Any, name: str) -> tuple[Variable, np.ndarray]:
    """Return an array or ``pm.Data`` as a float tensor, and its present value."""
    if not isinstance(values, Variable):
        array = as_numbers(values, name)
        return pt.constant(array), array
    value = current_value(values)
    if value is None:
        raise ValueError(f"`{name}` must be an array or `pm.Data`; it may not depend on random variables.")
    return values.astype("float64"), value.astype(float)


def is_symbolic(values: Any) -> bool:
    """Say whether `values` are a tensor that has no value yet."""
    return isinstance(values, Variable) and not is_data(values)


def is_narrow(values: Any) -> bool:
    """Say whether `values` come from ``pm.Data`` of integers, which PyMC has cut to 32 bits."""
    return isinstance(values, Variable) and values.dtype == "int32" and not is_constant(values)


def refuse(bad: np.ndarray, values: np.ndarray, rule: str) -> None:
    """Raise `rule`, with the first row and value at which `bad` holds, if there is one."""
    if bad.any():
        where = tuple(np.argwhere(bad)[0])
        raise ValueError(f"{rule}, but row {where[0]} holds {values[where]:g}.")


def asserted(values: Variable, holds: Variable, message: str) -> Variable:
    """Return `values`, which raise unless `holds`. JAX drops assertions, so there they become NaN."""
    return CheckAndRaise(ValueError, message)(values + pt.switch(holds, 0.0, np.nan), holds)


def build_XY(
    Xs: Sequence[ArrayLike], Ys: Sequence[ArrayLike] | None = None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Stack each output's inputs and values.

    Parameters
    ----------
    Xs : sequence of array_like
        For each output, its inputs, ``(n_j,)`` or ``(n_j, d)``.
    Ys : sequence of array_like, optional
        For each output, its values, ``(n_j,)`` or ``(n_j, 1)``.

    Returns
    -------
    X : ndarray, (N, d + 1)
        The inputs, with the output index in the last column.
    Y : ndarray, (N, 1), or None
    index : ndarray of int, (N, 1)

    Examples
    --------
    >>> build_XY([[0.0, 1.0], [0.5]])[0].tolist()
    [[0.0, 0.0], [1.0, 0.0], [0.5, 1.0]]
    """
    inputs = _columns(Xs, "Xs")
    if len(widths := sorted({X.shape[1] for X in inputs if len(X)})) > 1:
        raise ValueError(f"The arrays in `Xs` must have the same number of columns, but have {widths}.")
    index = np.repeat(np.arange(len(inputs)), [len(X) for X in inputs])[:, None]
    X = np.hstack([np.vstack([X for X in inputs if len(X)] or inputs), index])
    if Ys is None:
        return X, None, index
    values = _columns(Ys, "Ys")
    if len(values) != len(inputs):
        raise ValueError(f"`Xs` lists {len(inputs)} outputs and `Ys` lists {len(values)}.")
    for j, (x, y) in enumerate(zip(inputs, values, strict=True)):
        if y.shape != (len(x), 1):
            raise ValueError(f"`Ys[{j}]` must hold one value for each of {len(x)} inputs, not {y.shape}.")
    return X, np.vstack(values), index


def _columns(parts: Sequence[ArrayLike], name: str) -> list[np.ndarray]:
    if not isinstance(parts, list | tuple) or not parts:
        raise ValueError(f"`{name}` must be a list with one array for each output.")
    first = names_of(as_pandas(parts[0]), 1) or ()
    if len(first) > 1:
        parts = [by_name(part, {1: first}, f"{name}[{j}]", f"those of `{name}[0]`") for j, part in enumerate(parts)]
    arrays = [as_numbers(as_pandas(part), f"{name}[{j}]") for j, part in enumerate(parts)]
    for j, array in enumerate(arrays):
        if array.ndim not in (1, 2):
            raise ValueError(f"`{name}[{j}]` must have one or two axes, not shape {array.shape}.")
    return [array if array.ndim == 2 else array[:, None] for array in arrays]


def as_float(value: Any) -> TensorVariable:
    """`value` as a float64 tensor. PyTensor alone would store 3 as int8 and 0.5 as float32."""
    return pt.as_tensor_variable(value).astype("float64")


def per_output(value: Any, outputs: int, name: str) -> Variable:
    """Return one number, or one for each output, as a tensor of shape ``(p,)``."""
    if isinstance(value, list | tuple) and value:
        tensor = pt.stack([as_float(entry) for entry in value])
    else:
        tensor = as_float(np.asarray(value) if hasattr(value, "to_numpy") else value)
    shape = shape_of(tensor)
    if shape not in ((), (1,), (outputs,)):
        raise ValueError(f"`{name}` must be one number, or one for each of {outputs} outputs, not shape {shape}.")
    known = current_value(tensor)
    if known is not None and not np.isfinite(known).all():
        raise ValueError(f"`{name}` must be finite, but is {known}.")
    if known is not None and is_frozen(tensor):
        return pt.constant(known * np.ones(outputs))
    return pt.specify_shape(tensor, outputs) if shape == (outputs,) else tensor.reshape(()) * np.ones(outputs)
