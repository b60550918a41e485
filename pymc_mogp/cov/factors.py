"""One kernel of a product, tied to the columns that it reads."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.backends.interpret import TensorLike
from pymc_mogp.cov.stacked import Kernel, Stacked
from pymc_mogp.cov.traits import TRAITS, traits
from pymc_mogp.data.arrays import as_float


def inherits(kernel: Kernel, base: type, *methods: str) -> bool:
    """Say whether `kernel` is a `base` that leaves `methods` as they are."""
    return isinstance(kernel, base) and all(getattr(type(kernel), m) is getattr(base, m) for m in methods)


def subkernels(kernel: Kernel) -> Iterator[cov.BaseCovariance]:
    """Yield `kernel` and every kernel inside it."""
    if isinstance(kernel, cov.BaseCovariance):
        yield kernel
        for value in vars(kernel).values():
            for part in value if isinstance(value, list | tuple) else [value]:
                yield from subkernels(part)


def _square_distance(ls: TensorLike, X: Variable, Xs: Variable | None = None) -> Variable:
    return pt.square((X[:, None] - (X if Xs is None else Xs)[None]) / ls).sum(axis=-1)


def _precise(kernel: Kernel) -> Kernel:
    """Return a copy of a tree of kernels in which distances are subtracted before they are squared.

    PyMC expands the square, which leaves no digits on inputs far from zero.
    """
    if isinstance(kernel, list | tuple) and any(isinstance(part, cov.BaseCovariance) for part in kernel):
        return [_precise(part) for part in kernel]
    if not isinstance(kernel, cov.BaseCovariance):
        return kernel
    kernel = copy.copy(kernel)
    vars(kernel).update({name: _precise(value) for name, value in vars(kernel).items()})
    if inherits(kernel, cov.Stationary, "square_dist") or inherits(kernel, cov.Gibbs, "square_dist"):
        kernel.square_dist = partial(_square_distance, kernel.ls if isinstance(kernel, cov.Stationary) else 1.0)
    return kernel


def _is_stationary(kernel: Kernel) -> bool:
    if type(kernel) is cov.Exponentiated:
        return _is_stationary(kernel.kernel)
    return type(kernel) in TRAITS or inherits(
        kernel, cov.Stationary, "__call__", "full", "diag", "square_dist", "_slice"
    )


def _each(value: TensorLike, count: int, kernel: Kernel, name: str) -> list[Variable]:
    """Return one scalar for each of `count` columns."""
    tensor = as_float(value)
    if all(length == 1 for length in shape_of(tensor)):
        return [tensor.reshape(()) if tensor.ndim else tensor] * count
    if (shape := shape_of(tensor)) != (count,):
        raise ValueError(f"{type(kernel).__name__} reads {count} column(s), but its `{name}` has shape {shape}.")
    return [pt.specify_shape(tensor, count)[k] for k in range(count)]


def length_scales(kernel: cov.Stationary) -> list[Variable]:
    """Return the length scale along each active column."""
    return _each(kernel.ls, kernel.n_dims, kernel, "ls")


def _from_lags(kernel: Kernel, lags: list[Variable]) -> Variable:
    """PyMC's own formula, on distances that are subtracted before they are scaled."""
    if type(kernel) is cov.Exponentiated:
        return _from_lags(kernel.kernel, lags) ** kernel.power
    if traits(kernel).periodic and not traits(kernel).wave:
        periods = _each(kernel.period, len(lags), kernel, "period")
        lags = [pt.sin(lag * (np.pi / period)) for lag, period in zip(lags, periods, strict=True)]
        kernel = getattr(kernel, "cov_func", kernel)
    scales = length_scales(kernel)
    if len(set(scales)) > 1:
        squared = pt.add(*(lag**2 * ls**-2 for lag, ls in zip(lags, scales, strict=True)))
        distance = pt.sqrt(squared + np.float64(1e-200))  # keeps two derivatives finite at zero
    else:  # the lags' part is constant, and is computed once
        total = sum((lag**2 for lag in lags[1:]), lags[0] ** 2)
        squared = total * scales[0] ** -2
        distance = (abs(lags[0]) if len(lags) == 1 else pt.sqrt(total + np.float64(1e-200))) * abs(scales[0]) ** -1
    if traits(kernel).markov:
        return kernel.full_from_distance(distance)
    return kernel.full_from_distance(squared, squared=True)


@dataclass(frozen=True, eq=False)
class Factor:
    """A kernel whose k-th declared column is column ``places[k]`` of a row, of which `index` is the last."""

    kernel: Kernel
    places: tuple[int, ...]
    index: int

    @cached_property
    def active(self) -> list[int]:
        """The columns of a row that the kernel reads."""
        return [self.places[k] for k in getattr(self.kernel, "active_dims", range(len(self.places)))]

    @property
    def joint(self) -> bool:
        """Whether the kernel reads the output index."""
        return self.index in self.active

    @cached_property
    def stationary(self) -> bool:
        """Whether `of_lags` applies."""
        return not self.joint and _is_stationary(self.kernel)

    @property
    def per_row(self) -> bool:
        """Whether two values at the same input can differ, so that inputs may not be merged."""
        return self.joint or any(isinstance(part, cov.WhiteNoise) for part in subkernels(self.kernel))

    def of_lags(self, lags: Sequence[Variable]) -> Variable:
        """Evaluate a stationary kernel, given the lag along each input column."""
        return _from_lags(self.kernel, [lags[column] for column in self.active])

    def between(self, A: Variable, B: Variable | None) -> Variable:
        """Call the kernel on inputs or rows, ``(a, b)``."""
        return as_float(_precise(self.kernel)(self._declared(A), None if B is None else self._declared(B)))

    def of_pairs(self, X: Variable, first: Variable, second: Variable) -> Variable:
        """Call the kernel on the pairs ``X[first], X[second]``."""
        if isinstance(self.kernel, Stacked):
            return self.kernel.pairs(self._declared(X)[first], self._declared(X)[second])
        return self.between(X, None).ravel()[first * X.shape[0] + second]

    def variance(self, X: Variable) -> Variable:
        """Return the kernel's diagonal, or 1 where that is all it holds."""
        return as_float(1.0 if self.stationary else self.kernel(self._declared(X), diag=True))

    def _declared(self, X: Variable) -> Variable:
        # A kernel that does not read the index gets any other column in its place.
        places = [0 if place == self.index and not self.joint else place for place in self.places]
        return pt.specify_shape(X[:, places], (None, len(places)))
