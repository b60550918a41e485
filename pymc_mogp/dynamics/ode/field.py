"""Reading the user's ``rhs``, initial state and parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_replace
from pytensor.tensor.type import TensorType

from pymc_mogp.backends.evaluate import current_value, roots, shape_of
from pymc_mogp.backends.scalar.field import CompiledField
from pymc_mogp.data.arrays import as_numbers


def _tensor(value: Any, name: str) -> Variable:
    """Return numbers, a tensor, or a list of either as a float tensor of static shape."""
    if isinstance(value, list | tuple) and any(isinstance(entry, Variable) for entry in value):
        value = pt.stack([_tensor(entry, name) for entry in value])
    tensor = value.astype("float64") if isinstance(value, Variable) else pt.constant(as_numbers(value, name))
    if (known := current_value(tensor)) is not None and not np.isfinite(known).all():
        raise ValueError(f"`{name}` must be finite, but is {known}.")
    return pt.specify_shape(tensor, shape_of(tensor)) if None in tensor.type.shape else tensor


def _pack(tensors: Sequence[Variable], placeholders: Sequence[Variable], places: dict) -> tuple[Variable, Variable]:
    """Return `tensors` as one vector, and an input that stands for it. Note its part for each of `placeholders`."""
    shapes = [shape_of(tensor) for tensor in tensors]
    ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes)])
    flat = pt.tensor(shape=(int(ends[-1]),), dtype="float64")
    for placeholder, shape, low, high in zip(placeholders, shapes, ends, ends[1:], strict=False):
        places[placeholder] = (flat[low:high].reshape(shape) if shape else flat[low]).astype(placeholder.dtype)
    parts = [_tensor(tensor, tensor.name or "params").ravel() for tensor in tensors]
    return pt.concatenate(parts) if parts else pt.constant(np.zeros(0)), flat


class VectorField:
    """The problem ``u′ = rhs(u, t, params)`` from `u0`.

    `theta` holds `params` and the random variables that `rhs` closes over, flat. `fixed` holds the ``pm.Data``
    that it closes over, which need no gradient.
    """

    def __init__(self, rhs: Callable, u0: Any, params: Any) -> None:
        if not callable(rhs):
            raise TypeError(f"`rhs` must be a function of (u, t, params), not a {type(rhs).__name__}.")
        self.u0 = pt.atleast_1d(_tensor(u0, "u0"))
        if self.u0.ndim != 1 or not self.u0.type.shape[0]:
            raise ValueError(f"`u0` must hold one value for each output, not shape {self.u0.type.shape}.")
        self.outputs = p = self.u0.type.shape[0]
        z, given = pt.tensor(shape=(p + 1,), dtype="float64"), {}

        def stand_in(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: stand_in(entry) for key, entry in value.items()}
            if isinstance(value, list | tuple) and len(set(map(_shape, value))) > 1:
                return tuple(map(stand_in, value))
            tensor = _tensor(value, "params")
            placeholder = TensorType("float64", tensor.type.shape)()
            given[placeholder] = tensor
            return placeholder

        f = _checked(rhs(pt.specify_shape(z[:p], p), z[p], None if params is None else stand_in(params)))
        model = pm.Model.get_context(error_if_none=False)
        others = [x for x in roots([f], set(model.named_vars.values() if model else ())) if x not in {z, *given}]
        data = [x for x in others if current_value(x) is not None]
        given |= {x: x for x in others if x not in data}
        places: dict[Variable, Variable] = {}
        self.theta, theta = _pack(list(given.values()), list(given), places)
        self.fixed, fixed = _pack(data, data, places)
        f = graph_replace(f, places, strict=False)
        shape = f.type.shape if None not in f.type.shape else _evaluated_shape(f, [z, theta, fixed])
        if shape != (p,):
            raise ValueError(f"`rhs` must return one derivative for each of the {p} values of `u0`, not shape {shape}.")
        self.compiled = CompiledField([z, theta, fixed], pt.specify_shape(f, p))


def _shape(value: Any) -> tuple:
    return shape_of(_tensor(value, "params"))


def _checked(result: Any) -> Variable:
    if result is None:
        raise ValueError("`rhs` returned None. It must return the derivatives, as a tensor or a list.")
    if isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.dtype == object):
        parts = [pt.as_tensor(entry).astype("float64") for entry in result]
        return pt.concatenate([part.ravel() for part in parts]) if any(x.ndim for x in parts) else pt.stack(parts)
    return pt.atleast_1d(pt.as_tensor(result).astype("float64"))


def _evaluated_shape(f: Variable, inputs: Sequence[Variable]) -> tuple:
    return shape_of(graph_replace(f, {x: pt.constant(np.ones(x.type.shape)) for x in inputs}, strict=False))
