"""The pass without data, which chooses its steps as it goes.

A step that is a share ``a`` of the base step adds the variance factor ``w = a × rate + (tolerance × size)²``,
where ``size`` follows the solution. The step is halved wherever the equation's residual is larger than the filter
then expects, and doubled again, up to the base step, where it is far smaller. So the filter's stated uncertainty
covers its error on every step that it keeps.

Steps and sizes are powers of two. They are then locally constant in the parameters, and the gradient is exact.
"""

import functools
from typing import Any

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import inner
from pymc_mogp.dynamics.ode.equation import equation
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import (
    BUDGET,
    EXHAUSTED,
    FRACTION,
    FULL,
    LONGEST,
    POSITION,
    RATIO,
    SHARE,
    SINGULAR,
    SLACK,
    SOLVED,
    STEP,
    T0,
    TOLERANCE,
    columns,
)

Array = np.ndarray

_TICKS = 2**40  # in a base step; no step is shorter than one
MOST_STEPS = 2**22  # so that positions in ticks fit an integer
_FIRST = 16  # times shorter are the first steps, to make up for not knowing the higher derivatives
_REJECT, _SHORTEN = 25.0, 2.0  # r² / s at which a step is taken again, and at which the next is halved
_LINEAR = 3e-3  # of an output's peak: whatever the rate, a larger residual would spoil the linearisation
_SUPPLE = 100.0  # the derivatives get this times the slack, or they would pull the solution back
FLOOR = 1e-4  # of an output's peak: below it, the tolerance is absolute
_MEMORY = 0.9  # what is left of a size after a step, which carries it across a zero of the solution


@inner
def power_of_two(x: float) -> float:
    """Round down to a power of two."""
    return np.int64(np.float64(x).view(np.int64) & (0x7FF << 52)).view(np.float64)


@functools.cache
def marcher(p: int, q: int) -> Any:
    """Return the pass, which fills `nodes` and gives their count, the deviance, the status and each output's peak.

    Output ``i`` has an absolute tolerance while it is smaller than ``floor[i]``.
    """
    D, (W, Z, _, _, RECORDS, *_), (fill, _, move, *_) = p * (q + 1), columns(p, q), wiener_prior(p, q)
    (begin, impose, excess, *_), mean, calm = equation(p, q), D * D, 4.0 ** -(q + 2)
    leeway = 2.0 / np.sqrt(wiener_prior(p, q).unit[q + 2])  # makes one step's own noise cover a residual

    @inner
    def march(nodes: Array, u0: Array, rate: Array, settings: Array, end: float, field: tuple, floor: Array) -> tuple:
        S, T, scratch = np.empty(D * (D + 1)), np.empty(D * (D + 1)), np.empty(D * D)
        A, Q, size, peak = np.empty((q + 1) ** 2), np.empty((q + 1) ** 2), np.zeros(p), np.zeros(p)
        longest, scale = int(settings[LONGEST] * _TICKS), np.empty(p)
        ticks, before, position, k, total, status = longest // _FIRST, 1, 0, 0, 0.0, SOLVED
        steady, quiet, forced, ratio = 0, 0, 0, 0.0
        while end > 0.0 and ticks > 1 and (q + 1) * ticks > end * _TICKS:
            ticks //= 2
        while k == 0 or position < end * _TICKS:
            if k == len(nodes) or k > settings[BUDGET] + position // _TICKS:
                status = FULL if k == len(nodes) else EXHAUSTED
                break
            row, share = nodes[k], ticks / _TICKS
            h, reached = share * settings[STEP], position + ticks if k else 0
            row[RATIO], row[FRACTION], row[POSITION], row[SHARE] = ticks / before, 1.0, reached / _TICKS, share
            row[Z + p] = settings[T0] + row[POSITION] * settings[STEP]
            for i in range(p):
                now = abs(S[mean + i] if k else u0[i])
                peak[i] = max(peak[i], now) if k else now
                size[i] = max(now, _MEMORY * size[i] if k else 0.0, FLOOR * peak[i], floor[i])
                scale[i], slack = max(peak[i], size[i]), share * settings[SLACK + i]
                row[W + i] = share * rate[i] + _SUPPLE * slack + power_of_two(settings[TOLERANCE] * size[i]) ** 2
                row[W + p + i] = slack
            if k == 0:
                begin(S, row, u0, h, field)
                k, before, position, total, steady, quiet = 1, ticks, 0, 0.0, 0, 0
                continue
            if row[RATIO] != ratio:
                ratio = row[RATIO]
                fill(A, Q, ratio, 1.0)
            move(T, S, A, Q, row[W:], scratch)
            worst, deviance = impose(T, row, h, field)
            worst = max(worst, (excess(row, h, scale) / max(_LINEAR, settings[TOLERANCE])) ** 2)
            if worst < _REJECT and finite(deviance):
                S, T = T, S
                k, before, position, total, steady = k + 1, ticks, reached, total + deviance, steady + 1
                quiet, forced = quiet + 1 if worst < calm else 0, forced if ticks < 1024 else 0
                if worst > _SHORTEN and steady > q and ticks > 1:
                    ticks, steady = ticks // 2, 0
                elif quiet > q and ticks < longest and position % (2 * ticks) == 0:
                    ticks, steady, quiet = 2 * ticks, 0, 0
            elif ticks > 1:
                ticks, steady, quiet = ticks // 2, 0, 0
                k = k if k > q + 1 else 0  # the first steps are only checked by the ones after them
            elif forced < 2 and finite(deviance):
                # A jump that dwarfs the solution is passed at its own size. A pole would ask for that without end.
                forced += 1
                for i in range(p):
                    size[i] = max(size[i], leeway * abs(row[RECORDS + i * (D + 2) + D]) / settings[TOLERANCE])
            else:
                status = SINGULAR
                break
        return k, total, status, peak

    return march
