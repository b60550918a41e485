"""A starting point for the spectral mixture, from the periodograms of the outputs.

Sinusoids are taken off the data one at a time, the strongest first, so that the side lobes and aliases which
uneven sampling gives a strong peak do not hide a weak one. Neighbouring sinusoids form one band.
"""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pymc_mogp.cov.stacked import checked_index
from pymc_mogp.data.arrays import as_numbers
from pymc_mogp.data.labels import as_pandas

OVERSAMPLING = 4
LINES_PER_BAND = 8
MAX_FREQUENCIES = 200_000
CHUNK = 1_000_000  # times × frequencies held at once

Series = list[tuple[np.ndarray, np.ndarray]]


def split_outputs(X: ArrayLike, y: ArrayLike) -> Series:
    """Each output's observed times and values."""
    X, y = as_numbers(as_pandas(X), "X"), as_numbers(as_pandas(y), "y")
    if X.ndim == 0 or y.ndim not in (1, 2) or len(X) != len(y) or not len(X):
        raise ValueError(f"`X` and `y` need the same number of rows, but have shapes {X.shape} and {y.shape}.")
    if not np.isfinite(X).all() or np.isinf(y).any():
        raise ValueError("`X` must be finite, and `y` finite or NaN.")
    X, y = X.reshape(len(X), -1), y.reshape(len(y), -1)
    if X.shape[1] == 1:
        series = [(X[:, 0], column) for column in y.T]
    elif X.shape[1] == 2 and y.shape[1] == 1:
        count = int(np.clip(X[:, 1].max() + 1, 1, len(X)))
        checked_index(X, 1, count)
        series = [(X[X[:, 1] == i, 0], y[X[:, 1] == i, 0]) for i in range(count)]
    else:
        raise ValueError(
            "The periodogram needs one input column: `X` of shape (N, 2) with the index last, or (n,) with "
            f"`y` of shape (n, p). Got {X.shape} and {y.shape}."
        )
    series = [(t[~np.isnan(values)], values[~np.isnan(values)]) for t, values in series]
    for i, (t, _) in enumerate(series):
        if len(np.unique(t)) < 4:
            raise ValueError(f"Output {i} is observed at {len(np.unique(t))} times; a periodogram needs 4.")
    return series


def strongest(series: Series, frequencies: np.ndarray) -> float:
    """The frequency at which sinusoids explain most of the outputs' summed squares."""
    power = np.zeros(len(frequencies))
    for t, values in series:
        chunks = np.array_split(frequencies, min(len(frequencies), 1 + len(t) * len(frequencies) // CHUNK))
        power += np.concatenate([np.ravel(scipy.signal.lombscargle(t, values, 2 * np.pi * chunk)) for chunk in chunks])
    return frequencies[np.argmax(power)]


def remove_sinusoid(t: np.ndarray, values: np.ndarray, frequency: float) -> complex:
    """Subtract the best sinusoid from `values` in place; return its ``sd × exp(i phase)``."""
    basis = np.column_stack([np.cos(2 * np.pi * frequency * t), np.sin(2 * np.pi * frequency * t)])
    weights = np.linalg.lstsq(basis, values)[0]
    fitted = basis @ weights
    values -= fitted
    return np.sqrt(np.mean(fitted**2)) * np.exp(1j * np.arctan2(-weights[1], weights[0]))


def spectral_bands(X: ArrayLike, y: ArrayLike, count: int, max_frequency: float | None) -> dict[str, np.ndarray]:
    """The `count` strongest bands, as arguments of `SpectralMixture`, each ``(p, count)``."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"`num_components` must be a positive integer, not {count!r}.")
    series = split_outputs(X, y)
    times = np.concatenate([t for t, _ in series])
    resolution = 1 / np.ptp(times)
    spread = np.array([values.std() or 1.0 for _, values in series])
    series = [(t - times.min(), (v - v.mean()) / sd) for (t, v), sd in zip(series, spread, strict=True)]
    if max_frequency is None:
        max_frequency = max(0.5 / np.median(np.diff(np.unique(t))) for t, _ in series)
    step = resolution / OVERSAMPLING
    if not 2 * step < max_frequency <= MAX_FREQUENCIES * step:
        raise ValueError(
            f"`max_frequency` is {max_frequency:g}; for these times it must lie between {2 * step:g} and "
            f"{MAX_FREQUENCIES * step:g}."
        )
    grid = np.arange(step, max_frequency - step / 2, step)

    frequencies = np.empty(LINES_PER_BAND * count)
    amplitudes = np.empty((len(frequencies), len(series)), dtype=complex)
    for k in range(len(frequencies)):
        frequencies[k] = strongest(series, strongest(series, grid) + step * np.linspace(-0.5, 0.5, 21))
        amplitudes[k] = [remove_sinusoid(t, values, frequencies[k]) for t, values in series]

    # Cut at every wide gap, and at the widest of the rest if that leaves too few bands.
    order = np.argsort(frequencies)
    gaps = np.diff(frequencies[order])
    cuts = np.argsort(-gaps)[: max(count - 1, np.sum(gaps > 3 * resolution))]
    bands = sorted(np.split(order, np.sort(cuts) + 1), key=lambda band: -np.linalg.norm(amplitudes[band]))
    columns = [describe(frequencies[band], amplitudes[band], resolution) for band in bands[:count]]
    start = {name: np.column_stack([column[name] for column in columns]) for name in columns[0]}
    return start | {"W": start["W"] * spread[:, None]}


def describe(frequencies: np.ndarray, amplitudes: np.ndarray, resolution: float) -> dict[str, np.ndarray]:
    """One component's parameters, each ``(p,)``, from its lines: ``(L,)`` and complex ``(L, p)``."""
    power = np.abs(amplitudes) ** 2 + 1e-12  # a constant output still gets a positive weight
    centre = np.average(frequencies, weights=power.sum(axis=1))
    variance = np.average((frequencies - centre) ** 2, weights=power.sum(axis=1))
    leader = np.argmax(power.sum(axis=0))
    cross = amplitudes.T @ amplitudes[:, leader].conj()
    ones = np.ones(amplitudes.shape[1])
    return {
        "W": np.sqrt(power.sum(axis=0)),
        "frequency": centre * ones,
        # A peak of variance s² stays coherent for 1 / (2πs), and no record shows more than its own length.
        "ls": ones / np.sqrt(4 * np.pi**2 * variance + resolution**2),
        "phase": np.angle(cross * cross[0].conj()),
    }
