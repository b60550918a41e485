"""Older files, rewritten as the present format states them. The numbers here are theirs, and never change."""

import math

import numpy as np

from pymc_mogp.data.moments import Summary
from pymc_mogp.data.scales import DefaultPriors


def from_format_1(old: dict, rows: np.ndarray, summary: Summary | None) -> dict:
    """Spell out the priors that format 1 implied. Its means were the sample means, and each ``B`` was free."""
    recipe, record, labels = old["recipe"], old["record"], tuple(old["labels"])
    low, high = np.log(recipe["shortest"]), np.log(recipe["longest"])
    axis = recipe["seasonal_axis"]

    def component(kernel: str, place: float) -> dict:
        mean, sd = low + place * (high - low), np.maximum((high - low) / 4, 1.0)
        return {"kernel": kernel, "log_ls_mean": mean.tolist(), "log_ls_sd": sd.tolist()}

    def season(period: float) -> dict:
        term = component("matern12", 0.5)
        term["log_ls_mean"][axis], term["log_ls_sd"][axis] = math.log(30 * period), 1.5
        count = int(np.clip(period / (2.2 * recipe["shortest"][axis]), 1, 4))
        return term | {"period": period, "harmonics": list(range(1, count + 1))}

    if summary:
        moments = summary.moments
        variance = moments.scatter[:, -2, -2] / moments.count
        measured = DefaultPriors.from_moments(labels, moments.count, moments.means[:, -2], variance, centred=True)
    else:
        measured = DefaultPriors.measure(labels, rows[:, -2].astype(int), rows[:, -1], centred=True)
    priors = {"labels": labels, "level": measured.level, "spread": measured.spread}
    axes = [a | {"origin": [a["origin"], a["zone"]]} if "origin" in a else a for a in old["axes"]]
    transforms = ["log" if old["log"] else None] * len(labels)
    spec = {
        "schema": {"roles": old["roles"], "axes": axes, "labels": labels, "transforms": transforms},
        "shortest": recipe["shortest"],
        "longest": recipe["longest"],
        "scales": [component(name, q / (len(recipe["kernels"]) + 1)) for q, name in enumerate(recipe["kernels"], 1)],
        "seasons": [season(period) for period in recipe["periods"]],
        "seasonal_axis": axis,
        "priors": priors | {"scale_sd": 2.0, "noise_sd": 1.0, "noise_floor": 1e-5},
        "known_levels": True,
        "solver": ["Exact", {"name": old["solver"]}] if isinstance(old["solver"], str) else old["solver"],
        "method": record["method"],
        "progressbar": record.get("progressbar", False),
        "choice": record["kernel"],
    }
    return {"spec": spec, "total": old["total"], "diagnostics": record}
