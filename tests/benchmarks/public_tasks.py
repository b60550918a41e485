"""The three public tasks that judge `fit`'s defaults, and their scores."""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.benchmarks.harness import Figure


@dataclass
class Task:
    """A long table with the columns ``output``, ``y`` and ``split``, and the most that each score may be."""

    name: str
    table: pd.DataFrame
    inputs: list
    targets: dict
    transform: str | None = None

    @property
    def arguments(self):
        train = self.table[self.table.split == "train"]
        return {"frame": train, "inputs": self.inputs, "outputs": "y", "by": "output", "transform": self.transform}

    def scores(self, result):
        """MAE of the median, SMSE and NLPD: each over one held-out output, then averaged."""
        train, test = (self.table[self.table.split == part] for part in ("train", "test"))
        predicted = result.predict(test)
        own = predicted.sel(output=predicted.row_output).to_dataframe()
        squared, variance = (own["mean"] - test.y) ** 2, own["sd"] ** 2
        each = pd.DataFrame(
            {
                "MAE": (own["median"] - test.y).abs(),
                "squared": squared,
                "baseline": (test.output.map(train.groupby("output").y.mean()) - test.y) ** 2,
                "NLPD": (np.log(2 * np.pi * variance) + squared / variance) / 2,
            }
        )
        means = each.groupby(test.output).mean()
        return means.assign(SMSE=means.squared / means.baseline).mean()

    def figures(self, result, method):
        scores = self.scores(result)
        for name, most in self.targets.items():
            yield Figure(
                f"{self.name}, {method}: {name}", f"{scores[name]:.4f}", f"at most {most}", scores[name] <= most
            )


def timed(function, *args, **kwargs):
    """The result of a call, its seconds, and the processor's seconds in all threads."""
    start, processor = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start, time.process_time() - processor


def tasks(data):
    jura = pd.read_csv(data / "jura.csv").melt(["x_km", "y_km", "split"], ["Cd", "Ni", "Zn"], "output", "y")
    jura.loc[jura.output != "Cd", "split"] = "train"
    return [
        Task("Jura", jura, ["x_km", "y_km"], {"MAE": 0.46}),
        Task("Jura on logs", jura, ["x_km", "y_km"], {"MAE": 0.42}, "log"),
        Task("exchange rates", pd.read_csv(data / "fx2007.csv"), ["day"], {"SMSE": 0.06, "NLPD": -4.3}),
        Task("air temperature", pd.read_csv(data / "weather_airtemp.csv"), ["t_days"], {"SMSE": 0.09, "NLPD": 1.69}),
    ]
