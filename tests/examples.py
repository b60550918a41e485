"""Worked examples with known answers, which tests and benchmarks share."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_mogp import MultiOutputGP, MultiOutputMarginal, build_XY


def waves(two_kernels=False, stock=False, means=0):
    """Three noisy waves at 50 inputs: the model, its GP and 300 new rows. If `stock`, on `pm.gp.Marginal`."""
    rng, x = np.random.RandomState(1), np.linspace(0, 1, 50)[:, None]
    signals = np.sin(2 * np.pi * x), np.cos(2 * np.pi * x), np.cos(np.pi * x)
    X, Y, _ = build_XY([x] * 3, [f + sd * rng.randn(50, 1) for f, sd in zip(signals, (0.2, 0.2, 0.1), strict=True)])
    with pm.Model() as model:
        shape = (2,) if two_kernels else ()
        ell, eta = pm.Gamma("ell", alpha=2, beta=0.5, shape=shape), pm.Gamma("eta", alpha=3, beta=1, shape=shape)
        if two_kernels:
            kinds = enumerate([pm.gp.cov.ExpQuad, pm.gp.cov.Matern32])
            kernels = [eta[q] ** 2 * kind(input_dim=2, ls=ell[q], active_dims=[0]) for q, kind in kinds]
            mixing = {"W": pm.Normal("W", 0, 5, shape=(3, 1)), "kappa": pm.Gamma("kappa", alpha=5, beta=1, shape=3)}
        else:
            kernels = [eta**2 * pm.gp.cov.ExpQuad(input_dim=2, ls=ell, active_dims=[0])]
            W, kappa = rng.rand(3, 2), rng.rand(3)
            mixing = {"B": pm.Deterministic("B", pt.dot(W, W.T) + pt.diag(kappa))}
        sigma = pm.HalfNormal("sigma", sigma=3)
        if stock:
            coregion = pm.gp.cov.Coregion(input_dim=2, active_dims=[1], **mixing)
            gp = pm.gp.Marginal(cov_func=sum(kernels[1:], kernels[0]) * coregion)
        else:
            gp = MultiOutputMarginal(means, kernels, input_dim=2, active_dims=[1], num_outputs=3, **mixing)
        gp.marginal_likelihood("f", X, Y.squeeze(), sigma=sigma)
    return model, gp, build_XY([np.linspace(-0.5, 1.5, 100)] * 3)[0]


CO2_START = np.r_[np.log([66, 67, 2.4, 90, 4.3, 1, 0.66, 1.2, 0.78, 0.18, 1.6, 0.19]), 340.0]
"""The logs of the kernel's eleven parameters and of the noise variance, then the mean."""


def co2_data():
    """Every fourth weekly value at Mauna Loa before 1996 (Keeling and Whorf, Scripps), by decimal year."""
    from statsmodels.datasets import co2

    series = co2.load_pandas().data["co2"].dropna()
    t = 2000 + (series.index.to_julian_date().to_numpy() - 2451545) / 365.25
    return t[t < 1996][::4], series.to_numpy()[t < 1996][::4]


def co2(levels=False):
    """Trend, drifting season, medium-term and short-term terms, with flat priors on `CO2_START`'s parameters."""
    cov = pm.gp.cov
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=13)
        v = pt.exp(theta[:12])
        kernel = (
            v[0] * cov.ExpQuad(1, v[1])
            + v[2] * cov.ExpQuad(1, v[3]) * cov.Periodic(1, period=v[5], ls=(2 * v[4]) ** -0.5)
            + v[6] * cov.RatQuad(1, alpha=v[7], ls=v[8])
            + v[9] * cov.ExpQuad(1, v[10])
        )
        gp = MultiOutputGP(kernel, 1, means=None if levels else theta[12])
        gp.marginal_likelihood("co2", *co2_data(), noise=pt.sqrt(v[11]))
    return model, gp
