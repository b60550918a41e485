"""PyTensor Ops that call a numerical routine, with its closed-form gradient.

A routine maps arrays to a tuple of new arrays. It is either a `NumbaRoutine` one or any Python callable. The C back
end reaches it through ``perform``, Numba by address or in object mode, and JAX through a callback.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.tensor.exceptions import ShapeError

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.backends.twin import STAGES, Twin

Routine = Callable[..., Sequence[Tensor]]


class OutputType(NamedTuple):
    """The type of one output. Each length is a number, an ``(input, axis)`` to copy, or None if unknown."""

    shape: tuple[int | tuple[int, int] | None, ...]
    dtype: str = "float64"

    @classmethod
    def like(cls, position: int, variable: Variable) -> OutputType:
        """Describe a float array shaped like `variable`, the input at `position`."""
        return cls(tuple((position, axis) for axis in range(variable.ndim)))

    def lengths(self, shapes: Sequence[Sequence[Tensor]]) -> tuple:
        """Return the shape, given the inputs' shapes."""
        return tuple(shapes[n[0]][n[1]] if isinstance(n, tuple) else n for n in self.shape)


class RoutineOp(Op):
    """Calls `routine`. Only the first `differentiable` inputs have a gradient."""

    __props__: tuple[str, ...] = ("routine", "results", "differentiable")

    def __init__(self, routine: Routine, results: Sequence[OutputType], differentiable: int = 0) -> None:
        self.routine = routine
        self.results = tuple(results)
        self.differentiable = differentiable

    def __str__(self) -> str:
        return getattr(self.routine, "__name__", type(self.routine).__name__)

    def make_node(self, *inputs: Tensor) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        shapes = [x.type.shape for x in tensors]
        return Apply(self, tensors, [pt.tensor(dtype=r.dtype, shape=r.lengths(shapes)) for r in self.results])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list[Tensor]]) -> None:
        arrays = map(np.asarray, inputs) if self.differentiable else inputs  # a mask may be left from `pm.set_data`
        for cell, value in zip(storage, self.routine(*arrays), strict=True):
            cell[0] = np.asarray(value)

    def infer_shape(self, node: Apply, shapes: Sequence[Sequence[Tensor]]) -> list[tuple]:
        if any(None in result.shape for result in self.results):
            raise ShapeError("The shapes depend on the data's values.")
        return [result.lengths(shapes) for result in self.results]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k < self.differentiable] * len(node.outputs) for k in range(len(node.inputs))]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Tensor]:
        count = self.differentiable
        if all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            gradients = self.gradients(inputs, outputs, cotangents[0])
        else:
            gradients = [grad_not_implemented(self, k, inputs[k]) for k in range(count)]
        return [*gradients, *(DisconnectedType()() for _ in inputs[count:])]

    def gradients(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        """Pull the cotangent of the first output back to the differentiable inputs."""
        return []


class LogDensityOp(RoutineOp):
    """A routine that returns a log density, then its gradient in each differentiable input."""

    def gradients(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        return [cotangent * gradient for gradient in outputs[1:]]


class DrawOp(RoutineOp):
    """A routine that draws from a normal distribution, given a seed and then the inputs of `twin`."""

    def __init__(self, routine: Routine, result: OutputType, twin: Twin) -> None:
        super().__init__(routine, [result])
        self.twin = twin


class VJPOp(RoutineOp):
    """A routine with a `reverse` one, which takes its inputs, its later outputs and the first's cotangent."""

    __props__ = (*RoutineOp.__props__, "reverse")

    def __init__(self, routine: Routine, reverse: Routine, results: Sequence[OutputType], differentiable: int):
        super().__init__(routine, results, differentiable)
        self.reverse = reverse

    def backward(self, inputs: Sequence[Tensor]) -> RoutineOp:
        """Return the Op that calls `reverse`."""
        results = [OutputType.like(k, x) for k, x in enumerate(inputs[: self.differentiable])]
        return ReverseOp(self.reverse, results, len(inputs) + len(self.results))

    def gradients(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        return self.backward(inputs)(*inputs, *outputs[1:], cotangent, return_list=True)


class ReverseOp(RoutineOp):
    """The gradient of a `VJPOp`. Second derivatives raise rather than come out as zero."""

    def gradients(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangent: Tensor) -> list[Tensor]:
        return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]


def log_density(routine: Routine, parameters: Sequence[Tensor], data: Sequence[Tensor] = ()) -> Variable:
    """Return the log density that ``routine(*parameters, *data)`` computes with its gradient."""
    tensors = [pt.as_tensor(x).astype("float64") for x in parameters]
    results = [OutputType(()), *(OutputType.like(k, x) for k, x in enumerate(tensors))]
    return LogDensityOp(routine, results, len(tensors))(*tensors, *data)[0]


def _prepare_for_jax(graph: FunctionGraph) -> None:
    """Register with JAX when a graph is first compiled for it, which keeps JAX optional."""
    importlib.import_module("pymc_mogp.backends.to_jax")
    importlib.import_module("pymc_mogp.backends.twin_to_jax").keep_markers.rewrite(graph)


for _stage in STAGES:
    optdb.register(f"pymc_mogp_jax_{_stage}", graph_rewriter(_prepare_for_jax), "jax", position=_stage - 0.1)
