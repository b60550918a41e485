"""Peaks, curvatures and charts, on densities whose answers are known."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.inference.chart import Chart
from pymc_mogp.inference.laplace import run_laplace
from pymc_mogp.inference.objective import Objective, named_logp
from pymc_mogp.inference.peak import climb
from tests import tables
from tests.reference import assert_close, finite_differences


def chart_of(model):
    objective = Objective(model, model.logp())
    return Chart.around(objective, climb(objective, objective.vector(objective.centre) + 0.1))


def lopsided():
    with pm.Model() as model:
        size = pm.HalfNormal("size", 3.0)
        pm.Beta("share", 6.0, 1.0)
        pm.Normal("level", 1e3 + size, 2.0)
    return model


@pytest.mark.parametrize("seed", range(5))
def test_the_curvature_is_found_in_any_units(seed):
    rng = np.random.default_rng(seed)
    sd = 10.0 ** rng.uniform(-7, 7, 4)
    mean, covariance = 3 * sd, tables.coupled(4, 0.95) * np.outer(sd, sd)
    precision = np.linalg.inv(tables.coupled(4, 0.95)) / np.outer(sd, sd)
    peak = climb(lambda x: (-(x - mean) @ precision @ (x - mean) / 2, precision @ (mean - x)), np.zeros(4))
    assert peak.reached
    assert_close(peak.x / sd, mean / sd, 1e-3)
    assert_close(peak.root @ peak.root.T / covariance, np.ones((4, 4)), 1e-4)


def test_the_quick_log_density_is_pymcs():
    model = tables.quick(tables.series(), kernel="matern32+matern12", period="week").model
    quick, whole = Objective(model, named_logp(model)), Objective(model, model.logp())
    whole.tape = None
    x = quick.vector(quick.centre) + np.random.default_rng(0).normal(0, 0.3, quick.size)
    assert quick.tape
    for ours, expected in zip(quick(x), whole(x), strict=True):
        assert_close(ours, expected)


def test_a_chart_has_the_stated_jacobian():
    chart = chart_of(lopsided())
    [z] = chart.density.shapes
    vector = Interpreted([z], chart.graphs(z)[0])
    excess = [
        chart.density(at)[0] - chart.objective(vector(at))[0] - np.linalg.slogdet(finite_differences(vector, at))[1]
        for at in np.random.default_rng(0).normal(0, 2, (5, 3))
    ]
    assert np.ptp(excess) < 1e-4
    assert chart.skew[0] > 0.3 and chart.skew[1] < -0.2 and chart.is_close


def test_importance_sampling_recovers_a_lopsided_posterior():
    idata, k, ess = run_laplace(chart_of(lopsided()), 3000, 2000, 0, 2, False)
    assert k < 0.7 and ess > 1000
    for name, law in {"size": stats.halfnorm(scale=3), "share": stats.beta(6, 1)}.items():
        assert stats.kstest(idata["posterior"][name].to_numpy().ravel(), law.cdf).statistic < 0.04


def test_importance_sampling_owns_up_to_a_poor_proposal():
    with pm.Model() as model:
        pm.Cauchy("wild", 0, 1, shape=20)
    idata, k, _ = run_laplace(chart_of(model), 3000, 500, 0, 1, False)
    assert k > 0.7
    assert len(np.unique(idata["posterior"]["wild"][..., 0])) > 100  # and does not collapse on a few draws
