"""How often `fit` converges with its defaults, on small simulated tables that are hard on NUTS."""

import warnings

import numpy as np

from pymc_mogp import fit
from tests import tables
from tests.benchmarks.harness import Figure, duration
from tests.benchmarks.public_tasks import timed

SEEDS = range(100, 160)


def run(data):
    with warnings.catch_warnings(action="ignore"):
        runs = [timed(fit, tables.varied(seed), random_seed=seed, progressbar=False) for seed in SEEDS]
    good, seconds = sum(result.converged for result, *_ in runs), [seconds for _, seconds, _ in runs]
    yield Figure("tables on which NUTS converges", f"{good} of {len(runs)}", "95%", good >= 0.95 * len(runs))
    yield Figure("median time of `fit`", duration(np.median(seconds)))
