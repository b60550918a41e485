"""``da/dt = L a + N(a)`` with a stiff diagonal ``L``, by Krogstad's exponential Runge-Kutta method."""

from collections.abc import Callable, Iterator
from math import factorial

import numpy as np

MAX_STEPS = 20_000


class BlowUp(ArithmeticError):
    """The solution cannot be followed past the time in ``args[0]``."""


def phi(x: np.ndarray) -> list[np.ndarray]:
    """``φ₀ = exp`` to ``φ₃``, where ``φₖ(x) = x φₖ₊₁(x) + 1/k!``."""
    small = np.abs(x) < 0.1
    safe = np.where(small, 1.0, x)
    first = np.expm1(safe) / safe
    second = (first - 1) / safe
    third = np.where(small, np.polyval([1 / factorial(k) for k in range(10, 2, -1)], x), (second - 0.5) / safe)
    second = np.where(small, x * third + 0.5, second)
    return [np.exp(x), np.where(small, x * second + 1, first), second, third]


def integrate(
    L: np.ndarray,
    N: Callable[[np.ndarray], np.ndarray],
    a: np.ndarray,
    times: np.ndarray,
    step: float,
    tolerance: float,
) -> Iterator[np.ndarray]:
    """Yield the state at each of the rising `times`, from `a` at 0. The steps do not depend on the `times`.

    `step` is the first one tried, and `tolerance` bounds the norm of a step's error along the last axis.
    """
    now, rate, wanted = 0.0, N(a), iter(times)
    time, shortest = next(wanted), 1e-9 * step
    for _ in range(MAX_STEPS):
        half, whole = phi(step / 2 * L), phi(step * L)
        middle = half[0] * a + step / 2 * half[1] * rate
        second = N(middle) - rate
        third = N(middle + step * half[2] * second) - rate
        fourth = N(whole[0] * a + step * (whole[1] * rate + 2 * whole[2] * third)) - rate
        # Along the step, N is taken to be rate + linear θ + quadratic θ² / 2.
        terms = [a, step * rate, step * (2 * second + 2 * third - fourth), 4 * step * (fourth - second - third)]
        end = np.sum([f * term for f, term in zip(whole, terms, strict=True)], axis=0)
        last = N(end)
        error = np.linalg.norm(step * (4 * whole[3] - whole[2]) * (last - rate - fourth), axis=-1).max()
        error = np.nan_to_num(error / tolerance, nan=np.inf)
        if error <= 1:
            while time <= now + step:
                share = (time - now) / step
                yield np.sum([share**k * f * terms[k] for k, f in enumerate(phi(share * step * L))], axis=0)
                if (time := next(wanted, None)) is None:
                    return
            now, a, rate = now + step, end, last
        step *= np.clip(0.9 * (error + 1e-12) ** -0.25, 0.2, 3)
        if step < shortest or np.abs(a).max() > 1e6:
            break
    raise BlowUp(now)
