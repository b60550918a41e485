"""Which seasons a table has, and which of their harmonics: a quick regression that comes before any GP."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

CALENDAR = {"day": 1.0, "week": 7.0, "year": 365.2425}

_LEVEL = 0.01  # of the tests
FEW = 6  # harmonics, up to which a season keeps all that the spacing resolves
_HIGHEST = 84  # the last harmonic of a week of hours
_ROWS = 5000  # of one output in its regression
_LAGS = 2


class Wave(NamedTuple):
    """One harmonic of a period."""

    period: float
    harmonic: int


def resolved(periods: Sequence[float], spacing: float) -> list[Wave]:
    """Return the harmonics down to two steps long, less those of a long period that a shorter one has too."""
    waves: dict[float, Wave] = {}
    for period in sorted(periods):
        for h in range(1, min(max(int(period / spacing / 2 + 0.15), 1), _HIGHEST) + 1):
            if not any(np.isclose(h / period, known, atol=0) for known in waves):
                waves[h / period] = Wave(period, h)
    return list(waves.values())


def _gains(columns: Sequence[np.ndarray], y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return by how much each block of `columns` lowers the sum of squares after the earlier ones, and its rank."""
    basis, gains, ranks = np.empty((len(y), 0)), [], []
    for block in columns:
        directions, sizes, _ = np.linalg.svd(block - basis @ (basis.T @ block), full_matrices=False)
        new = directions[:, sizes > 1e-6 * np.sqrt(len(y))]
        basis = np.hstack([basis, new])
        gains.append(np.sum((y @ new) ** 2))
        ranks.append(new.shape[1])
    return np.array(gains), np.array(ranks)


def _p_values(t: np.ndarray, y: np.ndarray, waves: Sequence[Wave]) -> np.ndarray:
    """Test each wave alone, and with the lower ones of its period, ``(2, len(waves))``.

    These are F tests in a regression that also has a line and the values before, which stand for everything smooth.
    """
    found, rows = np.ones((2, len(waves))), np.arange(_LAGS, len(y))
    waves = waves[: max(len(rows) - 6, 0) // 2]
    if not waves or not y.std() or not t.std():
        return found
    rows, y = np.random.default_rng(0).permutation(rows)[:_ROWS], (y - y.mean()) / y.std()
    earlier = [y[rows - lag] for lag in range(1, _LAGS + 1)]
    angles = (2 * np.pi * wave.harmonic / wave.period * t[rows] for wave in waves)
    smooth = np.column_stack([np.ones(len(rows)), (t[rows] - t.mean()) / t.std(), *earlier])
    gains, ranks = _gains([smooth, *(np.column_stack([np.cos(x), np.sin(x)]) for x in angles)], y[rows])
    freedom = len(rows) - ranks.cumsum()
    variance = np.maximum(y[rows] @ y[rows] - gains.cumsum(), 1e-10 * len(rows)) / freedom
    for k, wave in enumerate(waves):
        own = 1 + np.flatnonzero([other.period == wave.period for other in waves[: k + 1]])
        for test, (members, last) in enumerate([(own[-1:], -1), (own, 1 + k)]):
            if rank := ranks[members].sum():
                found[test, k] = fdtrc(rank, freedom[last], gains[members].sum() / rank / variance[last])
    return found


def supported(series: Sequence[tuple[np.ndarray, np.ndarray]], waves: Sequence[Wave], required: bool) -> list[Wave]:
    """Return those of `waves` that any of `series`, each sorted times and values, shows.

    The lowest of each period comes first, and then the clearest. A `required` period stays whatever the tests say.
    """
    alone, together = len(series) * np.min([_p_values(t, y, waves) for t, y in series], axis=0)
    ranked = []
    for period in dict.fromkeys(wave.period for wave in waves):
        own = [k for k, wave in enumerate(waves) if wave.period == period]
        if required or min(together[own].min(), len(own) * alone[own].min()) < _LEVEL:
            kept = [k for k in own if len(own) <= FEW or k == own[0] or alone[k] < _LEVEL * FEW / len(own)]
            ranked += [(-1.0 if k == own[0] else alone[k], k) for k in kept]
    return [waves[k] for _, k in sorted(ranked)]
