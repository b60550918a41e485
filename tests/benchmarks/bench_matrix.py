"""Each call that users make, for each class and solver, from 30 to a million values and 2 to 200 outputs.

A cell holds our time and, where stock PyMC can do the work in reasonable time, how many times slower that is.
"""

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


def per_draw(call, point):
    """What each further draw adds to `call`, which takes a trace."""
    draws = lambda count: trace(**{name: [value] * count for name, value in point.items()})  # noqa: E731
    call(draws(1))
    base, count = once(lambda: call(draws(1))), 3
    while (seconds := once(lambda: call(draws(count))) - base) < max(0.3, base):  # noqa: B023
        count *= 4
    return seconds / (count - 1)


def predictive_time(model, gp, Xnew, point):
    with model:
        gp.conditional("new", Xnew)
        return per_draw(lambda idata: pm.sample_posterior_predictive(idata, var_names="new", progressbar=False), point)


def compiled_time(model, graphs, point):
    """Stock PyMC has no call for this over a trace, so it gets a function that is compiled once."""
    function = pytensor.function([model[name] for name in point], graphs, on_unused_input="ignore")
    return median_time(lambda: function(*point.values()), 0.3)


def our_times(work, kind, solver, Xnew, point):
    model, gp = work.ours(solver, kind)
    times = {f"gradient, {backend}": median_time(gradient(model, backend), 0.3) for backend in MODES}
    if times["gradient, numba"] < 0.02:
        times["`pm.sample`"] = sampling_time(model)
    times["`predict_posterior`"] = per_draw(lambda idata: gp.predict_posterior(idata, Xnew, progressbar=False), point)
    times["leave-one-out"] = per_draw(lambda idata: gp.compute_log_likelihood(idata, progressbar=False), point)
    return gp.solver, times | {"posterior predictive": predictive_time(model, gp, Xnew, point)}


def stock_times(work, Xnew, point):
    model, gp = work.stock()
    times = {f"gradient, {backend}": median_time(gradient(model, backend), 0.3) for backend in MODES}
    if times["gradient, numba"] < 0.02:
        times["`pm.sample`"] = sampling_time(model)
    times["`predict_posterior`"] = compiled_time(model, gp._predict_at(Xnew, diag=True), point)
    inverse = pt.linalg.inv(gp.cov_func(work.X) + gp.sigma(work.X))
    times["leave-one-out"] = compiled_time(model, [inverse @ work.y, pt.diag(inverse)], point)
    return times | {"posterior predictive": predictive_time(model, gp, Xnew, point)}


def run(data):
    columns = [f"gradient, {backend}" for backend in MODES]
    columns += ["`pm.sample`", "posterior predictive", "`predict_posterior`", "leave-one-out"]
    ratios = []
    for kind, request, shape in CASES:
        work = Work.simulate(**shape)
        Xnew = work.X[np.random.default_rng(0).integers(len(work.X), size=200)] + np.r_[[0.01] * work.d, 0]
        solver, ours = our_times(work, kind, request, Xnew, work.point)
        stock = stock_times(work, Xnew, work.point) if len(work.y) <= STOCK_LIMIT else {}
        ratios += [stock[name] / ours[name] for name in stock]
        cells = {k: duration(ours[k]) + (f" ({stock[k] / ours[k]:,.1f}×)" if k in stock else "") for k in ours}
        solver = solver if request == "auto" else type(request).__name__
        yield Row({"model": f"`{kind}`, {solver}", "data": str(work), **{k: cells.get(k, "") for k in columns}})
    yield Figure("the lowest speed-up over stock PyMC", f"{min(ratios):.1f}×", "1×", min(ratios) >= 1)
