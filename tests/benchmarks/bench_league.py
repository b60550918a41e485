"""`fit` with its defaults on real prediction tasks, each beside the best of several standard methods.

It takes about 25 minutes. The tasks are in the folder ``league`` of the public data, or in that folder itself.
"""

import json
import time
import warnings

import numpy as np
import pandas as pd

from pymc_mogp import fit
from tests.benchmarks.harness import Row

KINDS = ["short", "gaps", "forecast", "covariates", "emulator"]


def held_out(task, fold):
    """The test rows with their errors, in units of their output's training sd, and what the fit was like."""
    train, test = fold[fold.split == "train"], fold[fold.split == "test"]
    start, scale = time.perf_counter(), np.log if task["log"] else np.asarray
    with warnings.catch_warnings(action="ignore"):  # the table counts the fits that fail their checks
        result = fit(train, outputs="y", by="output", random_seed=0, progressbar=False, **task["call"])
    predicted = result.predict(test.drop(columns="y"))
    own = predicted.sel(output=predicted.row_output).to_dataframe()
    spread = test.output.map(pd.Series(scale(train.y), train.index).groupby(train.output).std())
    rows = test.assign(
        ours=abs(scale(own["median"]) - scale(test.y)) / spread,
        theirs=abs(scale(test.baseline) - scale(test.y)) / spread,
        inside=test.y.between(own.lower, own.upper),
    )
    return rows, time.perf_counter() - start, result.converged


def table(tasks):
    """A row for each task, given by name with its table, and one for all."""
    errors, shares, waits, passed = [], [], [], []

    def row(name, kind, baseline, error, inside, seconds, converged):
        cells = {"task": name, "kind": kind, "best standard method": baseline, "error": f"{error:.2f}"}
        checks = f"{sum(converged)} of {len(converged)}"
        return Row(cells | {"inside 90%": f"{inside:.0%}", "longest fold": f"{seconds:.0f} s", "converged": checks})

    for name, (task, frame) in sorted(tasks.items(), key=lambda item: KINDS.index(item[1][0]["kind"])):
        rows, seconds, converged = zip(*(held_out(task, fold) for _, fold in frame.groupby("fold")), strict=True)
        rows = pd.concat(rows)
        errors.append(rows.ours.sum() / rows.theirs.sum())
        shares.append(rows.inside.mean())
        waits += seconds
        passed += converged
        yield row(
            name.replace("_", " "), task["kind"], task["baseline"], errors[-1], shares[-1], max(seconds), converged
        )
    yield row("**all**", "", "", np.exp(np.log(errors).mean()), np.mean(shares), max(waits), passed)


def run(data):
    for listing in [*data.glob("tasks.json"), *data.glob("league/tasks.json")][:1] if data else ():
        tasks = {name: task for name, task in json.loads(listing.read_text()).items() if task["kind"] in KINDS}
        for name, task in tasks.items():
            frame = pd.read_csv(listing.with_name(f"{name}.csv.gz"))
            tasks[name] = task, frame.assign(date=pd.to_datetime(frame.date)) if "date" in frame else frame
        yield from table(tasks)
