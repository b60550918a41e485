"""A fast log density with a plain *twin*: a graph of ordinary Ops for the same value.

The twin takes over where a routine cannot serve: for second derivatives, and on JAX's accelerator. It is built only
then. Until then these Ops mark where it would enter, and add nothing::

    Exit(fast(Enter(θ)), θ)    has the gradient    Leave(∇fast, θ) + Curvature(θ)

`Leave` counts as a constant, and `Curvature` is zero but has the derivatives of the twin's gradient.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph import Apply, Op, Variable, graph_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from pymc_mogp.backends.evaluate import is_data
from pymc_mogp.backends.interpret import Tensor


class Normal(NamedTuple):
    """A normal distribution, as graphs. `validity` is 0, or −inf to rule its parameters out."""

    vector: Variable
    """The mean, for a draw. For a density, the values less their mean."""
    covariance: Variable
    variances: Variable
    """Those before any conditioning, beside which rounding is judged."""
    validity: Variable

    def log_density(self) -> Variable:
        """Return the log density of `vector`."""
        L = pt.linalg.cholesky(self.covariance)
        z = pt.linalg.solve_triangular(L, self.vector, lower=True)
        return self.validity - pt.sum(z**2 / 2 + pt.log(pt.diag(L)) + np.log(2 * np.pi) / 2)


class Twin(ABC):
    """Builds the plain graph of a routine."""

    @abstractmethod
    def normal(self, inputs: Sequence[Variable]) -> Normal:
        """Return it for these inputs."""

    @property
    @abstractmethod
    def is_dense(self) -> bool:
        """Whether the routine does no less work, so that an accelerator should run the twin."""


class Marker(Op):
    """Returns its first input. Of the inputs of `twin`, those numbered in `varying` are not data."""

    __props__ = ("twin", "varying", "kept")

    def __init__(self, twin: Twin, varying: tuple[int, ...], kept: bool = False) -> None:
        self.twin, self.varying, self.kept = twin, varying, kept

    def __str__(self) -> str:
        return type(self).__name__

    def like[T](self, inputs: Sequence[T]) -> Sequence[T]:
        """Return, for each output, the input that it is shaped like."""
        return inputs[:1]

    def values(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs."""
        return [inputs[0]]

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [x.type() for x in self.like(inputs)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list]) -> None:
        for cell, value in zip(storage, self.values(inputs), strict=True):
            cell[0] = np.array(value)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> Sequence[tuple]:
        return self.like(shapes)


class Enter(Marker):
    """One varying input, on its way into the fast graph."""

    def pullback(self, inputs: Sequence[Variable], _: object, cotangents: Sequence[Variable]) -> list[Variable]:
        return [Leave(self.twin, self.varying)(cotangents[0], inputs[0])]


class Leave(Marker):
    """The fast graph's gradient in one input, then that input."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [False]]

    def pullback(self, *_: object) -> list[Variable]:
        return [disconnected_type(), disconnected_type()]


class Exit(Marker):
    """The fast graph's value, then all inputs of the twin."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], *([k in self.varying] for k in range(len(node.inputs) - 1))]

    def pullback(self, inputs: Sequence[Variable], _: object, cotangents: Sequence[Variable]) -> list[Variable]:
        zeros = iter(Curvature(self.twin, self.varying)(cotangents[0], *inputs[1:], return_list=True))
        return [
            cotangents[0],
            *(next(zeros) if k in self.varying else disconnected_type() for k in range(len(inputs) - 1)),
        ]


class Curvature(Marker):
    """Given a cotangent and all inputs of the twin, zeros like the varying ones."""

    def like[T](self, inputs: Sequence[T]) -> Sequence[T]:
        return [inputs[1 + k] for k in self.varying]

    def values(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [pt.zeros_like(x) if isinstance(x, Variable) else np.zeros_like(x) for x in self.like(inputs)]

    def pullback(self, inputs: Sequence[Variable], _: object, cotangents: Sequence[Variable]) -> list[Variable]:
        # One input may be computed from another, so the derivatives are taken in variables that stand alone.
        alone = {k: inputs[k].type() for k in (0, *(k + 1 for k in self.varying))}
        weight, *own = (alone.get(k, x) for k, x in enumerate(inputs))
        logp = self.twin.normal(own).log_density()
        slopes = pytensor.grad(logp, [own[k] for k in self.varying], disconnected_inputs="ignore")
        pairs = zip(slopes, cotangents, strict=True)
        total = weight * sum((g * v).sum() for g, v in pairs if not isinstance(v.type, DisconnectedType))
        seconds = pytensor.grad(total, list(alone.values()), disconnected_inputs="ignore")
        found = iter(graph_replace(seconds, {x: inputs[k] for k, x in alone.items()}, strict=False))
        return [next(found) if k in alone else grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]


def with_twin(fast: Callable[..., Variable], twin: Twin, inputs: Sequence[Variable]) -> Variable:
    """Return ``fast(*inputs)``, marked so that `twin` can take over."""
    varying = tuple(k for k, x in enumerate(inputs) if x.dtype.startswith("float") and not is_data(x))
    if not varying:
        return fast(*inputs)
    entered = (Enter(twin, varying)(x) if k in varying else x for k, x in enumerate(inputs))
    return Exit(twin, varying)(fast(*entered), *inputs)


@node_rewriter([Marker])
def _drop(_: object, node: Apply) -> list[Variable] | None:
    return None if node.op.kept else node.op.values(node.inputs)


STAGES = (-0.5, 48.0)
"""When the markers go: before all other rewrites, and again once those have moved some out of loops."""

for _stage in STAGES:
    optdb.register(
        f"pymc_mogp_drop_{_stage}", in2out(_drop), "fast_run", "fast_compile", "minimum_compile", position=_stage
    )
