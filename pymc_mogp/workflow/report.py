"""A fit in words."""

import textwrap
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_mogp.cov.traits import TRAITS
from pymc_mogp.data.schema import Schema
from pymc_mogp.inference.laplace import RELIABLE
from pymc_mogp.solvers.base import Solver
from pymc_mogp.workflow.spec import KERNELS, FitSpec

R_HAT, DIVERGENT = 1.01, 0.01
"""The most that a run may show and count as converged."""


@dataclass(frozen=True)
class Diagnostics:
    """What the checks of a fit found. Those that do not apply to its method are NaN."""

    r_hat: float = np.nan
    """The largest."""
    ess: float = np.nan
    """The smallest in the bulk, or that of the importance weights."""
    divergent: float = np.nan
    """The share of the draws."""
    approximation: str | None = None
    pareto_k: float = np.nan

    @property
    def converged(self) -> bool:
        """Whether the draws pass their checks."""
        return self.pareto_k <= RELIABLE or (self.r_hat <= R_HAT and self.divergent < DIVERGENT)

    @property
    def failed(self) -> bool:
        """Whether they are known not to."""
        return self.pareto_k > RELIABLE or self.r_hat > R_HAT or self.divergent >= DIVERGENT

    @property
    def verdict(self) -> str:
        """Whether they do, in words, and what to do if not."""
        if not np.isnan(self.pareto_k):
            figures = f"Pareto k {self.pareto_k:.2f}, ESS {self.ess:,.0f}"
            return f"converged ({figures})" if self.converged else f"NOT converged ({figures}). Try method='nuts'"
        figures = f"r_hat up to {self.r_hat:.3f}, ESS from {self.ess:,.0f}, {self.divergent:.1%} divergent"
        if self.converged:
            return f"converged ({figures})"
        if not self.failed:
            return f"convergence unknown: r_hat needs two chains of several draws ({self.divergent:.1%} divergent)"
        remedy = "a higher `target_accept`" if self.divergent >= DIVERGENT else "more `draws` and `tune`"
        return f"NOT converged ({figures}). Try {remedy}, or one named `kernel`"


def term_names(spec: FitSpec) -> list[str]:
    """Name each component."""
    axis = spec.schema.axes[spec.seasonal_axis]
    names = [
        f"season of {axis.describe(part.period)}" if part.period else TRAITS[KERNELS[part.kernel]].name
        for part in spec.components
    ]
    return names + ["trend"] * bool(spec.trend) + ["covariates"] * bool(spec.effects)


def _transforms(schema: Schema) -> str:
    words = {"log": "logarithms", "sqrt": "square roots", "logit": "logits"}
    named = [(label, words[name]) for label, name in zip(schema.labels, schema.transforms, strict=True) if name]
    if len(set(schema.transforms)) == 1:
        return f" (modelled as {named[0][1]})" if named else ""
    return f" ({', '.join(f'{label!r} as {scale}' for label, scale in named[:13])})"


def _terms(spec: FitSpec, posterior: xr.Dataset) -> list[str]:
    """Describe each component."""
    axes, terms = spec.schema.axes, []
    lengths = posterior["ls"].median(["chain", "draw"]).to_numpy()
    for part, name, own in zip(spec.components, term_names(spec), lengths, strict=False):
        along = ", ".join(f"{axis.describe(ls)} along {axis.name!r}" for axis, ls in zip(axes, own, strict=True))
        waves = f" with {len(part.harmonics)} harmonic(s)" if part.period else ""
        terms.append(f"{name}{waves}, length scale {along}")
    if spec.trend:
        shape = f"bending over {axes[0].describe(float(posterior['trend_ls'].median()))}" if spec.bend else "straight"
        terms.append(f"trend along {', '.join(repr(axes[k].name) for k in spec.trend.columns)}, {shape}")
    if spec.effects:
        each = (
            f"{c.name!r}{f' ({len(c.categories)} categories)' * bool(c.categories)}" for c in spec.schema.covariates
        )
        terms.append(f"covariates {', '.join(each)}")
    return terms


def describe(spec: FitSpec, count: int, solver: Solver, idata: xr.DataTree, diagnostics: Diagnostics) -> str:
    """Return the text of a result's ``repr``."""
    schema, posterior = spec.schema, idata["posterior"].to_dataset()
    shown = ", ".join(map(repr, schema.labels[:13])) + (", …" if len(schema.labels) > 13 else "")
    lines = [("outputs", shown + _transforms(schema))]
    lines += [(f"component {q}", text) for q, text in enumerate(_terms(spec, posterior))]
    noise = "partly shared by outputs at one input" if spec.nugget else "independent"
    lines.append(("noise", noise + (", plus the known errors" if schema.errors else "")))
    lines += [("kernel", spec.choice), ("solver", f"{solver.name}: {solver.describe()}")]
    if diagnostics.approximation:
        lines.append(("approximate", diagnostics.approximation))
    if spec.method == "map":
        lines.append(("method", "MAP, which leaves out the uncertainty of the hyperparameters"))
    elif spec.method == "laplace":
        size = f"{posterior.sizes['draw']:,}"
        lines.append(("method", f"Laplace with importance sampling, {size} draws: {diagnostics.verdict}"))
    else:
        size = f"{posterior.sizes['chain']} × {posterior.sizes['draw']}"
        lines.append(("method", f"NUTS, {size} draws: {diagnostics.verdict}"))
    body = (textwrap.fill(text, 110, initial_indent=f"  {key:<13}", subsequent_indent=" " * 15) for key, text in lines)
    later = f", and updated with {spec.added:,} more" if spec.added else ""
    return "\n".join([f"Multi-output GP fitted to {count - spec.added:,} values{later}", *body])
