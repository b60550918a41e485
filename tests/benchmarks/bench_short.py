"""`fit` with its defaults on records that cover only a stretch, beside a regression on the other outputs."""

import numpy as np
import pandas as pd

from pymc_mogp import fit
from tests.benchmarks.harness import Row

TASKS = {"highs": ("daily highs from lows", "date"), "victoria": ("Victoria from two other states", "year")}


def held_out(fold, inputs):
    """The test rows, with their predictions and their output's training sd."""
    train, test = fold[fold.split == "train"], fold[fold.split == "test"]
    predicted = fit(train, inputs, "y", "output", random_seed=0, progressbar=False).predict(test)
    own = predicted.sel(output=predicted.row_output)
    spread = test.output.map(train.groupby("output").y.std())
    return test.assign(spread=spread, **{name: own[name].to_numpy() for name in ("median", "lower", "upper")})


def run(data):
    for name, (label, inputs) in TASKS.items() if data else ():
        frame = pd.read_csv(data / f"{name}.csv.gz", parse_dates=["date"] if inputs == "date" else None)
        rows = pd.concat(held_out(fold, inputs) for _, fold in frame.groupby("fold"))
        ours, theirs = (np.sum(abs(rows[guess] - rows.y) / rows.spread) for guess in ("median", "baseline"))
        inside = rows.y.between(rows.lower, rows.upper).mean()
        yield Row({"record": label, "error": f"{ours / theirs:.2f}", "inside the 90% intervals": f"{inside:.0%}"})
