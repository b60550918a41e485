"""What a forward pass records: one row for each node of the grid, and one for each point.

Positions count base steps from ``t0``. Each row holds the move that led to it, and its records for
`solvers.kalman`.
"""

from typing import NamedTuple

import numpy as np

RATIO, FRACTION = 0, 1
"""The move, in both kinds of row."""
POSITION, SHARE = 2, 3
"""A node's position, and the length of the step that ends there, in base steps."""
NEXT, PREDICTED, RECORD = 2, 3, 4
"""The node that ends a point's step, its predicted value, and its record."""

T0, STEP, TOLERANCE, BUDGET, LONGEST, SLACK = range(6)
"""The `settings` of a pass: the start, the base step, the relative tolerance, the most added steps, the longest
step in base steps, and from there on each output's slack over a base step."""
SOLVED, SINGULAR, EXHAUSTED, SENSITIVE, STRAYED, FULL = range(6)
"""How it ended: well; at a blow-up or NaN; out of steps; with no two grids agreeing; led astray by the data; or out
of rows. All after `SINGULAR` are the solver's failures."""


class Columns(NamedTuple):
    """Where the parts of a node's row start."""

    w: int
    """The step's variance factors, and then its slack, ``(2, p)``."""
    z: int
    """The predicted solution ``ξ``, and the time."""
    f: int
    J: int
    records: int
    """One for each output, ``D + 2`` apart."""
    top: int
    """The first ``p`` rows of the predicted ``S``."""
    width: int


def columns(p: int, q: int) -> Columns:
    """Return the layout for `p` outputs at order `q`."""
    D = p * (q + 1)
    return Columns(*np.cumsum([4, 2 * p, p + 1, p, p * p, p * (D + 2), p * D]).tolist())
