"""``python -m pymc_mogp.demo``: fill a gap in Chicago's daily highs from its nightly lows.

The data are FiveThirtyEight's U.S. Weather History (CC BY 4.0), as shipped by bokeh-sampledata.
"""

import sys

import numpy as np
import pandas as pd

from pymc_mogp import FitResult, fit

OUTPUTS = {"actual_max_temp": "high", "actual_min_temp": "low"}
HIDDEN, GAP = "high", slice("2015-01-10", "2015-02-28")


def temperatures() -> pd.DataFrame:
    """Return a year of highs and lows at Midway airport, in °C."""
    try:
        from bokeh_sampledata.airport_weather import csv_path
    except ImportError:
        sys.exit("The demo's data come with the `demo` extra: pip install 'pymc_mogp[demo]'")
    table = pd.read_csv(csv_path, parse_dates=["date"], index_col="date").query("airport == 'KMDW'")
    return (table[list(OUTPUTS)].rename(columns=OUTPUTS) - 32) / 1.8


def errors(result: FitResult, truth: pd.Series) -> dict[str, float]:
    """Score the predictions of the hidden values."""
    predicted = result.predict(truth.index).sel(output=HIDDEN).to_dataframe().set_axis(truth.index)
    return {
        "RMSE, °C": np.sqrt(((predicted["mean"] - truth) ** 2).mean()),
        "width of the 90% interval, °C": (predicted["upper"] - predicted["lower"]).mean(),
        "share inside it": truth.between(predicted["lower"], predicted["upper"]).mean(),
    }


def main() -> None:
    """Fit, print the summaries and the held-out errors, and save ``demo.png``."""
    table = temperatures()
    truth = table.loc[GAP, HIDDEN].copy()
    table.loc[GAP, HIDDEN] = np.nan
    print(f"A year of daily highs and lows in Chicago, with {len(truth)} highs hidden.\n")
    joint = fit(table, inputs="date", random_seed=1)
    print(joint, joint.summary(), sep="\n\n", end="\n\nNow the highs alone, as independent GPs would have it.\n")
    alone = fit(table, inputs="date", outputs=HIDDEN, random_seed=1)
    scores = pd.DataFrame({"multi-output GP": errors(joint, truth), "independent GP": errors(alone, truth)})
    print(f"\nOn the hidden days:\n{scores.round(2)}")

    days = pd.date_range("2014-11-15", "2015-04-15", freq="6h")
    panel = joint.plot(x=days)[0]
    lone = alone.predict(days).sel(output=HIDDEN)["mean"]
    added = panel.plot(days, lone, "C1--", linewidth=1, zorder=1) + panel.plot(truth, "x", color="C3", markersize=4)
    panel.legend(added, ["independent GP", "hidden"], loc="upper center", ncols=2, frameon=False)
    panel.figure.supylabel("temperature in Chicago, °C", fontsize=10)
    panel.figure.savefig("demo.png", dpi=130)
    print("Saved demo.png")


if __name__ == "__main__":
    main()
