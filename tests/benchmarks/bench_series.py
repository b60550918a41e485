"""Long and gappy series: value and gradient beside each peer, and how time and memory grow."""

import numpy as np
import pandas as pd

from pymc_mogp import build_XY
from tests.benchmarks.harness import Figure, Race, agreeing, duration, gradient, in_new_process, median_time, once
from tests.benchmarks.works import Work


def tinygp_time(work, model, ways=(False, True)):
    """The faster of two ways to state the model."""
    from tests.benchmarks import peers

    return min(median_time(agreeing(peers.tinygp_series(work, rank_one), model)) for rank_one in ways)


def gradient_time(values):
    return median_time(gradient(Work.simulate(("Matern32",), values // 4, 4, shared=False).ours()[0]))


def prediction_time():
    work = Work.simulate(("Matern32",), 4000, 4, shared=False)
    (model, gp), Xnew = work.ours(), build_XY([np.linspace(0, 400, 100_000)] * 4)[0]
    gp.predict(Xnew[:2], model.initial_point(), diag=True)
    return once(lambda: gp.predict(Xnew, model.initial_point(), diag=True))


def exchange_rates(data, kernel):
    fx = pd.read_csv(data / "fx2007.csv").query("split == 'train'").dropna(subset="y")
    return Work.from_table((kernel,), fx["day"], fx["output"], fx["y"], 20.0)


def irish_wind(data):
    wind = pd.read_csv(data / "irish_wind.csv").drop(columns="date").melt(ignore_index=False)
    return Work.from_table(("Matern32",), wind.index, wind["variable"], wind["value"], 2.0)


def public(data):
    for kernel, target in [("Matern12", 500), ("ExpQuad", 50)]:
        work = exchange_rates(data, kernel)
        ours, theirs = median_time(gradient(work.ours()[0])), median_time(gradient(work.stock()[0]))
        yield Race(f"exchange rates, {len(work.y):,} values, {kernel}", ours, "`pm.gp.Marginal`", theirs, target)
    work = irish_wind(data)
    model = work.ours()[0]
    label = f"Irish wind, {len(work.y):,} values, Matern32"
    yield Race(label, median_time(gradient(model)), "tinygp", tinygp_time(work, model), 100)


def run(data):
    from tests.benchmarks import peers

    for terms, target in [(1, 5), (2, 10)]:
        work = Work.simulate(("Matern32",) * terms, 4000, 4, shared=False)
        label, model = f"16,000 uneven times, 4 outputs, state {8 * terms}", work.ours()[0]
        ours = median_time(gradient(model))
        yield Race(label, ours, "tinygp", tinygp_time(work, model), target)
        yield Race(label, ours, "celerite2's passes", median_time(peers.celerite_passes(work, 8 * terms)), 2)
    if data:
        yield from public(data)
    (_, small, _), (_, large, peak) = (in_new_process(gradient_time, values) for values in (100_000, 1_000_000))
    result = f"{duration(small)}, then {duration(large)}: {large / small:.1f}×"
    yield Figure("100,000, then 1,000,000 values, state 8", result, "12× at most", large <= 12 * small)
    yield Figure("1,000,000 values: the process's peak memory", f"{peak / 1e9:.2f} GB", "1.5 GB", peak < 1.5e9)
    _, seconds, peak = in_new_process(prediction_time)
    result = f"{duration(seconds)}, with a peak of {peak / 1e9:.2f} GB"
    yield Figure("mean and sd at 100,000 new times × 4 outputs", result, "1 GB", peak < 1e9)
