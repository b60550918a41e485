"""A fit in words."""

import textwrap
from typing import Any

import numpy as np
import xarray as xr

from pymc_mogp.models.coregion import LCM
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.table import Schema, Table

R_HAT, DIVERGENT = 1.01, 0.01
"""The most that a run may show and count as converged."""

_NAMES = {"matern12": "Matérn 1/2", "matern32": "Matérn 3/2", "matern52": "Matérn 5/2", "expquad": "ExpQuad"}


def term_names(recipe: Recipe, schema: Schema) -> list[str]:
    """Name each component."""
    axis = schema.axes[recipe.seasonal_axis]
    return [_NAMES[name] for name in recipe.kernels] + [f"season of {axis.describe(t)}" for t in recipe.periods]


def converged(record: dict[str, Any]) -> bool:
    """Say whether a NUTS run passes its checks."""
    return bool(record["r_hat"] <= R_HAT and record["divergent"] < DIVERGENT)


def verdict(record: dict[str, Any]) -> str:
    """Say whether a NUTS run converged, and what to do if not."""
    figures = f"r_hat up to {record['r_hat']:.3f}, ESS from {record['ess']:,.0f}, {record['divergent']:.1%} divergent"
    if converged(record):
        return f"converged ({figures})"
    if np.isnan(record["r_hat"]):
        return f"convergence unknown: r_hat needs two chains of several draws ({record['divergent']:.1%} divergent)"
    advice = (
        "target_accept=0.95" if record["divergent"] >= DIVERGENT else "more `draws` and `tune`, or one named `kernel`"
    )
    return f"NOT converged ({figures}). Try {advice}"


def describe(table: Table, recipe: Recipe, gp: LCM, idata: xr.DataTree, record: dict[str, Any]) -> str:
    """Return the text of a result's ``repr``."""
    schema, posterior = table.schema, idata["posterior"]
    shown = ", ".join(map(repr, schema.labels[:13])) + (", …" if len(schema.labels) > 13 else "")
    lines = [("outputs", shown + (" (modelled as logarithms)" if schema.log else ""))]
    lengths = posterior["ls"].median(["chain", "draw"]).to_numpy()
    for q, name in enumerate(term_names(recipe, schema)):
        along = ", ".join(f"{a.describe(ls)} along {a.name!r}" for a, ls in zip(schema.axes, lengths[q], strict=True))
        lines.append((f"component {q}", f"{name}, length scale {along}"))
    solver, reason = gp.choice
    lines += [("kernel", record["kernel"]), ("solver", f"{solver.name}: {reason.split(';')[0]}")]
    if "approximation" in record:
        lines.append(("approximate", record["approximation"]))
    if record["method"] == "map":
        lines.append(("method", "MAP, which leaves out the uncertainty of the hyperparameters"))
    else:
        lines.append(
            ("method", f"NUTS, {posterior.sizes['chain']} × {posterior.sizes['draw']} draws: {verdict(record)}")
        )
    body = (textwrap.fill(text, 110, initial_indent=f"  {key:<13}", subsequent_indent=" " * 15) for key, text in lines)
    return "\n".join([f"Multi-output GP fitted to {table.count:,} values", *body])
