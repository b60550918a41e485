"""`fit` with ``method="map"`` on the public tasks, and the wait for `fit`, `predict`, `save` and `load`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from pymc_mogp import fit, load
from tests import tables
from tests.benchmarks.harness import Figure, duration, median_time
from tests.benchmarks.public_tasks import tasks, timed

QUIET = {"progressbar": False}
SCRIPT = """
import time
from tests.tables import *
frame, start = series(seed={}), time.process_time()
result = fit(frame, "date", method={!r}, progressbar=False)
print(time.process_time() - start)
result.predict(frame)
"""


def accuracy(data):
    for task in tasks(data):
        if task.transform is None:
            fit(**task.arguments, method="map", **QUIET)  # compiles what the machine has not met yet
        result, seconds, _ = timed(fit, **task.arguments, method="map", **QUIET)
        yield from task.figures(result, "MAP")
        yield Figure(f"{task.name}, MAP: time", duration(seconds), "30 s", seconds < 30)


def long_series(n):
    rng = np.random.default_rng(0)
    signal = lfilter([0.1], [1, -0.995], rng.normal(size=(n, 4)), axis=0) @ np.linalg.cholesky(tables.coupled(4, 0.8)).T
    return pd.DataFrame(signal + rng.normal(0, 0.1, (n, 4)), pd.date_range("2020", periods=n, freq="min"))


def waits(name, frame, **arguments):
    result, seconds, _ = timed(fit, frame, **arguments, **QUIET)
    yield Figure(f"{name}: `fit`", duration(seconds))
    with tempfile.TemporaryDirectory() as folder:
        path, new = Path(folder) / "fit.nc", frame[:1000]
        calls = {
            f"`predict` at {len(new):,} rows": lambda: result.predict(new),
            "`save`": lambda: result.save(path),
            "`load`": lambda: load(path),
        }
        times = [duration(median_time(call, budget=0.2)) for call in calls.values()]
    yield Figure(f"{name}: {', '.join(calls)}", ", ".join(times))


def first_runs():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}

        def script(seed, method):
            printed, seconds, _ = timed(
                subprocess.check_output, [sys.executable, "-c", SCRIPT.format(seed, method)], env=environment
            )
            return seconds, float(printed)

        label = "2 × 60 values, NUTS: a script from import to prediction"
        yield Figure(f"{label}, empty compile cache", duration(script(0, "auto")[0]))
        (whole, nuts), (_, peak) = (np.median([script(k, m) for k in range(1, 6)], axis=0) for m in ("auto", "map"))
        yield Figure(f"{label}, later runs on other data", duration(whole))
        for name, seconds, most in [("NUTS", nuts, 3.0), ("MAP", peak, 0.7)]:
            label = f"2 × 60 values, {name}: processor time of `fit` in such a run"
            yield Figure(label, duration(seconds), f"{most} s", seconds <= most)


def run(data):
    if data:
        yield from accuracy(data)
    fit(tables.series(), "date", method="map", **QUIET)
    yield from waits("2 × 60 values, MAP", tables.series(), inputs="date", method="map")
    yield from first_runs()
    yield from waits("4 × 250,000 values in time, MAP", long_series(250_000), method="map")
    yield from waits(
        "200,000 values on the plane, MAP, approximated", tables.scattered(200_000), **tables.LONG, method="map"
    )
