"""The pass without data, which chooses its steps as it goes, and is repeated until its grid can be trusted.

A step that is a share ``a`` of the base step adds the variance factor ``w = a × rate + (tolerance × size)²``,
where ``size`` follows the solution. The step is halved wherever the equation's residual is larger than the filter
then expects, and doubled again, up to the base step, where it is far smaller. So the filter's stated uncertainty
covers its error on every step that it keeps.

Steps and sizes are powers of two. They are then locally constant in the parameters, and the gradient is exact.

Small steps do not make a small error if the dynamics amplify it. The filter's variance shows that, but only while it
is small: then the linearisation fails, and the filter grows sure of a wrong solution. So before that point, the pass
is repeated with tighter tolerances until the variance is small again or two passes agree.
"""

import functools
from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import inlined, inner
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
    SENSITIVE,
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
def marcher(p: int, q: int) -> Callable:
    """Return the pass, which fills `nodes` and gives their count, the deviance, the status and each output's peak.

    Output ``i`` has an absolute tolerance while it is smaller than ``floor[i]``.
    """
    D, layout = p * (q + 1), columns(p, q)
    W, Z, RECORDS = layout.w, layout.z, layout.records
    fill, _, move, *_ = wiener_prior(p, q)
    begin, impose, excess, *_ = equation(p, q)
    mean = D * D  # where the state holds it
    calm = 4.0 ** -(q + 2)  # r² / s below which a step of twice the length would still pass
    leeway = 2.0 / np.sqrt(wiener_prior(p, q).unit[q + 2])  # makes one step's own noise cover a residual

    @inlined
    def set_noise(row: Array, u: Array, rate: Array, settings: Array, floor: Array, size: Array, peak: Array) -> None:
        """Follow the solution `u` with `size` and `peak`, and write the variance factors of the step in `row`."""
        for i in range(p):
            peak[i] = max(peak[i], abs(u[i]))
            size[i] = max(abs(u[i]), _MEMORY * size[i], FLOOR * peak[i], floor[i])
            slack = row[SHARE] * settings[SLACK + i]
            row[W + i] = row[SHARE] * rate[i] + _SUPPLE * slack + power_of_two(settings[TOLERANCE] * size[i]) ** 2
            row[W + p + i] = slack

    @inner
    def march(nodes: Array, u0: Array, rate: Array, settings: Array, end: float, field: tuple, floor: Array) -> tuple:
        S, trial, scratch = np.empty(D * (D + 1)), np.empty(D * (D + 1)), np.empty(D * D)
        A, Q = np.empty((q + 1) ** 2), np.empty((q + 1) ** 2)
        size, peak, scale = np.zeros(p), np.zeros(p), np.empty(p)
        longest = int(settings[LONGEST] * _TICKS)
        ticks, before, position = longest // _FIRST, 1, 0  # of this step, of the last, and of the last node
        steady, quiet, forced = 0, 0, 0  # steps in a row of this length, with little residual, and past a jump
        k, total, ratio = 0, 0.0, 0.0
        while end > 0.0 and ticks > 1 and (q + 1) * ticks > end * _TICKS:
            ticks //= 2
        while k == 0 or position < end * _TICKS:
            if k == len(nodes) or k > settings[BUDGET] + position // _TICKS:
                return k, total, FULL if k == len(nodes) else EXHAUSTED, peak
            row = nodes[k]
            row[RATIO], row[FRACTION], row[SHARE] = ticks / before, 1.0, ticks / _TICKS
            row[POSITION] = (position + ticks) / _TICKS if k else 0.0
            row[Z + p] = settings[T0] + row[POSITION] * settings[STEP]
            h = row[SHARE] * settings[STEP]
            if k == 0:
                size[:] = peak[:] = 0.0
                set_noise(row, u0, rate, settings, floor, size, peak)
                begin(S, row, u0, h, field)
                k, total = 1, 0.0
                before, position = ticks, 0
                steady = quiet = 0
                continue

            set_noise(row, S[mean:], rate, settings, floor, size, peak)
            if row[RATIO] != ratio:
                ratio = row[RATIO]
                fill(A, Q, ratio, 1.0)
            move(trial, S, A, Q, row[W:], scratch)
            worst, deviance = impose(trial, row, h, field)
            for i in range(p):
                scale[i] = max(peak[i], size[i])
            worst = max(worst, (excess(row, h, scale) / max(_LINEAR, settings[TOLERANCE])) ** 2)

            if worst < _REJECT and finite(deviance):
                S, trial = trial, S
                k, total = k + 1, total + deviance
                before, position = ticks, position + ticks
                steady += 1
                quiet = quiet + 1 if worst < calm else 0
                forced = forced if ticks < 1024 else 0
                if worst > _SHORTEN and steady > q and ticks > 1:
                    ticks //= 2
                    steady = 0
                elif quiet > q and ticks < longest and position % (2 * ticks) == 0:
                    ticks *= 2
                    steady = quiet = 0
            elif ticks > 1:
                ticks //= 2
                steady = quiet = 0
                k = k if k > q + 1 else 0  # the first steps are only checked by the ones after them
            elif forced < 2 and finite(deviance):
                # A jump that dwarfs the solution is passed at its own size. A pole would ask for that without end.
                forced += 1
                for i in range(p):
                    size[i] = max(size[i], leeway * abs(row[RECORDS + i * (D + 2) + D]) / settings[TOLERANCE])
            else:
                return k, total, SINGULAR, peak
        return k, total, SOLVED, peak

    return march


TIGHTEST = 1e-11  # of tolerances: rounding swamps any smaller residual
_TRUSTED = 1e-3  # times the tolerance: the largest variance, over the square of the peak, that needs no second pass
_AGREED = 100.0  # times the first tolerance: the difference, over the peak, at which two passes agree


@functools.cache
def planner(p: int, q: int) -> Callable:
    """Return ``plan(u0, rate, settings, end, field)``, which gives the nodes, deviance, status and peaks."""
    march, layout, D = marcher(p, q), columns(p, q), p * (q + 1)
    W, Z, TOP, width = layout.w, layout.z, layout.top, layout.width

    @inner
    def solve(u0: Array, rate: Array, settings: Array, end: float, field: tuple) -> tuple:
        """March, with enough rows. An output that starts at zero borrows a scale until its own peak is known."""
        least = np.inf
        floor = np.empty(p)
        nodes = np.empty((min(int(4 * end), 2**16) + int(end) + 1024, width))
        for i in range(p):
            least = min(least, abs(u0[i])) if u0[i] else least
        for i in range(p):
            floor[i] = 1e-100 if u0[i] else max(FLOOR * (least if least < np.inf else 1.0), 1e-100)
        while True:
            count, deviance, status, peak = march(nodes, u0, rate, settings, end, field, floor)
            again = status == FULL
            if again:
                nodes = np.empty((min(4 * len(nodes), int(end + settings[BUDGET]) + 3), width))
            for i in range(p):
                if status == SOLVED and 1e-90 < 10.0 * FLOOR * peak[i] < floor[i]:
                    floor[i], again = FLOOR * peak[i], True
                peak[i] = max(peak[i], floor[i])
            if not again:
                return nodes[:count], deviance, status, peak

    @inner
    def parting(nodes: Array, other: Array, i: int, allowed: float) -> int:
        """Return the first base node at which two passes differ by more than `allowed` in output `i`, if any."""
        j = 0
        for k in range(len(nodes)):
            while j + 1 < len(other) and other[j, POSITION] < nodes[k, POSITION]:
                j += 1
            shared = other[j, POSITION] == nodes[k, POSITION] == np.floor(nodes[k, POSITION])
            if shared and abs(nodes[k, Z + i] - other[j, Z + i]) > allowed:
                return k
        return len(nodes)

    @inner
    def plan(u0: Array, rate: Array, given: Array, end: float, field: tuple) -> tuple:
        settings, before = given.copy(), np.empty((0, width))
        while True:
            nodes, deviance, status, peak = solve(u0, rate, settings, end, field)
            count, meant = len(nodes), False
            for i in range(p):
                meant |= rate[i] + given[SLACK + i] > (given[TOLERANCE] * peak[i]) ** 2
            if status != SOLVED or meant:
                return nodes, deviance, status, peak
            for i in range(p):
                doubt = 0.0
                for k in range(q + 2, len(nodes)):  # leave out what the start and the latest step add
                    doubt = max(doubt, -nodes[k, TOP + i * D + i] - 100.0 * nodes[k, W + i])
                # An output whose doubt rivals its peak is zero, as the difference of two equal ones is.
                if _TRUSTED * settings[TOLERANCE] < doubt / peak[i] ** 2 < 1e-2:
                    allowed = _AGREED * given[TOLERANCE] * peak[i]
                    count = min(count, parting(nodes, before, i, allowed) if len(before) else len(nodes) - 1)
            if count == len(nodes) or settings[TOLERANCE] <= TIGHTEST:
                return nodes[: count + 1], deviance, status if count == len(nodes) else SENSITIVE, peak
            settings[TOLERANCE], before = settings[TOLERANCE] / 16, nodes

    return plan
