"""Dense work on JAX's accelerator, beside stock PyMC on the same device. Without one there are no rows."""

import jax
import numpy as np
from pymc.sampling.jax import get_jaxified_graph

from pymc_mogp.backends.machine import has_accelerator
from tests.benchmarks.bench_matrix import looped
from tests.benchmarks.harness import Race, median_time, once
from tests.benchmarks.works import Work
from tests.problems import trace
from tests.reference import assert_close

SIZES = (2000, 5000, 10_000, 20_000)
DRAWS = 100


def gradient(model):
    """As NumPyro's and BlackJAX's samplers take it."""
    logp, point = get_jaxified_graph(model.value_vars, [model.logp()]), model.initial_point()
    function = jax.jit(jax.value_and_grad(lambda values: logp(*values)[0]))
    values = [jax.numpy.asarray(point[value.name]) for value in model.value_vars]
    return lambda: jax.block_until_ready(function(values))


def measured(make):
    call = gradient(make()[0])
    value, slopes = call()
    return median_time(call), np.concatenate([[value], *map(np.ravel, slopes)])


def predictions(work):
    Xnew, idata = work.X[:1000] + np.r_[0.01, 0.01, 0], trace(**{k: [v] * DRAWS for k, v in work.point.items()})
    (_, gp), (model, stock) = work.ours(), work.stock()
    ours = once(lambda: gp.predict_posterior(idata, Xnew, progressbar=False))
    call = looped(model, list(stock._predict_at(Xnew, diag=True)), "JAX")
    theirs = once(lambda: jax.block_until_ready(call(idata)))
    return Race(
        f"{len(work.y):,} values: 1,000 predictions × {DRAWS} draws, with compilation", ours, "`pm.gp.Marginal`", theirs
    )


def run(data):
    for count in SIZES if has_accelerator() else ():
        work = Work.simulate(("Matern32",), count // 4, 4, d=2, shared=False)
        (ours, found), (theirs, expected) = measured(work.ours), measured(work.stock)
        assert_close(found, expected, 1e-5)  # PyMC adds a jitter
        yield Race(f"{count:,} values: gradient", ours, "`pm.gp.Marginal`", theirs, 2)
        if count <= 10_000:
            yield predictions(work)
