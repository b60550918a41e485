"""Draws from around the peak, corrected by importance sampling.

The weights are smoothed and judged as in Vehtari et al. (2024), "Pareto smoothed importance sampling".
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from pymc_mogp.backends import machine
from pymc_mogp.backends.progress import track
from pymc_mogp.inference.chart import Chart
from pymc_mogp.inference.trace import add_data, expand, recorded

RELIABLE = 0.7
"""The highest Pareto k at which the weights can be trusted."""

_FEWEST = 0.1  # effective draws, as a share, that unreliable weights are flattened to


class Weighted(NamedTuple):
    """A trace of one chain, and what its importance weights were worth."""

    idata: xr.DataTree
    pareto_k: float
    ess: float


def _propose(size: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return quasi-random draws of a Student's t distribution, and their log density."""
    from scipy import stats  # slow to import

    freedom = 10 + size
    uniform = stats.qmc.Halton(1 + size, rng=rng).random(count)
    Z = stats.norm.ppf(uniform[:, 1:]) * np.sqrt(freedom / stats.chi2.ppf(uniform[:, :1], freedom))
    return Z, -(freedom + size) / 2 * np.log1p((Z**2).sum(axis=1) / freedom)


def _evaluate(chart: Chart, Z: np.ndarray, cores: int, progressbar: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the log densities and their gradients."""
    chart.density(Z[0])  # builds the function, before threads would each do so
    with threadpool_limits(machine.threads(machine.cores() // cores)), ThreadPoolExecutor(cores) as pool:
        logp, gradients = zip(
            *track(pool.map(chart.density, Z, buffersize=2 * cores), "Weighing draws", progressbar, len(Z)), strict=True
        )
    return np.array(logp), np.array(gradients)


def _flattened(log_weights: np.ndarray) -> np.ndarray:
    """Return the weights, raised to the highest power up to 1 at which a few draws do not take them all."""
    each = (softmax(power * log_weights) for power in 0.9 ** np.arange(200))
    return next((w for w in each if 1 / (w @ w) >= _FEWEST * len(w)), softmax(1e-9 * log_weights))


def _refitted(chart: Chart, Z: np.ndarray, log_weights: np.ndarray, gradients: np.ndarray) -> Chart:
    """Return the chart with the mean and the covariance of a first round.

    The gradients take out the noise: under the posterior ``E[g] = 0`` and ``E[g zᵀ] = −I``, and if it is standard
    normal then ``z + g = 0``. So only what departs from that is averaged.
    """
    assert chart.root is not None
    w, excess = _flattened(log_weights), Z + gradients
    mean = w @ excess
    moment = (w * (excess - mean).T) @ (Z - w @ Z)
    values, vectors = np.linalg.eigh(np.eye(len(mean)) + (moment + moment.T) / 2)
    root = (vectors * np.sqrt(np.clip(values, 0.8, 4.0))) @ vectors.T
    return replace(chart, shift=chart.shift + chart.root @ mean, root=chart.root @ root)


def run_laplace(chart: Chart, count: int, draws: int, seed: Any, cores: int, progressbar: bool) -> Weighted:
    """Return `draws` that are resampled from `count` evaluations of the density."""
    from arviz_stats.base import array_stats  # slow to import

    rng, size = np.random.default_rng(seed), chart.density.size
    if (pilot := count // 3) >= 5 * size:
        Z, proposal = _propose(size, pilot, rng)
        logp, gradients = _evaluate(chart, Z, cores, progressbar)
        chart, count = _refitted(chart, Z, logp - proposal, gradients), count - pilot
    Z, proposal = _propose(size, count, rng)
    ratios = _evaluate(chart, Z, cores, progressbar)[0] - proposal
    smoothed, k = array_stats.psislw(-np.maximum(ratios - ratios.max(), -500.0))  # it takes no −inf
    weights = softmax(smoothed)
    ess = 1 / (weights @ weights)
    if not k <= RELIABLE:
        weights = _flattened(smoothed)
    chosen = np.searchsorted(weights.cumsum()[:-1], (rng.random() + rng.permutation(draws)) / draws)
    model = chart.objective.model
    idata = xr.DataTree.from_dict({"posterior": expand(chart, recorded(model), Z[None, chosen])})
    add_data(idata, model)
    return Weighted(idata, float(np.nan_to_num(k, nan=np.inf, posinf=np.inf)), float(ess))
