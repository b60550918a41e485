"""Value and gradient of the dense and Kronecker solvers beside each peer, and the posterior predictive."""

import numpy as np
import pymc as pm

from tests import examples
from tests.benchmarks import peers
from tests.benchmarks.harness import MODES, Race, agreeing, gradient, median_time, once
from tests.benchmarks.works import Work
from tests.problems import trace

MARGINAL = "`pm.gp.Marginal`"


def against_stock(work, ours, stock, targets):
    for backend, target in zip(MODES, targets, strict=False):
        label = work + {"numba": "", "c": ", C", "jax": ", JAX"}[backend]
        yield Race(label, median_time(gradient(ours, backend)), MARGINAL, median_time(gradient(stock, backend)), target)


def predictive_time(stock):
    """The second call, when the compile cache is warm."""
    model, gp, Xnew = examples.waves(stock=stock)
    rng = np.random.default_rng(0)
    posterior = {"ell": (0.304, 0.13), "eta": (1.33, 0.3), "sigma": (0.156, 0.06)}
    idata = trace(**{name: mean * rng.lognormal(0, spread, 2000) for name, (mean, spread) in posterior.items()})
    with model:
        gp.conditional("preds", Xnew)
        pm.sample_posterior_predictive(idata.isel(draw=slice(2)), var_names=["preds"], progressbar=False)
        return once(lambda: pm.sample_posterior_predictive(idata, var_names=["preds"], progressbar=False))


def run(data):
    for work, two, targets in [("3 × 50, one kernel", False, (6, 2, 2)), ("3 × 50, two kernels", True, (7,))]:
        yield from against_stock(work, examples.waves(two)[0], examples.waves(two, stock=True)[0], targets)

    label, work = "10 outputs × 200 shared 2-D inputs", Work.simulate(("Matern52",), 200, 10, d=2)
    model = work.ours()[0]
    ours = median_time(gradient(model))
    yield Race(label, ours, "`pm.gp.MarginalKron`", median_time(gradient(work.stock_kronecker())), 2)
    yield Race(label, ours, "GPyTorch", median_time(agreeing(peers.gpytorch_kronecker(work), model)), 6)

    label = "1,002 scattered 2-D values, 3 outputs, two terms"
    work = Work.simulate(("ExpQuad", "Matern32"), 334, 3, d=2, shared=False)
    model = work.ours()[0]
    yield from against_stock(label, model, work.stock()[0], (3, 2, 2))
    yield Race(label, median_time(gradient(model)), "GPy", median_time(agreeing(peers.gpy_lcm(work), model)), 2)

    model, point = examples.co2()[0], {"theta": examples.CO2_START}
    theirs = agreeing(peers.tinygp_co2(*examples.co2_data(), examples.CO2_START), model, point)
    yield Race("Mauna Loa, 478 values", median_time(gradient(model, point=point)), "tinygp", median_time(theirs), 5)

    label = "3 × 50, posterior predictive: 2,000 draws at 300 points"
    yield Race(label, predictive_time(False), MARGINAL, predictive_time(True), 4)
