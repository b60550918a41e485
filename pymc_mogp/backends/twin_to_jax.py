"""Twins on the JAX back end: for ``jax.hessian``, and in place of dense routines on an accelerator."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import pytensor
import pytensor.tensor as pt
from jax.scipy.linalg import solve_triangular
from pytensor.compile.mode import JAX
from pytensor.graph import Apply, Constant, FunctionGraph, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.link.jax.dispatch import jax_funcify

from pymc_mogp.backends import machine
from pymc_mogp.backends.evaluate import current_value, is_frozen
from pymc_mogp.backends.ops import DrawOp
from pymc_mogp.backends.to_jax import on_host
from pymc_mogp.backends.twin import Curvature, Enter, Exit, Leave, Marker, Twin

_BLOCK = 1024  # rows, up to which a triangle counts as full


def _on_device(twin: Twin) -> bool:
    return machine.has_accelerator() and twin.is_dense


@node_rewriter([Marker])
def _keep(_: object, node: Apply) -> list[Variable] | None:
    """Keep the markers, which JAX needs for its own derivatives. On an accelerator, cut off the fast graph."""
    op, (first, *rest) = node.op, node.inputs
    if op.kept:
        return None
    if _on_device(op.twin) and isinstance(op, Leave):
        return [pt.zeros_like(rest[0], first.dtype)]
    if _on_device(op.twin) and isinstance(op, Exit):
        first = pt.constant(0.0, dtype=first.dtype)
    return type(op)(op.twin, op.varying, True)(first, *rest, return_list=True)


keep_markers = in2out(_keep)


def _normal(twin: Twin, variables: Sequence[Variable], arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Return the twin's `Normal`, given the values of its input `variables`."""

    def stand_in(variable: Variable) -> Variable:  # shapes follow from the values of data
        value = current_value(variable)
        return variable.type() if value is None else (pt.constant if is_frozen(variable) else pytensor.shared)(value)

    inputs = list(map(stand_in, variables))
    given = {x: array for x, array in zip(inputs, arrays, strict=True) if not isinstance(x, Constant)}
    graph = FunctionGraph(list(given), list(twin.normal(inputs)), clone=True)
    JAX.optimizer.rewrite(graph)
    return jax_funcify(graph)(*given.values())


def _triangular_inverse(L: jax.Array) -> jax.Array:
    if (half := len(L) // 2) < _BLOCK // 2:
        return solve_triangular(L, jnp.eye(len(L)), lower=True)
    A, D = _triangular_inverse(L[:half, :half]), _triangular_inverse(L[half:, half:])
    return jnp.block([[A, jnp.zeros((half, len(D)))], [-(D @ L[half:, :half]) @ A, D]])


def _gram(W: jax.Array) -> jax.Array:
    """Return ``WᵀW`` for a lower triangle. JAX has neither LAPACK's ``trtri`` nor its ``lauum``."""
    if (half := len(W) // 2) < _BLOCK // 2:
        return W.T @ W
    B, D = W[half:, :half], W[half:, half:]
    corner = D.T @ B
    return jnp.block([[_gram(W[:half, :half]) + B.T @ B, corner.T], [corner, _gram(D)]])


def _factorised(r: jax.Array, C: jax.Array) -> tuple[jax.Array, jax.Array]:
    L = jax.lax.linalg.cholesky(C, symmetrize_input=False)
    z = solve_triangular(L, r, lower=True)
    value = -jnp.sum(z**2 / 2 + jnp.log(L.diagonal()) + jnp.log(2 * jnp.pi) / 2)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf), L


@jax.custom_jvp
def _log_normal(r: jax.Array, C: jax.Array) -> jax.Array:
    return _factorised(r, C)[0]


@_log_normal.defjvp
def _log_normal_slope(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The gradient in ``C`` is ``(ααᵀ − C⁻¹) / 2``, for a third of the work of going back through the factor."""
    (r, C), (dr, dC) = primals, tangents
    value, L = _factorised(r, C)
    inverse = _gram(_triangular_inverse(L))
    alpha = inverse @ r
    return value, jnp.sum((jnp.outer(alpha, alpha) - inverse) * dC) / 2 - alpha @ dr


def _log_density(node: Apply, arrays: Sequence[jax.Array], varying: Sequence[jax.Array]) -> jax.Array:
    """Return the twin's value at `arrays`, with `varying` in their places."""
    changed = dict(zip(node.op.varying, varying, strict=True))
    r, C, _, validity = _normal(node.op.twin, node.inputs[1:], [changed.get(k, x) for k, x in enumerate(arrays)])
    return _log_normal(r, C) + validity


def _slopes(node: Apply, cotangent: jax.Array, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    gradient = jax.grad(partial(_log_density, node, arrays))([jnp.asarray(arrays[k]) for k in node.op.varying])
    return [(cotangent * part).astype(part.dtype) for part in gradient]


def _zero_but_sloped(function: Callable, zero: Callable) -> Callable:
    """Return `zero`, with the derivatives of `function`, which is traced only if those are asked for."""
    sloped = jax.custom_jvp(zero)
    sloped.defjvp(lambda primals, tangents: (sloped(*primals), jax.jvp(function, primals, tangents)[1]))
    return sloped


def _value(node: Apply, arrays: Sequence[jax.Array]) -> jax.Array:
    return _log_density(node, arrays, [arrays[k] for k in node.op.varying])


def _curvature(node: Apply, cotangent: jax.Array, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    def zeros(_: jax.Array, arrays: Sequence[jax.Array]) -> list[jax.Array]:
        return [jnp.zeros_like(arrays[k]) for k in node.op.varying]

    return _zero_but_sloped(partial(_slopes, node), zeros)(cotangent, list(arrays))


@jax_funcify.register(Enter)
def _enter(op: Enter, **_: object) -> Callable:
    once = jax.custom_vjp(lambda x: x)
    once.defvjp(lambda x: (jax.lax.stop_gradient(x), None), lambda _, slope: (jax.lax.stop_gradient(slope),))
    return once


@jax_funcify.register(Leave)
def _leave(op: Leave, **_: object) -> Callable:
    return lambda slope, _: jax.lax.stop_gradient(slope)


@jax_funcify.register(Exit)
def _exit(op: Exit, node: Apply, **_: object) -> Callable:
    if _on_device(op.twin):
        return lambda _, *arrays: _value(node, arrays)

    def forward(value: jax.Array, arrays: list[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        return value + _zero_but_sloped(partial(_value, node), lambda _: jnp.zeros(()))(arrays), arrays

    def backward(arrays: list[jax.Array], cotangent: jax.Array) -> tuple[jax.Array, list[jax.Array | None]]:
        zeros = dict(zip(op.varying, _curvature(node, cotangent, arrays), strict=True))
        return cotangent, [zeros.get(k) for k in range(len(arrays))]

    marked = jax.custom_vjp(lambda value, _: value)
    marked.defvjp(forward, backward)
    return lambda value, *arrays: marked(value, list(arrays))


@jax_funcify.register(Curvature)
def _curved(op: Curvature, node: Apply, **_: object) -> Callable:
    def call(cotangent: jax.Array, *arrays: jax.Array) -> jax.Array:
        parts = (_slopes if _on_device(op.twin) else _curvature)(node, cotangent, arrays)
        return parts if len(parts) > 1 else parts[0]

    return call


@jax_funcify.register(DrawOp)
def _draw(op: DrawOp, node: Apply, **_: object) -> Callable:
    def draw(seed: jax.Array, *arrays: jax.Array) -> jax.Array:
        mean, C, variances, validity = _normal(op.twin, node.inputs[1:], arrays)
        scale = jnp.sqrt(jnp.abs(variances)) + 1e-150
        values, vectors = jnp.linalg.eigh(C / scale / scale[:, None])
        normals = jnp.sqrt(jnp.maximum(values, 0.0)) * jax.random.normal(jax.random.key(seed), mean.shape)
        drawn = jnp.where(validity == 0, mean + scale * (vectors @ normals), jnp.nan)
        return drawn.reshape(-1, *op.results[0].shape[1:])

    return draw if _on_device(op.twin) else on_host(op, node)
