"""`RoutineOp` on the JAX back end, with the gradient that ``jax.grad`` needs."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback
from pytensor.graph import Apply
from pytensor.link.jax.dispatch import jax_funcify

from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.backends.ops import ReverseOp, RoutineOp, VJPOp


def _shapes(op: RoutineOp, node: Apply | None, arrays: Sequence[jax.Array]) -> list[tuple]:
    """Return the outputs' shapes. JAX fixes those that depend on the data's values when it traces."""
    shapes = [result.lengths([a.shape for a in arrays]) for result in op.results]
    if node is None or not any(None in shape for shape in shapes):
        return shapes
    values = [current_value(x) for x in node.inputs]
    values = [np.zeros(a.shape) if value is None else value for value, a in zip(values, arrays, strict=True)]
    return [np.shape(value) for value in op.routine(*values)]


def _call(op: RoutineOp, node: Apply | None, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    kinds = [jax.ShapeDtypeStruct(s, r.dtype) for s, r in zip(_shapes(op, node, arrays), op.results, strict=True)]

    def run(*inputs: jax.Array) -> list[np.ndarray]:
        # A routine without a gradient may keep its data, and JAX reuses its buffers.
        read = [np.asarray(x) if op.differentiable else np.asarray(x).copy() for x in inputs]
        values = list(map(np.asarray, op.routine(*read)))
        if any(value.shape != kind.shape for value, kind in zip(values, kinds, strict=True)):
            raise ValueError("The layout of the data changed after JAX compiled this function: compile it again.")
        return values

    def write(_: object, buffers: Sequence[jax.Array], *inputs: jax.Array) -> None:
        for buffer, value in zip(buffers, run(*inputs), strict=True):
            np.asarray(buffer)[...] = value

    # On a CPU the routine works in JAX's own buffers. From an accelerator the arrays must travel to the host.
    return jax.lax.platform_dependent(
        *arrays,
        cpu=buffer_callback(write, kinds, vmap_method="sequential"),
        default=lambda *inputs: jax.pure_callback(run, kinds, *inputs, vmap_method="sequential"),
    )


@jax_funcify.register(RoutineOp)
def on_host(op: RoutineOp, node: Apply, **_: object) -> Callable:
    """Return the function that calls the routine back."""

    def forward(parameters: Sequence[jax.Array], data: Sequence[jax.Array]) -> tuple[list[jax.Array], tuple]:
        inputs = custom_vjp_primal_tree_values([*parameters, *data])
        outputs = _call(op, node, inputs)
        return outputs, (inputs, outputs)

    def backward(saved: tuple, cotangents: Sequence[jax.Array]) -> tuple[list[jax.Array], None]:
        inputs, outputs = saved
        if isinstance(op, ReverseOp) or not all(isinstance(part, SymbolicZero) for part in cotangents[1:]):
            raise NotImplementedError("`prior`, approximations and ODEs have first derivatives only.")
        if isinstance(op, VJPOp):
            return _call(op.backward(inputs), None, [*inputs, *outputs[1:], cotangents[0]]), None
        return op.gradients(inputs, outputs, cotangents[0]), None

    differentiable = jax.custom_vjp(lambda parameters, data: _call(op, node, [*parameters, *data]))
    differentiable.defvjp(forward, backward, symbolic_zeros=True)

    def call(*inputs: jax.Array) -> jax.Array:
        arrays = [jnp.asarray(a, x.dtype) for a, x in zip(inputs, node.inputs, strict=True)]
        outputs = differentiable(arrays[: op.differentiable], jax.lax.stop_gradient(arrays[op.differentiable :]))
        return outputs if len(outputs) > 1 else outputs[0]

    return call
