"""The two forward passes: with the equation alone, and then on the same grid with the points as well.

Point ``i`` lies at ``positions[i]``, in order, and need not be a node. It observes ``output[i]``, or if that is
``p + o`` it is a query of output ``o``, which is recorded but not absorbed.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import inner
from pymc_mogp.dynamics.ode.equation import equation
from pymc_mogp.dynamics.ode.march import TIGHTEST, planner, power_of_two
from pymc_mogp.dynamics.ode.prior import wiener_prior
from pymc_mogp.dynamics.ode.tape import (
    FRACTION,
    LONGEST,
    NEXT,
    POSITION,
    PREDICTED,
    RATIO,
    RECORD,
    SHARE,
    SINGULAR,
    SOLVED,
    STEP,
    STRAYED,
    TOLERANCE,
    columns,
)
from pymc_mogp.solvers.factor import log_normal
from pymc_mogp.solvers.kalman import kalman

Array = np.ndarray

_OF_NOISE = 1e-2  # the tolerance is at most this share of the noise, so that precise data get a finer grid
_STRAY = 0.5  # of an output's peak: a residual so large shows that the second pass has lost the solution
_FINEST = 1 / 32  # the grid is then halved everywhere, down to this share of its longest step


def forward(p: int, q: int) -> Callable:
    """Return the routine that gives both passes' nodes, the points' rows, and the log likelihood and status."""
    D = p * (q + 1)
    W, Z, _, _, _, _, width = columns(p, q)
    fill, _, move, *_ = wiener_prior(p, q)
    begin, impose, excess, *_ = equation(p, q)
    innovation, update, *_ = kalman(D)
    make_plan = planner(p, q)

    @inner
    def follow(
        plan: Array, nodes: Array, rows: Array, u0: Array, step: float, field: tuple, points: tuple, peak: Array
    ) -> tuple:
        positions, output, values, variances = points
        S, scratch, A, Q = np.empty(D * (D + 1)), np.empty(D * D), np.empty((q + 1) ** 2), np.empty((q + 1) ** 2)
        k, i, position = 0, 0, 0.0
        share = plan[0, SHARE]
        deviance = 0.0
        filled = (0.0, 0.0)
        largest = 0.0
        while k < len(plan) or i < len(rows):
            is_point = i < len(rows) and (k == len(plan) or positions[i] < plan[k, POSITION])
            row, target = (rows[i], positions[i]) if is_point else (nodes[k], plan[k, POSITION])
            ratio, fraction = 1.0, 0.0
            if (k < len(plan) and target > position) or (k > 0 and not is_point):
                ratio, fraction = plan[k, SHARE] / share, (target - position) / plan[k, SHARE]
                if (ratio, fraction) != filled:
                    filled = ratio, fraction
                    fill(A, Q, ratio, fraction)
                move(S, S, A, Q, plan[k, W:], scratch)
                position, share = target, plan[k, SHARE]
            if is_point:
                o = output[i] % p
                for j in range(D + 1):
                    row[RECORD + j] = 0.0
                innovation(row, RECORD, S, o, 1.0)
                row[NEXT], row[PREDICTED] = k, -row[RECORD + D]
                r, s = values[i] - row[PREDICTED], row[RECORD + o] + (variances[i] if output[i] < p else 0.0)
                row[RECORD + D], row[RECORD + D + 1] = r, s
                if output[i] < p:
                    update(S, row, RECORD)
                    deviance += r * r / s + np.log(s)
                i += 1
            else:
                for j in range(Z + p + 1):
                    row[j] = plan[k, j]
                if k == 0:
                    begin(S, row, u0, share * step, field)
                else:
                    deviance += impose(S, row, share * step, field)[1]
                    largest = max(largest, excess(row, share * step, peak))
                k += 1
            row[RATIO], row[FRACTION] = ratio, fraction
        return deviance, largest

    def ode_forward(
        u0: Array,
        theta: Array,
        rate: Array,
        variances: Array,
        values: Array,
        fixed: Array,
        settings: Array,
        positions: Array,
        output: Array,
        addresses: Array,
    ) -> tuple:
        field, tightened, count = (addresses[0], theta, fixed), settings.copy(), 0
        for i in range(len(values)):
            if output[i] < p:
                bound = power_of_two(_OF_NOISE * np.sqrt(variances[i]) / abs(values[i]))
                tightened[TOLERANCE] = min(tightened[TOLERANCE], max(bound, TIGHTEST))
                count += 1
        rows, result = np.empty((len(values), RECORD + D + 2)), np.empty(2)
        while True:
            plan, alone, status, peak = make_plan(u0, rate, tightened, positions[-1], field)
            nodes = np.empty((len(plan), width))
            if status == SOLVED:
                for i in range(len(values)):
                    peak[output[i] % p] = max(peak[output[i] % p], abs(values[i]))
                points = positions, output, values, variances
                joint, largest = follow(plan, nodes, rows, u0, settings[STEP], field, points, peak)
                status = STRAYED if largest > _STRAY else SOLVED if finite(joint) else SINGULAR
                result[0] = log_normal(joint - alone, count)[()]
            if status != STRAYED or tightened[LONGEST] <= _FINEST * settings[LONGEST]:
                result[1] = status
                return plan, nodes, rows, result
            tightened[LONGEST] /= 2

    return ode_forward
