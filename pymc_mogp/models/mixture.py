"""Summaries of equal mixtures of normal distributions. Arrays are ``(draws, points)``."""

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_mogp.data.transforms import TRANSFORMS

SUMMARIES = ("mean", "median", "sd", "lower", "upper")

type Summaries = dict[str, np.ndarray]


def levels(prob: float) -> dict[str, float]:
    """Return the levels of the median and of the ends of the central interval of mass `prob`."""
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
    return {"median": 0.5, "lower": (1 - prob) / 2, "upper": (1 + prob) / 2}


def summarise(
    means: np.ndarray, variances: np.ndarray, prob: float, median: bool = False, transform: str | None = None
) -> Summaries:
    """Return the mean, any `median`, the sd, and the interval of the mixture, after undoing any `transform`."""
    found = {name: quantile(means, variances, level) for name, level in levels(prob).items() if median or level != 0.5}
    back = TRANSFORMS[transform]
    found = {name: back.inverse(values) for name, values in found.items()}
    means, variances = back.moments(means, variances)
    found["mean"], found["sd"] = mean_and_sd(means, variances)
    return {name: found[name] for name in SUMMARIES if name in found}


def mean_and_sd(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixture's mean and standard deviation at each point."""
    return means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))


def quantile(means: np.ndarray, variances: np.ndarray, level: float) -> np.ndarray:
    """Return the mixture's quantile at each point."""
    width = 1 + 2**16 // len(means)  # small enough for the processor's cache
    spans = (slice(start, start + width) for start in range(0, means.shape[1], width))
    return np.concatenate([_quantile(means[:, span].T.copy(), variances[:, span].T.copy(), level) for span in spans])


def _quantile(means: np.ndarray, variances: np.ndarray, level: float) -> np.ndarray:
    """Newton's method, kept between the lowest and the highest of the components' quantiles.

    SciPy's elementwise `find_root` cannot use the density, and takes three times as long.
    """
    centre, scale = mean_and_sd(means.T, variances.T)
    each = means + ndtri(level) * np.sqrt(variances)
    low, high = each.min(axis=1), each.max(axis=1)
    x = np.clip(centre + ndtri(level) * scale, low, high)
    active = np.flatnonzero(high > low)
    rates = 1.0 / np.maximum(np.sqrt(variances), 1e-12 * scale[:, None] + 1e-150)
    for iteration in range(100):
        if not active.size:
            break
        here, rate = x[active], rates[active]
        z = (here[:, None] - means[active]) * rate
        excess = ndtr(z).mean(axis=1) - level
        density = (np.exp(-0.5 * z * z) * rate).mean(axis=1) / np.sqrt(2 * np.pi) + 1e-150
        low[active] = np.where(excess < 0, here, low[active])
        high[active] = np.where(excess < 0, high[active], here)
        step = here - excess / density
        newton = (low[active] <= step) & (step <= high[active]) & (iteration < 20)
        x[active] = np.where(newton, step, (low[active] + high[active]) / 2)
        # A Newton step squares the error, so the one from 1e-6 is the last needed.
        settled = np.where(newton, np.abs(excess) < 1e-6, high[active] - low[active] < 1e-12 * scale[active])
        active = active[~settled]
    return x
