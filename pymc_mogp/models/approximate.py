"""Tying an approximation to a model's data, and checking it against the hyperparameters that it is used with."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pymc_mogp.backends.evaluate import At, current_value, is_constant
from pymc_mogp.backends.interpret import BUILDING
from pymc_mogp.models.data import Data
from pymc_mogp.models.observed import Observed
from pymc_mogp.models.process import Process
from pymc_mogp.models.reduced import ReducedProcess, is_affine, require_noise
from pymc_mogp.solvers.choice import Request, choose
from pymc_mogp.solvers.lowrank.approximation import Approximation, ApproximationWarning, Check, Problem
from pymc_mogp.solvers.lowrank.solver import fixed_weights
from pymc_mogp.structure.summary import Summary
from pymc_mogp.structure.survey import Survey
from pymc_mogp.structure.system import System

_DRAWS = 20


def _values(data: Data) -> list[np.ndarray]:
    """Return `X`, `y` and any `yerr` as they are now. A latent `y` counts as zero."""
    X, y, *errors = (current_value(tensor) for tensor in (data.X, data.y, data.yerr) if tensor is not None)
    return [X, np.zeros(data.form.shape(len(X))) if y is None else y, *errors]  # type: ignore[arg-type,list-item]


class Review:
    """Settles `request` for `system` and the `data` as first seen, and judges the resulting `approximation`."""

    def __init__(self, request: Approximation, system: System, data: Data) -> None:
        survey = data.survey or Survey.measure(data.form, *_values(data))
        self.problem, self.data = Problem(system, data.form, data.points, survey), data
        self.approximation = request.settle(self.problem)

    def check(self, draws: Sequence[At] | Any, X: np.ndarray | None) -> Check:
        """Return the verdict for a few of `draws`, and for the new inputs `X`."""
        problem, data = self.problem, self.data
        if not all(is_constant(tensor) for tensor in (data.X, data.y, data.yerr) if tensor is not None):
            values = _values(data)
            problem = problem._replace(points=data.arrange(*values), survey=Survey.measure(data.form, *values))
        chosen = [draws[k] for k in np.unique(np.linspace(0, len(draws) - 1, _DRAWS).astype(int))]
        with BUILDING:
            return self.approximation.check(problem, chosen, None if X is None else data.form.split(X, "Xnew")[0])

    def __call__(self, draws: Sequence[At] | Any, X: np.ndarray | None) -> None:
        """Raise if the approximation does not reach `X`, and warn if it is too coarse."""
        check = self.check(draws, X)
        if not check.reaches:
            raise ValueError(f"{check.message} A trace from this model stays valid for one built with it.")
        if not check.ok:
            warnings.warn(check.message, ApproximationWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def require_summable(request: Any, means: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Raise unless data that are not in memory can go with the solver `request`, `means` and a variable's `kwargs`."""
    if kwargs:
        raise TypeError(f"With Dask data there is no observed variable to take `{next(iter(kwargs))}`.")
    if not (isinstance(request, Approximation) and request.fixed):
        raise ValueError(f"Dask data enter as sums over a fixed basis, so they need solver=Hilbert(), not {request!r}.")
    if not all(is_affine(part) for part in means if part is not None):
        raise ValueError("With Dask data, `means` must be constants or `Linear`. Subtract any other mean from `y`.")


class Approximated(Observed):
    """A model whose solver may be an approximation."""

    @property
    def approximation(self) -> Approximation | None:
        """The `Hilbert` or `Inducing` in use, with every size filled in. None if the solver is exact."""
        request = self.process.request
        return request if isinstance(request, Approximation) else None

    @property
    def summary(self) -> Summary | None:
        """All that the model knows of Dask data. `marginal_likelihood` takes it in place of them."""
        return getattr(self.process, "summary", None)

    def check_approximation(self, idata: Any = None, Xnew: Any = None) -> Check | None:
        """Judge the approximation, and name one that would do if it does not. None if the solver is exact.

        Predictions and `compute_log_likelihood` run this check themselves, and warn if it fails.

        Parameters
        ----------
        idata : xarray.DataTree or dict, optional
            A trace or a point. Needed unless all hyperparameters are fixed.
        Xnew : array_like, optional
            Inputs at which you mean to predict.
        """
        process = self.process
        if self.review is None:
            return None
        trace = isinstance(idata, xr.DataTree | xr.Dataset)
        draws = self.draws(process.graphs, idata) if trace else [self._at(process.graphs, idata)]
        return self.review.check(draws, None if Xnew is None else self._ask(Xnew, False, None)[1])

    def _settle(self, request: Request, system: System, data: Data) -> Request:
        """Return `request` with every size filled in, and have it reviewed from now on."""
        self.review = Review(request, system, data) if isinstance(request, Approximation) else None
        return self.review.approximation if self.review else request

    def _approximate(self, process: Process, source: Any) -> Process:
        """Return `process` with its approximation settled, and on sums if it can be. `source` holds any Dask data."""
        system, data = process.system, process.data
        if not isinstance(request := self._settle(process.request, system, data), Approximation):
            return process
        if current_value(system.variances) is not None and not system.uneven_white:
            errors = sum(known.ravel()[data.points.cell] ** 2 for known in _values(data)[2:])
            require_noise(np.asarray(current_value(system.variances))[data.points.output] + errors)
        arguments = data, process.mean, process.terms, process.noise, process.jitter, request
        fixed = request.features(system).reducer is not None
        if fixed and fixed_weights(system) and all(map(is_affine, process.mean.parts)):
            choose(system, data.points, request)  # refuses a basis that is too large before the data are read
            return ReducedProcess(*arguments, survey=self.review.problem.survey, source=source)
        if source is not None:
            cause = (
                "noise that is learned beside `yerr`, or that varies with the input," if fixed else "a learned period"
            )
            raise ValueError(f"With Dask data the sums are made once, and {cause} would change them at every step.")
        return Process(*arguments)
