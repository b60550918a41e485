"""`fit`: from a table to a posterior in one call."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from rich import progress
from threadpoolctl import threadpool_limits

from pymc_mogp.models.optimum import as_trace
from pymc_mogp.solvers.choice import check_request
from pymc_mogp.solvers.lowrank.approximation import ApproximationWarning
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.structure.names import as_pandas
from pymc_mogp.workflow import budget, report
from pymc_mogp.workflow.approximate import needs_approximation, optimise_approximately
from pymc_mogp.workflow.partitions import is_dask, read_partitions
from pymc_mogp.workflow.recipe import Recipe, read_kernels
from pymc_mogp.workflow.result import FitResult
from pymc_mogp.workflow.sampling import check_options, convergence, sample
from pymc_mogp.workflow.search import MIDDLE, Candidate, Search, optimise
from pymc_mogp.workflow.table import Roles, Schema, Table

Report = Callable[[Recipe], None]
_POLISH = 1e-4  # of the log density
_HILBERT_COLUMNS = 3


def fit(
    frame: Any,
    inputs: Any = None,
    outputs: Any = None,
    by: Any = None,
    *,
    kernel: Any = "auto",
    period: Any = None,
    transform: str | None = None,
    method: str = "nuts",
    solver: Any = "auto",
    progressbar: bool = True,
    **kwargs: Any,
) -> FitResult:
    """Fit a multi-output GP to a wide or a long table.

    Parameters
    ----------
    frame : DataFrame
        Of pandas, Polars, Arrow or Dask. In raw units and in any order. A missing value of an output is a gap.
    inputs : label or list of labels, optional
        Columns or index levels that hold numbers, dates or durations. Each gets its own length scale.
        By default, the index.
    outputs : label or list of labels, optional
        One column for each output or, with `by`, the one column of values. By default, all other columns.
    by : label, optional
        The column of a long table that says which output a row belongs to.
    kernel : str or list of str
        ``"auto"`` chooses the smoothness, and one scale or two, by evidence. Otherwise ``"matern12"``,
        ``"matern32"``, ``"matern52"`` or ``"expquad"``, or a list of them to add up, shortest scale first.
    period : number, str, Timedelta or a list of them, optional
        Adds a seasonal term. For dates: ``"day"``, ``"week"``, ``"year"``, or anything for ``pd.Timedelta``.
    transform : {None, "log"}
        Model the logarithms. Predictions are in the original units either way.
    method : {"nuts", "map"}
        Sample the hyperparameters, starting from their optimum, or stop at the optimum.
    solver : str or approximation
        As for `MultiOutputGP`. On data too large for every exact solver, ``"auto"`` takes an approximation,
        checks it, and says so in the result's ``repr``.
    progressbar : bool
    **kwargs
        Passed to ``pm.sample``, such as `random_seed`, `draws` and `chains`.

    Returns
    -------
    FitResult
    """
    if method not in ("nuts", "map"):
        raise ValueError(f"`method` must be 'nuts' or 'map', not {method!r}.")
    if transform not in (None, "log"):
        raise ValueError(f"`transform` must be None or 'log', not {transform!r}.")
    kernels = read_kernels(kernel)
    check_request(solver)
    check_options(kwargs)
    table = _read(frame, inputs, outputs, by, transform == "log", solver)
    along_time = len(table.schema.axes) == 1 and isinstance(solver, str)  # a sample would hide the spacing
    recipe = Recipe.for_table(table if along_time else table.sample, kernels or (), period)
    with _progress(table.schema, progressbar) as step:
        best, how = _optimum(table, recipe, solver, step)
    if best.height == -np.inf:
        raise ValueError("The model has no finite density on these data. Rescale any values beyond 1e±100.")
    gp, idata = best.gp, as_trace(best.gp.model, best.point)
    record: dict[str, Any] = {"method": method, "progressbar": bool(progressbar), "kernel": how}
    if method == "nuts":
        idata = sample(gp, idata, len(best.recipe.kernels), progressbar, kwargs)
        record |= convergence(idata)
        if not report.converged(record) and not np.isnan(record["r_hat"]):
            warnings.warn(f"NUTS has {report.verdict(record)}.", stacklevel=2)
    if check := gp.check_approximation(idata):
        record["approximation"] = f"{'check passed' if check.ok else 'check FAILED'}: {check}"
        if not check.ok:
            warnings.warn(check.message, ApproximationWarning, stacklevel=2)
    if gp.summary:
        table = replace(table, outside=(gp.summary,))
    return FitResult(table, best.recipe, gp.approximation or solver, gp, idata, record)


def _read(frame: Any, inputs: Any, outputs: Any, by: Any, log: bool, solver: Any) -> Table:
    if is_dask(frame):
        roles = Roles.read(frame._meta, inputs, outputs, by)
        table = read_partitions(frame, roles, log, gather=not isinstance(solver, Hilbert))
        if table.outside and (
            len(roles.inputs) > _HILBERT_COLUMNS or not (solver == "auto" or isinstance(solver, Hilbert))
        ):
            raise ValueError(
                f"The {table.count:,} values of this Dask DataFrame stay in their partitions, which takes a Hilbert "
                f"basis and at most {_HILBERT_COLUMNS} input columns. Otherwise pass `frame.compute()`, or a sample."
            )
        return table
    if not isinstance(frame := as_pandas(frame), pd.DataFrame):
        raise TypeError(f"`frame` must be a pandas, Polars, Arrow or Dask DataFrame, not a {type(frame).__name__}.")
    return Table.read(frame, Roles.read(frame, inputs, outputs, by), log)


def _optimum(table: Table, recipe: Recipe, solver: Any, step: Report) -> tuple[Candidate, str]:
    """Choose the kernel with an exact solver, on a part of the table if need be. Then climb on all of it."""
    simplest = replace(recipe, kernels=recipe.kernels or (MIDDLE,))
    if solver != "auto":
        simplest.build(table if isinstance(solver, str) else table.sample, solver)  # refuse now if it does not apply
    unsized = solver == Hilbert() or (solver == "auto" and needs_approximation(table, simplest))
    exact = isinstance(solver, str) and not unsized
    pairs = exact and not recipe.kernels and budget.affords_pair(table, recipe, solver)
    part = budget.for_search(
        table if exact else table.sample, replace(recipe, kernels=(MIDDLE,) * 2) if pairs else simplest
    )
    search = Search(part, recipe, step)
    with threadpool_limits(1):  # at this size, more threads only wait for each other
        found = search.fit(recipe.kernels) if recipe.kernels else search.best(pairs)
    among = f"{len(search.tried)} candidates of {'one or two scales' if pairs else 'one scale'}"
    where = "" if part.count == table.count else f", on {part.count:,} of the values"
    how, tick = (
        "as requested" if recipe.kernels else f"chosen by evidence among {among}{where}",
        partial(step, found.recipe),
    )
    if unsized:
        inducing = len(table.schema.axes) > _HILBERT_COLUMNS
        return optimise_approximately(table, found.recipe, found.point, tick, inducing), how
    return optimise(table, found.recipe, solver, found.point, tick, _POLISH if part is table else 100 * _POLISH), how


@contextmanager
def _progress(schema: Schema, show: bool) -> Iterator[Report]:
    """Yield a function that counts one gradient of a recipe."""
    text = progress.TextColumn("Optimising {task.description}: {task.completed} gradients", markup=False)
    with progress.Progress(progress.SpinnerColumn(), text, progress.TimeElapsedColumn(), disable=not show) as bar:
        task = bar.add_task("", total=None)
        yield lambda recipe: bar.update(task, advance=1, description=" + ".join(report.term_names(recipe, schema)))
