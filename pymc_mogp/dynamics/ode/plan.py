"""Repeating the pass without data until its grid can be trusted.

Small steps do not make a small error if the dynamics amplify it. The filter's variance shows that, but only while it
is small: then the linearisation fails, and the filter grows sure of a wrong solution. So before that point, the pass
is repeated with tighter tolerances until the variance is small again or two passes agree.
"""

import functools
from typing import Any

import numpy as np

from pymc_mogp.backends.routine import inner
from pymc_mogp.dynamics.ode.march import FLOOR, marcher
from pymc_mogp.dynamics.ode.tape import BUDGET, FULL, POSITION, SENSITIVE, SLACK, SOLVED, TOLERANCE, columns

Array = np.ndarray

TIGHTEST = 1e-11  # of tolerances: rounding swamps any smaller residual
_TRUSTED = 1e-3  # times the tolerance: the largest variance, over the square of the peak, that needs no second pass
_AGREED = 100.0  # times the first tolerance: the difference, over the peak, at which two passes agree


@functools.cache
def planner(p: int, q: int) -> Any:
    """Return ``plan(u0, rate, settings, end, field)``, which gives the nodes, deviance, status and peaks."""
    march, layout, D = marcher(p, q), columns(p, q), p * (q + 1)
    W, Z, TOP, width = layout.w, layout.z, layout.top, layout.width

    @inner
    def solve(u0: Array, rate: Array, settings: Array, end: float, field: tuple) -> tuple:
        """March, with enough rows. An output that starts at zero borrows a scale until its own peak is known."""
        least, floor, nodes = np.inf, np.empty(p), np.empty((min(int(4 * end), 2**16) + int(end) + 1024, width))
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
            for i in range(p if status == SOLVED and not meant else 0):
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
