"""Simulation-based calibration: truths drawn from the default priors have uniform ranks in their posteriors.

Set ``SBC_RUNS`` for more simulated data sets than the default.
"""

import os

import numpy as np
import nutpie
import pymc as pm
import pytest
from pymc.gp import cov
from scipy import stats

from pymc_mogp import ICM, LCM
from tests.reference import INTERPRETED

RUNS, KEPT, THINNING = int(os.environ.get("SBC_RUNS", "60")), 19, 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "solver"),
    [(ICM, "dense"), (ICM, "kronecker"), (ICM, "statespace"), (LCM, "dense"), (LCM, "kronecker"), (LCM, "statespace")],
)
def test_ranks_are_uniform(kind, solver):
    # The Kronecker solver needs one B, so its LCM has one term. The first data fix the priors' units.
    rng, x, terms = np.random.default_rng(0), np.linspace(0, 6, 12), 2 if kind is LCM and solver != "kronecker" else 1
    with pm.Model() as model:
        ell = pm.LogNormal("ell", np.log([0.7, 3.0][:terms]), 0.3)
        gp = kind([cov.Matern32(1, ell[q]) for q in range(terms)], 2, name="M", solver=solver)
        y = gp.marginal_likelihood("y", x, pm.Data("Y", rng.normal(size=(12, 2))))
    names = ["ell", "y_noise", "M_B"]
    *truths, simulated = pm.draw([*(model[name] for name in names), y], RUNS, random_seed=0, mode=INTERPRETED)
    compiled, ranks = nutpie.compile_pymc_model(model, var_names=names), []
    for run in range(RUNS):
        options = {"chains": 1, "tune": 150, "draws": KEPT * THINNING, "seed": run + 1, "progress_bar": False}
        posterior = nutpie.sample(compiled.with_data(Y=simulated[run]), save_warmup=False, **options).posterior
        below = [posterior[name].values[0, ::THINNING] < truth[run] for name, truth in zip(names, truths, strict=True)]
        ranks.append(np.concatenate([part.sum(axis=0).ravel() for part in below]))
    uniform = (np.array(ranks) + rng.random(np.shape(ranks))) / (KEPT + 1)
    assert stats.kstest(uniform, "uniform").pvalue.min() > 0.01 / uniform.shape[1]
    assert abs(np.mean(np.abs(uniform - 0.5) < 0.4) - 0.8) < 2 * np.sqrt(0.16 / RUNS)
