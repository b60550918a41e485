"""What unknown levels and a covariate add to a gradient, on each work of the core and series suites."""

import numpy as np
import pymc as pm

from pymc_mogp import LCM
from tests import examples
from tests.benchmarks.bench_series import exchange_rates, irish_wind
from tests.benchmarks.harness import MODES, Row, duration, gradient, median_time
from tests.benchmarks.works import Work

ROUNDS = 3


def compare(label, make, backend="numba", point=None):
    """`make` returns a model, given its `means`. The two are timed in turns."""
    calls = [gradient(make(means), backend, point) for means in (0, None)]
    known, unknown = np.median([[median_time(call, 0.4) for call in calls] for _ in range(ROUNDS)], axis=0)
    label += {"numba": "", "c": ", C", "jax": ", JAX"}[backend]
    return Row(
        {
            "work": label,
            "`means=0`": duration(known),
            "unknown levels": duration(unknown),
            "ratio": f"{unknown / known:.2f}",
        }
    )


def of(work):
    return lambda means: work.ours(means=means)[0]


def with_covariate(kernel, n, p):
    """Wide data whose second input column only a `Linear` term reads."""
    rng = np.random.default_rng(0)
    X, Y = np.column_stack([np.arange(n) / 10, rng.normal(size=n)]), rng.normal(size=(n, p))

    def make(means):
        with pm.Model() as model:
            kernels = [kernel(2, pm.Gamma("ls", 4, 4), active_dims=[0]), pm.gp.cov.Linear(2, 0.0, active_dims=[1])]
            LCM(kernels, p, means=means).marginal_likelihood("y", X, Y)
        return model

    return make


def run(data):
    for backend in MODES:
        yield compare("3 × 50, one kernel", lambda means: examples.waves(means=means)[0], backend)
    yield compare("3 × 50, two kernels", lambda means: examples.waves(True, means=means)[0])
    yield compare("10 outputs × 200 shared 2-D inputs", of(Work.simulate(("Matern52",), 200, 10, d=2)))
    for backend in MODES:
        work = Work.simulate(("ExpQuad", "Matern32"), 334, 3, d=2, shared=False)
        yield compare("1,002 scattered 2-D values, 3 outputs, two terms", of(work), backend)
    yield compare(
        "Mauna Loa, 478 values", lambda means: examples.co2(means is None)[0], point={"theta": examples.CO2_START}
    )
    for terms in (1, 2):
        work = Work.simulate(("Matern32",) * terms, 4000, 4, shared=False)
        yield compare(f"16,000 uneven times, 4 outputs, state {8 * terms}", of(work))
    yield compare("1,000,000 values, state 8", of(Work.simulate(("Matern32",), 250_000, 4, shared=False)))
    if data:
        for kernel in ("Matern12", "ExpQuad"):
            yield compare(f"exchange rates, 3,051 values, {kernel}", of(exchange_rates(data, kernel)))
        yield compare("Irish wind, 78,888 values, Matern32", of(irish_wind(data)))
    yield compare("3 × 2,000 times, Matern32 and a covariate", with_covariate(pm.gp.cov.Matern32, 2000, 3))
    yield compare("10 × 200 times, ExpQuad and a covariate", with_covariate(pm.gp.cov.ExpQuad, 200, 10))
