"""What happens at the faces of the box, read off the smoothed runs."""

from collections.abc import Sequence

import numpy as np

from pymc_mogp.dynamics.learn.smoothing import Smoother

KINDS = ("fixed", "insulated")
TOLERANCE = 0.15  # of the interior's mean square, beyond what noise explains


def find_edges(
    smoother: Smoother, nodes: Sequence[np.ndarray], weights: Sequence[np.ndarray], noise: Sequence[np.ndarray]
) -> np.ndarray:
    """The kind of each face, ``(p, d, 2)``: "periodic", one of `KINDS`, or "unknown".

    `weights` and `noise` hold each run's smoothed snapshots and smoothed pure noise, ``(T, p, M)``. A face is
    fixed if the field hardly changes there, and insulated if it is flat across it, both against the `nodes` inside.
    """
    domain = smoother.domain
    edges = np.full((len(smoother.parameters), len(nodes), 2), "periodic", "U9")

    def mean_squares(runs: Sequence[np.ndarray], column: int, positions: np.ndarray) -> np.ndarray:
        grid = [positions if c == column else x for c, x in enumerate(nodes)]
        across = tuple(int(c == column) for c in range(len(nodes)))
        change = [smoother.on_grid(run, grid).var(axis=0).mean(axis=-1) for run in runs]
        slope = [(smoother.on_grid(run, grid, across) ** 2).mean(axis=(0, 2)) for run in runs]
        return np.mean([change, slope], axis=1)

    for column in np.flatnonzero(~domain.periodic).tolist():
        inside = mean_squares(weights, column, nodes[column])
        for side, position in enumerate([domain.low[[column]], domain.high[[column]]]):
            excess = (mean_squares(weights, column, position) - mean_squares(noise, column, position)) / inside
            edges[:, column, side] = np.where(
                excess.min(axis=0) < TOLERANCE, np.take(KINDS, excess.argmin(0)), "unknown"
            )
    return edges
