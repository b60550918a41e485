"""`fit`: from a table to a posterior in one call."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytensor
from rich import progress
from threadpoolctl import threadpool_limits

from pymc_mogp.data.dask import is_dask, read_partitions
from pymc_mogp.data.labels import as_pandas
from pymc_mogp.data.schema import Roles
from pymc_mogp.data.table import Table
from pymc_mogp.inference.nuts import read_options
from pymc_mogp.solvers.choice import AUTO, read_request
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.request import ApproximationWarning, Request
from pymc_mogp.workflow import budget, report
from pymc_mogp.workflow.approximate import needs_approximation, optimise_approximately
from pymc_mogp.workflow.defaults import default_spec
from pymc_mogp.workflow.result import FitResult
from pymc_mogp.workflow.sampling import infer, nuts_only
from pymc_mogp.workflow.search import BRIEF, Candidate, KernelSearch, Report, highest_order, optimise
from pymc_mogp.workflow.spec import MIDDLE, FitSpec, Method, read_kernels
from pymc_mogp.workflow.storage import SavedFit

_POLISH = 1e-4  # of the log density
_HILBERT_COLUMNS = 3


def fit(
    frame: Any,
    inputs: Any = None,
    outputs: Any = None,
    by: Any = None,
    *,
    covariates: Any = None,
    yerr: Any = None,
    kernel: Any = "auto",
    trend: bool | Literal["auto"] | None = "auto",
    period: Any = "auto",
    transform: str | Mapping[Any, str | None] | None = None,
    method: Method | Literal["auto"] = "auto",
    solver: str | Request = "auto",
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
    covariates : label or list of labels, optional
        Columns with a linear effect on each output. Text and categorical columns have an effect for each category.
    yerr : label or dict, optional
        The column of known standard errors, or one for each output that has them. They add to the fitted noise.
    kernel : str or list of str
        ``"auto"`` chooses the smoothness, and one scale or two, by evidence. Otherwise ``"matern12"``,
        ``"matern32"``, ``"matern52"`` or ``"expquad"``, or a list of them to add up, shortest scale first.
    trend : {"auto", True, False}
        A line that may bend. ``"auto"`` adds one along the only input, or the only dates, unless `kernel` is named.
    period : "auto", None, number, str, Timedelta or a list of them
        The seasons. ``"auto"`` looks for daily, weekly and yearly ones if the only input holds dates, unless `kernel`
        is named. Otherwise give a number or, for dates, ``"day"``, ``"week"``, ``"year"`` or a ``pd.Timedelta``.
    transform : {None, "log", "sqrt", "logit"} or a dict of them by output
        The scale on which to model. Predictions are in the original units either way.
    method : {"auto", "nuts", "laplace", "map"}
        How to get from the hyperparameters' optimum to their posterior. ``"laplace"`` draws around it and corrects by
        importance sampling, and ``"map"`` stops there. ``"auto"`` is NUTS where the sizes of the problem say that it
        takes about two minutes or less, and otherwise ``"laplace"``.
    solver : str or approximation
        As for `MultiOutputGP`. On data too large for every exact solver, ``"auto"`` takes an approximation,
        checks it, and says so in the result's ``repr``.
    progressbar : bool
    **kwargs
        As for ``pm.sample``. ``"laplace"`` takes `draws`, `random_seed` and `cores`; with any other, such as `chains`,
        ``"auto"`` means NUTS.

    Returns
    -------
    FitResult

    Examples
    --------
    >>> t = np.arange(30.0)
    >>> frame = pd.DataFrame({"t": t, "a": np.sin(t / 3), "b": np.sin(t / 3) + np.cos(9 * t) / 5})
    >>> result = fit(frame, inputs="t", kernel="matern32", method="map", progressbar=False)
    """
    if method not in ("auto", "nuts", "laplace", "map"):
        raise ValueError(f"`method` must be 'auto', 'nuts', 'laplace' or 'map', not {method!r}.")
    kernels, request = read_kernels(kernel), read_request(solver)
    options = read_options(kwargs, "fit", {"var_names"})
    if method == "laplace" and nuts_only(options):
        raise TypeError(f"`{nuts_only(options)[0]}` is for NUTS, not for method='laplace'.")
    method = "nuts" if method == "auto" and nuts_only(options) else method
    table = _read(frame, (inputs, outputs, by, covariates, yerr), transform, request)
    spec = replace(default_spec(table, kernels, trend, period, request), progressbar=bool(progressbar))
    with _progress(progressbar) as step, pytensor.config.change_flags(traceback__limit=0):  # a tenth of the wait
        best = _optimum(table, spec, step)
    if best.logp == -np.inf:
        raise ValueError("The model has no finite density on these data. Rescale any values beyond 1e±100.")
    spec, gp, idata, diagnostics = infer(table, best, method, options)
    if diagnostics.failed:
        warnings.warn(f"The posterior has {diagnostics.verdict}.", stacklevel=2)
    if check := gp.check_approximation(idata):
        diagnostics = replace(diagnostics, approximation=f"{'check passed' if check.ok else 'check FAILED'}: {check}")
        if not check.ok:
            warnings.warn(check.message, ApproximationWarning, stacklevel=2)
    if gp.summary:
        table = replace(table, outside=(gp.summary,))
    spec = replace(spec, priors=gp._priors, solver=gp._observed.request)
    return FitResult(SavedFit(spec, table, idata, diagnostics), gp)


def _read(frame: Any, columns: tuple, transform: Any, solver: Request) -> Table:
    if is_dask(frame) and hasattr(frame, "columns"):
        roles = Roles.read(frame._meta, *columns)
        table = read_partitions(frame, roles, transform, columns[-1], gather=not solver.sums)
        summable = len(roles.inputs) <= _HILBERT_COLUMNS and (solver == AUTO or solver.sums)
        if table.outside and not summable:
            raise ValueError(
                f"The {table.count:,} values of this Dask DataFrame stay in their partitions, which takes a Hilbert "
                f"basis and at most {_HILBERT_COLUMNS} input columns. Otherwise pass `frame.compute()`, or a sample."
            )
        return table
    if not isinstance(frame := as_pandas(frame), pd.DataFrame):
        raise TypeError(f"`frame` must be a pandas, Polars, Arrow or Dask DataFrame, not a {type(frame).__name__}.")
    return Table.read(frame, Roles.read(frame, *columns), transform, columns[-1])


def _optimum(table: Table, spec: FitSpec, step: Report) -> Candidate:
    """Choose the kernel with an exact solver, on a part of the table if need be. Then maximise on all of it."""
    solver, simplest = spec.solver, spec.with_kernels(spec.kernels or (MIDDLE,))
    if solver != AUTO:
        simplest.build(table if solver.exact else table.sample)  # refuse now if it does not apply
    unsized = solver == Hilbert() or (solver == AUTO and needs_approximation(table, simplest))
    exact = solver.exact and not unsized
    pair = spec.with_kernels((MIDDLE,) * 2)
    pairs = exact and not spec.kernels and budget.affords(table, simplest, pair, budget.SCALE)
    part = budget.for_search(table if exact else table.sample, pair if pairs else simplest)
    search = KernelSearch(part, step)
    with threadpool_limits(1):  # at this size, more threads only wait for each other
        found = highest_order(search.fit(spec)) if spec.kernels else search.single(spec)
        found = search.paired(found) if pairs else found
    if not spec.kernels:
        among = f"{search.tried} candidates of {'one or two scales' if pairs else 'one scale'}"
        where = "" if part.count == table.count else f", on {part.count:,} of the values"
        spec = replace(found.spec, solver=solver, choice=f"chosen by evidence among {among}{where}")
    if unsized:
        return optimise_approximately(table, spec, found.point, step, len(table.schema.axes) > _HILBERT_COLUMNS)
    spec = replace(spec, solver=BRIEF) if solver == AUTO else spec
    if part is table and solver == AUTO:
        return replace(found.again(found.point, _POLISH), spec=spec)
    return optimise(table, spec, found.point, step, _POLISH if part is table else 100 * _POLISH)


@contextmanager
def _progress(show: bool) -> Iterator[Report]:
    text = progress.TextColumn("Optimising {task.description}: {task.completed} gradients", markup=False)
    with progress.Progress(progress.SpinnerColumn(), text, progress.TimeElapsedColumn(), disable=not show) as bar:
        task = bar.add_task("", total=None)
        yield lambda spec: bar.update(task, advance=1, description=" + ".join(report.term_names(spec)))
