"""How large the smoother's basis is: as large as the points can fill."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from pymc_mogp.dynamics.learn.runs import Domain, Run
from pymc_mogp.dynamics.learn.smoothing import EXTENSION, START, SnapshotSmoother

FIRST_HARMONICS = {1: 16, 2: 8, 3: 3}
MAX_SIZE = 1400


def too_coarse(smoother: SnapshotSmoother, points: float) -> np.ndarray:
    """Along which columns so many `points` would show more than the basis holds."""
    outermost, coarse = smoother.cycles == smoother.harmonics, np.zeros(len(smoother.harmonics), bool)
    for parameters, noise in zip(smoother.parameters, smoother.noise, strict=True):
        last = (smoother.spectrum(parameters)[:, None] * outermost).max(axis=0)
        coarse |= last > max(0.2 * noise**2 / points, 1e-7)
    return coarse


def nyquist(runs: Sequence[Run], domain: Domain) -> np.ndarray:
    """The most harmonics along each column that a grid with the runs' distinct coordinates tells apart."""
    distinct = np.max([[len(np.unique(x)) for x in run.X.T] for run in runs], axis=0)
    return np.maximum((distinct - 1) * np.where(domain.periodic, 1, EXTENSION) - 1, 2).astype(int) // 2


def noise_ceilings(run: Run, domain: Domain) -> np.ndarray:
    """About the most noise that each field can have, given how much neighbouring points differ at the start."""
    ceilings = []
    for y in run.Y[0]:
        X, y = run.X[~np.isnan(y)] / domain.width, y[~np.isnan(y)]
        pairs = KDTree(X).query(X, 2)[1]
        ceilings.append(np.sqrt(np.mean(np.diff(y[pairs]) ** 2) / 2))
    return np.array(ceilings)


def fit_smoother(
    runs: Sequence[Run], start: SnapshotSmoother, grow: bool, centre: np.ndarray | None = None
) -> SnapshotSmoother:
    """Tune `start` to `runs`, and if `grow`, enlarge its basis until that holds all that the points show."""
    points = float(np.mean([np.isfinite(run.Y).sum(axis=-1).mean() for run in runs]))
    smoother, ceilings = start.tuned(runs, centre), noise_ceilings(runs[0], start.domain)
    while grow:
        hidden = (smoother.noise > 1.2 * ceilings).any()  # waves far beyond the spectrum pass for noise
        coarse = too_coarse(smoother, points) | hidden
        harmonics = np.clip(np.ceil(1.4 * smoother.harmonics) * coarse, None, nyquist(runs, start.domain))
        harmonics = np.maximum(harmonics, smoother.harmonics).astype(int)
        if not len(smoother.cycles) < np.prod(2 * harmonics + 1) <= min(MAX_SIZE, 2 * points):
            break
        if hidden:  # start afresh, from a spectrum that reaches them
            broad = np.r_[START[:4], -np.log(harmonics)]
            smoother, centre = replace(smoother, parameters=np.tile(broad, (len(ceilings), 1))), None
        smoother = replace(smoother, harmonics=harmonics).tuned(runs, centre)
    return smoother


def first_smoother(runs: Sequence[Run], domain: Domain, n_basis: int | Sequence[int] | None) -> SnapshotSmoother:
    """An untuned smoother, with `n_basis` functions along each column if that is given."""
    d, fields = len(domain.columns), runs[0].Y.shape[1]
    counts = np.array(2 * np.minimum(FIRST_HARMONICS[d], nyquist(runs, domain)) + 1 if n_basis is None else n_basis)
    if counts.shape not in [(), (d,)] or counts.dtype.kind not in "iu" or (counts < 3).any():
        raise ValueError(f"`n_basis` must be a whole number of at least 3, or one for each column; got {n_basis!r}.")
    harmonics = np.broadcast_to(counts // 2, d)
    if (size := np.prod(2.0 * harmonics + 1)) > 3 * MAX_SIZE:
        raise ValueError(f"`n_basis` counts along each column, so it makes {size:,.0f}; the limit is {3 * MAX_SIZE:,}.")
    return SnapshotSmoother(domain, harmonics, np.tile(START[np.minimum(np.arange(4 + d), 4)], (fields, 1)))
