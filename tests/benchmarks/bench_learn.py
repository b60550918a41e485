"""`learn_dynamics` on simulated systems: errors, coverage and times."""

import time
import warnings

from tests.benchmarks.harness import Figure, duration, once
from tests.dynamics import learn_problems as problems

NEW_RUNS, DRAWS = 20, 40


def fit(system, runs, **options):
    start = time.perf_counter()
    return system.learn(runs, **options), time.perf_counter() - start


def forecasts(name, system, dynamics, seconds, limit=None, count=NEW_RUNS):
    score = system.score(dynamics, count, DRAWS)
    error, centred, coverage = score.values()
    result = f"{error:.2%} ({centred:.1%} mean-removed); fit in {duration(seconds)}"
    yield Figure(f"{name}: forecast error", result, f"{limit:.1%}" if limit else "", not limit or error < limit)
    yield Figure(f"{name}: coverage of 90% bands", f"{coverage:.1%}", "80 to 97%", 0.8 <= coverage <= 0.97)
    return error


def convection():
    system = problems.convection()
    runs, truths = system.simulate()
    dynamics, seconds = fit(system, runs)
    mse = system.replay_error(dynamics, runs, truths)
    yield Figure("convection: training MSE", f"{mse:.1e}", "1e-4", mse < 1e-4)
    for name, terms, truth, limit in [
        ("diffusion", ["u_xx", "u_yy"], 0.25, 0.04),
        ("velocity", ["u_x", "u_y"], [-5, -2], 0.01),
    ]:
        found = dynamics.coefficients.sel(term=terms).values
        worst = abs(found / truth - 1).max()
        result = f"({abs(found[0]):.4f}, {abs(found[1]):.4f}), {worst:.2%} off"
        yield Figure(f"convection: {name}", result, f"{limit:.0%}", worst < limit)
    yield from forecasts("convection", system, dynamics, seconds, 0.015)
    t, X, Y = runs[0]
    times = [
        duration(once(lambda n=n: dynamics.forecast(X, Y[0], 3 * t, draws=n, progressbar=False))) for n in (0, DRAWS)
    ]
    yield Figure(f"convection: one forecast, without and with {DRAWS} draws", ", ".join(times))
    system = problems.convection(3000)
    seconds = fit(system, system.simulate()[0])[1]
    yield Figure("convection, 3000 points: fit", duration(seconds), "10 s", seconds < 10)


def nonlinear():
    system = problems.nonlinear()
    runs = system.simulate()[0]
    error = yield from forecasts("nonlinear, GP law", system, *fit(system, runs), 0.02, count=5)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # it says that this law is poor
        linear = yield from forecasts("nonlinear, linear law", system, *fit(system, runs, cov_func=None), count=5)
    yield Figure("nonlinear: the linear law's error over the GP's", f"{linear / error:.1f}×", "3×", linear > 3 * error)


def run(data):
    for system in (problems.burgers(), problems.two_fields()):  # compile first
        system.learn(system.simulate()[0][:4])
    yield from convection()
    yield from nonlinear()
    for name, system, messy in [
        ("convection, messy", problems.convection(), True),
        ("heat", problems.heat(), False),
        ("heat, messy", problems.heat(), True),
        ("Burgers", problems.burgers(), False),
        ("Burgers, messy", problems.burgers(), True),
        ("two fields", problems.two_fields(), False),
        ("two fields, messy", problems.two_fields(), True),
    ]:
        yield from forecasts(name, system, *fit(system, system.simulate(messy=messy)[0]))
    for name, system, truth, seeds in [
        ("convection", problems.convection(), problems.TRANSPORT, 12),
        ("drift", problems.drift(), problems.DRIFT, 50),
    ]:
        share = system.interval_coverage(truth, seeds)
        work = f"{name}: coverage of 90% coefficient intervals, {seeds} data sets"
        yield Figure(work, f"{share:.1%}", "80 to 97%", 0.8 <= share <= 0.97)
