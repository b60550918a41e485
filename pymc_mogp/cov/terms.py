"""Reading `pm.gp.cov` trees into terms, ``B[o, o′] · scale · Π factors``."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Protocol

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.cov.factors import Factor, inherits
from pymc_mogp.cov.matrices import checked_covariance
from pymc_mogp.cov.stacked import Kernel, Stacked
from pymc_mogp.data.arrays import as_float
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.scales import DefaultPriors


class Mixing(Protocol):
    """A source of ``B``, which may put off making its prior until it has seen data."""

    def matrix(self, priors: DefaultPriors | None) -> Variable:
        """Return ``B``, ``(p, p)``."""


@dataclass(frozen=True, eq=False)
class Component:
    """One of a model's kernels, as the user gave it. Without `mixing` it is a stacked covariance."""

    kernel: cov.BaseCovariance
    mixing: Mixing | None = None
    delays: Variable | None = None


class Composite(cov.Covariance):
    """A stacked covariance that is the sum of `components`."""

    components: Sequence[Component]


@dataclass(frozen=True, eq=False)
class Term:
    """``B[o, o′] · scale · Π factors``. Without `B`, all outputs share the term."""

    scale: Variable
    B: Variable | None = None
    factors: tuple[Factor, ...] = ()
    white: bool = False
    """The term is zero between different observations."""
    delays: Variable | None = None
    component: int | None = None
    """Which of the model's kernels it comes from; None for noise."""

    def __mul__(self, other: Term) -> Term:
        if any(a.delays is not None and b.factors for a, b in [(self, other), (other, self)]):
            raise ValueError("A covariance with `delays` may be scaled, but not multiplied by a kernel.")
        B = self.B if other.B is None else other.B if self.B is None else self.B * other.B
        delays = self.delays if other.delays is None else other.delays
        return Term(self.scale * other.scale, B, self.factors + other.factors, self.white or other.white, delays)


def summands(kernel: Kernel) -> list[Kernel]:
    """Return the parts of a sum of kernels, or the kernel alone."""
    return list(kernel._factor_list) if type(kernel) is cov.Add else [kernel]


class KernelReader:
    """Reads kernels for data of a given `form`."""

    def __init__(self, form: InputFormat, priors: DefaultPriors | None) -> None:
        self.form, self.priors = form, priors

    def components(self, components: Sequence[Component]) -> list[Term]:
        """Return the terms of a model, each marked with its component."""
        return [replace(t, component=q) for q, part in enumerate(components) for t in self._component(part)]

    def kernel(self, kernel: Kernel) -> list[Term]:
        """Return the terms of a kernel declared over the inputs, or over the stacked columns."""
        d = self.form.columns
        declared = getattr(kernel, "input_dim", d + self.form.indexed)
        if declared not in (d, d + 1):
            raise ValueError(
                f"{type(kernel).__name__} has input_dim={declared}, but `X` has {d} input column(s). "
                f"Declare it over those {d}, or over {d + 1} with the output index."
            )
        return self._expand(kernel, tuple(range(d) if declared == d else self.form.order))

    def of_inputs(self, kernel: Kernel) -> list[Term]:
        """Return the terms of a kernel that may not read the output index."""
        terms = self.kernel(kernel)
        joint = [factor.kernel for term in terms for factor in term.factors if factor.joint]
        if joint or any(term.B is not None for term in terms):
            raise reads_index(joint[0] if joint else kernel, self.form)
        return terms

    def _component(self, component: Component) -> list[Term]:
        if component.mixing is None:
            return self.kernel(component.kernel)
        terms = self.of_inputs(component.kernel)
        if component.delays is not None and self.form.columns != 1:
            raise ValueError(f"`delays` needs one input column, but `X` has {self.form.columns}.")
        B = component.mixing.matrix(self.priors)
        return [replace(term, B=B, delays=component.delays) for term in terms]

    def _expand(self, kernel: Kernel, places: tuple[int, ...]) -> list[Term]:
        one, kind = as_float(1.0), type(kernel)
        if kind is cov.Add:
            return [term for part in kernel._factor_list for term in self._expand(part, places)]
        if kind in (cov.Prod, cov.Kron):
            bounds = np.cumsum([0, *getattr(kernel, "input_dims", [])])
            parts = [
                self._expand(part, places if kind is cov.Prod else places[bounds[k] : bounds[k + 1]])
                for k, part in enumerate(kernel._factor_list)
            ]
            return [reduce(Term.__mul__, choice) for choice in itertools.product(*parts)]
        if isinstance(kernel, Composite):
            return [term for part in kernel.components for term in self._component(part)]
        if kind is cov.WhiteNoise:
            return [Term(_scalar(kernel.sigma, "WhiteNoise's sigma") ** 2, white=True)]
        if kind is cov.Constant or not isinstance(kernel, cov.BaseCovariance):
            return [Term(_scalar(kernel.c if kind is cov.Constant else kernel, "A kernel's coefficient"))]
        factor = Factor(kernel, places, self.form.columns)
        self._check_columns(factor)
        if factor.joint and inherits(kernel, cov.Coregion, "full", "__call__"):
            return [Term(one, checked_covariance(kernel.B, self.form.outputs, "Coregion's B"))]
        return [Term(one, factors=(factor,))]

    def _check_columns(self, factor: Factor) -> None:
        kernel, name = factor.kernel, type(factor.kernel).__name__
        if isinstance(kernel, cov.Covariance) and kernel.active_dims.max() >= len(factor.places):
            raise ValueError(f"{name} has {len(factor.places)} columns, so cannot read {kernel.active_dims}.")
        if factor.joint and type(kernel).__module__ == cov.__name__ and isinstance(kernel, cov.Stationary | cov.Linear):
            raise reads_index(kernel, self.form)
        if isinstance(kernel, Stacked):
            if factor.active[-1] != factor.index:
                raise ValueError(f"{name} must read the output index last, with input_dim={factor.index + 1}.")
            if kernel.num_outputs != self.form.outputs:
                raise ValueError(f"{name} has {kernel.num_outputs} outputs, the model {self.form.outputs}.")


def reads_index(kernel: Kernel, form: InputFormat) -> ValueError:
    """Return the error for a kernel that would treat the output index as a coordinate."""
    name, d, index = type(kernel).__name__, form.columns, form.order.index(form.columns)
    if isinstance(kernel, cov.Combination | cov.Coregion | Stacked | Composite):
        return ValueError(f"{name} already couples the outputs through the index column: use `MultiOutputGP`.")
    return ValueError(
        f"{name} reads column {index}, the output index, as if it were an input. Write {name}(input_dim={d}, ...) "
        f"or {name}(input_dim={d + 1}, ..., active_dims={[k for k in range(d + 1) if k != index]})."
    )


def _scalar(value: TensorLike, name: str) -> Variable:
    tensor = as_float(value)
    if tensor.ndim:
        shape = shape_of(tensor)
        if any(length != 1 for length in shape):
            raise ValueError(
                f"{name} must be a scalar, not of shape {shape}. Scale outputs through `B`, give noise per "
                "output as `noise=` and per value as `yerr=`."
            )
        tensor = pt.reshape(tensor, ())
    return tensor
