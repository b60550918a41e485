"""A function and its partial derivatives as the outputs of one GP.

See Rasmussen and Williams (2006), section 9.4.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, reduce
from math import comb, factorial, prod
from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov
from pytensor.tensor import TensorVariable

from pymc_mogp.cov.matern import matern, matern_coefficients
from pymc_mogp.cov.stacked import Kernel, Stacked
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.arrays import as_float

Order = tuple[int, ...]
Partial = Callable[
    [Order], TensorVariable | int
]  # a kernel's derivative in the lag, by order; the number 0 where it vanishes

COINCIDENT = 1e-40  # squared distances below this take the limit at zero, before negative powers overflow


class Derivatives(Stacked):
    """Partial derivatives of one function, as outputs. Exact at zero distance.

    Parameters
    ----------
    kernel : pm.gp.cov.Covariance
        The function's covariance over the ``d`` input columns: `ExpQuad`, a Matérn kernel up to 9/2, or sums,
        products and scalings of them.
    orders : sequence
        For each output, how often it differentiates along each column: ``[(0, 0), (1, 0), (0, 2)]`` is
        ``f``, ``∂f/∂x₀`` and ``∂²f/∂x₁²``. With one column, plain integers will do.

    Examples
    --------
    >>> gp = MultiOutputGP(cov.Derivatives(pm.gp.cov.Matern52(1, 1.0), [0, 1]), ["position", "velocity"])
    """

    def __init__(self, kernel: cov.Covariance, orders: Sequence[int | Sequence[int]]):
        self.kernel = kernel
        self.orders = read_orders(orders)
        super().__init__(len(self.orders[0]) + 1, len(self.orders))
        check_kernel(kernel, self.orders)

    def blocks(self, lags: list[TensorVariable]) -> list[list[TensorVariable]]:
        """Covariance of output ``i`` at ``x`` with output ``j`` at ``x′``, ``[i][j]``, given ``x − x′``."""
        partial = differentiate(self.kernel, lags)

        @cache
        def block(order: Order, sign: int) -> TensorVariable:
            value = as_float(partial(order))
            return sign * (value if value.ndim else pt.broadcast_to(value, lags[0].shape))

        # Differentiating in x′ is differentiating in the lag, with a change of sign.
        return [
            [block(tuple(np.add(left, right).tolist()), (-1) ** sum(right)) for right in self.orders]
            for left in self.orders
        ]

    def between(self, lags: list[TensorVariable], pair: TensorVariable) -> TensorVariable:
        blocks = list(itertools.chain(*self.blocks(lags)))
        distinct = list(dict.fromkeys(blocks))
        kind = pt.constant(np.array([distinct.index(block) for block in blocks]))[pair]
        return sum(pt.switch(pt.eq(kind, k), block, 0.0) for k, block in enumerate(distinct))


def read_orders(orders: Sequence[Any]) -> list[Order]:
    rows = [tuple(order) if np.ndim(order) else (order,) for order in orders]
    counts = list(itertools.chain(*rows))
    if not counts or len({len(row) for row in rows}) > 1 or any(not isinstance(n, Integral) or n < 0 for n in counts):
        raise ValueError(
            "`orders` must list, for each output, one non-negative integer per input column, such as "
            f"[(0, 0), (1, 0)]; got {orders!r}."
        )
    return [tuple(map(int, row)) for row in rows]


def check_kernel(kernel: Kernel, orders: list[Order]) -> None:
    """Raise unless `kernel` is understood, and smooth enough for `orders`."""
    kind, degree, columns = type(kernel), traits(kernel).degree, len(orders[0])
    if kind in (cov.Add, cov.Prod):
        for factor in kernel._factor_list:
            if isinstance(factor, cov.BaseCovariance):
                check_kernel(factor, orders)
            elif pt.as_tensor_variable(factor).ndim:
                raise TypeError("Derivatives takes kernels scaled or shifted by scalars, not by arrays.")
    elif kind is cov.ExpQuad or degree is not None:
        if kernel.active_dims.max() >= columns or kernel.input_dim not in (columns, columns + 1):
            raise ValueError(
                f"The orders cover {columns} input column(s), but {kind.__name__} is declared over "
                f"{kernel.input_dim} and reads {kernel.active_dims.tolist()}."
            )
        for order in orders:
            if degree is not None and sum(order[c] for c in kernel.active_dims) > degree:
                raise ValueError(
                    f"{kind.__name__} has derivatives up to order {degree}, so not {order}. "
                    "Matern32, Matern52, Matern72 and Matern92 have 1 to 4, and ExpQuad has all."
                )
    elif kind is not cov.Constant:
        raise TypeError(
            f"Derivatives cannot differentiate {kind.__name__}. It takes ExpQuad, the Matérn kernels up to "
            "9/2, and their sums, products and scalings."
        )


def differentiate(kernel: Kernel, lags: list[TensorVariable]) -> Partial:
    if type(kernel) in (cov.Add, cov.Prod):
        parts = [differentiate(factor, lags) for factor in kernel._factor_list]
        if type(kernel) is cov.Prod:
            return reduce(leibniz, parts)
        return cache(lambda order: sum(part(order) for part in parts))
    if isinstance(kernel, cov.Stationary):
        return stationary(kernel, lags)
    constant = as_float(kernel.c if isinstance(kernel, cov.Constant) else kernel)
    return lambda order: 0 if any(order) else constant


def leibniz(first: Partial, second: Partial) -> Partial:
    """The product rule."""

    @cache
    def partial(order: Order) -> TensorVariable | int:
        terms = []
        for taken in itertools.product(*(range(n + 1) for n in order)):
            right = second(tuple(n - k for n, k in zip(order, taken, strict=True)))
            if not isinstance(right, int) and not isinstance(left := first(taken), int):
                terms.append(prod(map(comb, order, taken, strict=True)) * left * right)
        return sum(terms)

    return partial


def stationary(kernel: cov.Stationary, lags: list[TensorVariable]) -> Partial:
    """Derivatives of ``g(|u|² / 2)`` with ``u = rate × lag``, by Faà di Bruno's formula."""
    degree = traits(kernel).degree
    active = kernel.active_dims.tolist()
    rates = traits(kernel).rate / pt.broadcast_to(as_float(kernel.ls), (len(active),))
    rate = [rates[k] for k in range(len(active))]
    u = [lags[column] * rate[k] for k, column in enumerate(active)]
    squared = sum(part**2 for part in u)
    coincident = squared < COINCIDENT
    distance = pt.sqrt(pt.switch(coincident, 1.0, squared))

    @cache
    def radial(n: int) -> TensorVariable:
        """``(−1)ⁿ g⁽ⁿ⁾``."""
        if degree is None:
            return radial(0) if n else pt.exp(-0.5 * squared)
        # Past the degree it is singular at zero, but then multiplies a higher power of u: the limit is 0.
        limit = matern_coefficients(degree, n).get(0, 0.0)
        return pt.switch(coincident, limit, matern(distance, degree, n))

    @cache
    def partial(order: Order) -> TensorVariable | int:
        counts = [order[column] for column in active]
        if sum(counts) < sum(order):
            return 0
        terms = []
        # ∂ⁿ g(u²/2) = Σ_m n! / (m! (n − 2m)! 2^m) u^(n−2m) g^(n−m), along each column.
        for paired in itertools.product(*(range(n // 2 + 1) for n in counts)):
            remaining = sum(counts) - sum(paired)
            weight, powers = (-1.0) ** remaining, []
            for part, n, m in zip(u, counts, paired, strict=True):
                weight *= factorial(n) / (factorial(m) * factorial(n - 2 * m) * 2**m)
                powers += [part] * (n - 2 * m)
            terms.append(pt.mul(weight, *powers, radial(remaining)))
        return pt.mul(1.0, *(r**n for r, n in zip(rate, counts, strict=True) if n)) * sum(terms[1:], terms[0])

    return partial
