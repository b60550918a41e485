"""Whole posteriors: a published reference, and the coverage of intervals on simulated data."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

from pymc_mogp import MultiOutputGP
from tests import tables

pytestmark = pytest.mark.slow

# The data and the reference posterior of `gp_pois_regr-gp_regr` in posteriordb (github.com/stan-dev/posteriordb):
# each parameter's mean, sd and Monte Carlo error of the mean, from 10,000 draws.
Y = [4.75906, 1.59423, 2.99548, 5.27501, 1.66472, 2.24347, 2.8914, 4.08681, 4.60588, 0.802364, 3.92136]
REFERENCE = {
    "rho": (6.87435, 1.26576, 0.01276),
    "alpha": (2.4424, 0.78183, 0.00776),
    "sigma": (1.82873, 0.50502, 0.00503),
}


def test_the_reference_posterior_is_matched():
    with pm.Model():
        rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma", 1)
        gp = MultiOutputGP(alpha**2 * pm.gp.cov.ExpQuad(1, rho), 1, means=0.0)
        gp.marginal_likelihood("y", np.arange(-10, 11, 2), Y, noise=sigma**0.5)  # there, `sigma` is a variance
        idata = pm.sample(5000, chains=4, random_seed=0, quiet=True)
    found = az.summary(idata, round_to="none")
    for name, (mean, sd, error) in REFERENCE.items():
        assert abs(found["mean"][name] - mean) < 3 * np.hypot(found["mcse_mean"][name], error)
        assert abs(found["sd"][name] - sd) < 3 * np.hypot(found["mcse_sd"][name], error)


def test_intervals_cover_held_out_values():
    """At the optimum, which is the harder case: the benchmark `fit_coverage` has the same sets with NUTS."""
    assert 0.87 <= tables.coverage(50, method="map", solver="dense")[0] <= 0.93
