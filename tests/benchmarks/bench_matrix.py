"""Each call that users make, for each class and solver, from 30 to a million values and 2 to 200 outputs.

A cell holds our time and, where stock PyMC can do the work in reasonable time, how many times slower that is.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_mogp import Hilbert, Inducing
from tests.benchmarks.harness import MODES, Figure, Row, duration, gradient, median_time, once
from tests.benchmarks.works import Work
from tests.problems import trace

STOCK_LIMIT = 1000
CASES = [
    ("MultiOutputMarginal", "auto", dict(kernels=("ExpQuad",), n=15, p=2, shared=False)),
    ("ICM", "auto", dict(kernels=("Matern52",), n=70, p=7, gaps=0.1)),
    ("ICM", "auto", dict(kernels=("ExpQuad",), n=90, p=6, d=3, gaps=0.03)),
    ("LCM", "auto", dict(kernels=("Matern12", "ExpQuad"), n=130, p=5, d=2, shared=False)),
    ("MultiOutputGP", "auto", dict(kernels=("Matern32",), n=150, p=200, d=2)),
    ("LCM", "auto", dict(kernels=("Matern12", "Matern32"), n=5000, p=6, gaps=0.2, even=True)),
    ("ICM", "auto", dict(kernels=("Matern52",), n=500_000, p=2)),
    ("ICM", Hilbert(m=[14, 14], c=2.0), dict(kernels=("ExpQuad",), n=100_000, p=3, d=2, shared=False)),
    ("ICM", Inducing(60), dict(kernels=("ExpQuad",), n=4000, p=3, d=2, shared=False)),
]


def sampling_time(model):
    """Of 100 iterations with at most 7 leapfrog steps, the second time, when the compile cache is warm."""
    options = dict(chains=1, model=model, progressbar=False, compute_convergence_checks=False, nuts={"maxdepth": 3})
    pm.sample(1, tune=1, **options)
    return once(lambda: pm.sample(50, tune=50, random_seed=0, **options))


def draws_for(work):
    count = int(np.clip(100_000 // len(work.y), 2, 1000))
    return trace(**{name: [value] * count for name, value in work.point.items()})


def trace_time(call, idata):
    """Of a call over the whole trace, once a call over one draw has warmed the compile cache."""
    call(idata.isel(draw=[0]))
    return once(lambda: call(idata))


def looped(model, graphs, mode=None):
    """Stock PyMC has no call for this over a trace, so it gets the best way by hand: compile once, then loop."""

    def call(idata):
        draws = {name: values.to_numpy()[0] for name, values in idata.posterior.items()}
        function = pytensor.function([model[name] for name in draws], graphs, mode, on_unused_input="ignore")
        return [function(*values) for values in zip(*draws.values(), strict=True)]

    return call


def times(model, gp, Xnew, idata, predict, leave_out):
    found = {f"gradient, {backend}": median_time(gradient(model, backend), 0.3) for backend in MODES}
    if found["gradient, numba"] < 0.02:
        found["`pm.sample`"] = sampling_time(model)
    found |= {"`predict_posterior`": trace_time(predict, idata), "leave-one-out": trace_time(leave_out, idata)}
    with model:
        gp.conditional("new", Xnew)
        draw = partial(pm.sample_posterior_predictive, var_names="new", progressbar=False)
        return found | {"posterior predictive": trace_time(draw, idata)}


def our_times(model, gp, Xnew, idata):
    predict = partial(gp.predict_posterior, Xnew=Xnew, progressbar=False)
    return times(model, gp, Xnew, idata, predict, partial(gp.compute_log_likelihood, progressbar=False))


def stock_times(work, Xnew, idata):
    model, gp = work.stock()
    inverse = pt.linalg.inv(gp.cov_func(work.X) + gp.sigma(work.X))
    graphs = list(gp._predict_at(Xnew, diag=True)), [inverse @ work.y, pt.diag(inverse)]
    return times(model, gp, Xnew, idata, *(looped(model, part) for part in graphs))


def run(data):
    columns = [f"gradient, {backend}" for backend in MODES]
    columns += ["`pm.sample`", "posterior predictive", "`predict_posterior`", "leave-one-out"]
    ratios = []
    for kind, request, shape in CASES:
        work = Work.simulate(**shape)
        Xnew = work.X[np.random.default_rng(0).integers(len(work.X), size=200)] + np.r_[[0.01] * work.d, 0]
        (model, gp), idata = work.ours(request, kind), draws_for(work)
        ours = our_times(model, gp, Xnew, idata.copy())
        stock = stock_times(work, Xnew, idata) if len(work.y) <= STOCK_LIMIT else {}
        ratios += [stock[name] / ours[name] for name in stock]
        cells = {k: duration(ours[k]) + (f" ({stock[k] / ours[k]:,.1f}×)" if k in stock else "") for k in ours}
        solver = gp.solver if request == "auto" else type(request).__name__
        case = {"model": f"`{kind}`, {solver}", "data": str(work), "draws": f"{idata.posterior.sizes['draw']:,}"}
        yield Row({**case, **{k: cells.get(k, "") for k in columns}})
    yield Figure("the lowest speed-up over stock PyMC", f"{min(ratios):.1f}×", "1×", min(ratios) >= 1)
