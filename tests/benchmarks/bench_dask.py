"""Reducing 20 million rows of Parquet on a local Dask cluster: time against rows, and each process's peak memory."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import distributed
import pandas as pd

from pymc_mogp import Hilbert
from tests.benchmarks.bench_lowrank import C, M, ours, simulate
from tests.benchmarks.harness import Figure, duration, once

ROWS, FILES = 1_000_000, (5, 10, 20)


def peak_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def reduce(paths):
    frame = dd.read_parquet(paths)
    gp = ours(frame[["east", "north", "output"]], frame["value"], Hilbert(M, C))[1]
    assert gp.summary.survey.count.sum() == ROWS * len(paths)


def run(data):
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{k}.parquet" for k in range(max(FILES))]
        X, y = simulate(ROWS // 4, False)
        part = pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "output": X[:, 2].astype(int), "value": y})
        for path in paths:  # the time does not depend on the values
            pd.concat([part] * 4, ignore_index=True).to_parquet(path, use_dictionary=False)
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.LocalCluster(**options, local_directory=folder) as cluster, cluster.get_client() as client:
            client.run(peak_bytes)  # the workers import the package
            reduce(paths[:2])
            seconds = {count: once(lambda count=count: reduce(paths[:count])) for count in FILES}
            peak = max(peak_bytes(), *client.run(peak_bytes).values())
    for count in FILES:
        yield Figure(f"{count} million rows: `marginal_likelihood`", duration(seconds[count]))
    growth = seconds[20] / seconds[10]
    yield Figure("time for 20 million rows over that for 10", f"{growth:.2f}", "linear", growth < 2.2)
    yield Figure("peak memory of the largest process", f"{peak / 1e9:.2f} GB", "2 GB", peak < 2e9)
