"""What happens at the faces of the box, read off the smoothed runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from pymc_mogp.dynamics.learn.runs import Domain
from pymc_mogp.dynamics.learn.smoothing import SnapshotSmoother

KINDS = ("fixed", "insulated")
CLEAR = 0.05  # of the interior's mean square, beyond what noise explains


def faces(domain: Domain, nodes: Sequence[np.ndarray]) -> Iterator[tuple[int, int, list[np.ndarray]]]:
    """Each face's column and side, and the grid `nodes` moved onto it."""
    for column in np.flatnonzero(~domain.periodic).tolist():
        for side, limits in enumerate([domain.low, domain.high]):
            yield column, side, [limits[[c]] if c == column else x for c, x in enumerate(nodes)]


def find_edges(
    smoother: SnapshotSmoother, nodes: Sequence[np.ndarray], weights: Sequence[np.ndarray], noise: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest kind of each face, ``(p, d, 2)``, and whether it is in doubt.

    `weights` and `noise` hold each run's smoothed snapshots and smoothed pure noise, ``(T, p, M)``. A face is
    fixed if the field hardly changes there, and insulated if it is flat across it, both against the `nodes` inside.
    """
    edges = np.full((len(smoother.parameters), len(nodes), 2), "periodic", "U9")
    doubtful = np.zeros(edges.shape, bool)

    def mean_squares(runs: Sequence[np.ndarray], column: int, grid: Sequence[np.ndarray]) -> np.ndarray:
        across = tuple(int(c == column) for c in range(len(nodes)))
        change = [smoother.on_grid(run, grid).var(axis=0).mean(axis=-1) for run in runs]
        slope = [(smoother.on_grid(run, grid, across) ** 2).mean(axis=(0, 2)) for run in runs]
        return np.mean([change, slope], axis=1)

    for column, side, grid in faces(smoother.domain, nodes):
        excess = mean_squares(weights, column, grid) - mean_squares(noise, column, grid)
        excess /= mean_squares(weights, column, nodes)
        edges[:, column, side] = np.take(KINDS, excess.argmin(axis=0))
        doubtful[:, column, side] = excess.min(axis=0) > CLEAR
    return edges, doubtful
