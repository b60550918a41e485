"""`ODEGP`: the solution of an ordinary differential equation, as a GP that has been told the equation."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.cov.mean import Mean
from pymc_mogp.data.arrays import per_output
from pymc_mogp.data.format import DeclaredColumns
from pymc_mogp.data.labels import as_pandas, is_count, labels_for, read_labels
from pymc_mogp.data.observations import Observations, read_observed
from pymc_mogp.dynamics.ode.field import VectorField
from pymc_mogp.dynamics.ode.problem import InitialValueProblem
from pymc_mogp.dynamics.ode.start import find_start
from pymc_mogp.dynamics.ode.trajectory import Trajectory, TrajectoryConditional
from pymc_mogp.models.coords import in_order, with_dims
from pymc_mogp.models.gp import GaussianProcess
from pymc_mogp.models.noise import default_noise, noise_or_sigma, standard_deviations
from pymc_mogp.models.predict import Conditional
from pymc_mogp.models.priors import default_priors
from pymc_mogp.models.rv import register

_LARGEST = 200  # numbers in the state: a step costs their square for each output


class ODEGP(GaussianProcess):
    """The solution of ``u′ = rhs(u, t, params)`` from ``u(t0) = u0``, with one output for each entry of ``u``.

    The solver is a Kalman filter, so its error is part of the likelihood. Without data, `predict` returns the
    solution with that error.

    Parameters
    ----------
    rhs : callable
        ``rhs(u, t, params)``, written in PyTensor, returns the derivatives as a tensor or a list. `u` is ``(p,)``
        and `t` a scalar.
    u0 : tensor_like, (p,)
    params : optional
        A tensor, or a list or dict of tensors, which reaches `rhs` in the same form.
    t0 : float
        No time may be earlier.
    order : int
        The number of derivatives in the filter's state, from 2 to 6.
    substeps : float
        Base steps for each interval between the data's times, on average. The solver halves them where it must.
    diffusion : tensor_like, optional
        The diffusion of the prior's highest derivative, in the data's units: one value, or one for each output. It
        lets the solution stray from the equation between nodes. By default only the solver's own error does.
    outputs : list, optional
        The outputs' labels. By default, the columns of a DataFrame `y`.
    tol : float
        The residual that the equation may leave over a step, relative to the solution. The solution's error is
        usually far smaller. Precise data tighten it.
    max_steps : int
        The most steps that halving may add. Beyond it the log density is −inf, with a warning.

    Examples
    --------
    >>> decay = ODEGP(lambda u, t, k: -k * u, u0=1.0, params=0.5)
    >>> decay.predict([2.0], diag=True)[0].round(3)
    array([[0.368]])
    """

    num_components = 1
    _likelihood: Trajectory | None
    _observed: Trajectory

    def __init__(
        self,
        rhs: Callable,
        u0: Any,
        params: Any = None,
        t0: float = 0.0,
        order: int = 4,
        substeps: float = 4,
        diffusion: Any = None,
        *,
        outputs: Sequence[Any] | None = None,
        tol: float = 1e-5,
        max_steps: int = 100_000,
    ) -> None:
        _require("t0", t0, isinstance(t0, Real) and np.isfinite(float(t0)), "a finite number")
        _require("order", order, isinstance(order, Integral) and 2 <= order <= 6, "a whole number from 2 to 6")
        _require("substeps", substeps, isinstance(substeps, Real) and 0 < substeps < np.inf, "a positive number")
        _require("tol", tol, isinstance(tol, Real) and 1e-11 <= tol <= 0.1, "between 1e-11 and 0.1")
        _require("max_steps", max_steps, isinstance(max_steps, Real) and 1000 <= max_steps < np.inf, "at least 1000")
        if outputs is not None:
            u0 = in_order(u0, read_labels(outputs), "u0")
            diffusion = in_order(diffusion, read_labels(outputs), "diffusion")
        field = VectorField(rhs, u0, params)
        p = field.outputs
        _require("u0", p, p * (order + 1) <= _LARGEST, f"at most {_LARGEST // (order + 1)} long at order {order}")
        super().__init__(labels_for(p if outputs is None else outputs))
        _require("outputs", outputs, len(self.labels) == p, f"{p} labels, one for each value of `u0`")
        kappa = per_output(0.0 if diffusion is None else diffusion, p, "diffusion")
        _require("diffusion", diffusion, (known := current_value(kappa)) is None or known.min() >= 0, "zero or more")
        self._problem = InitialValueProblem(
            field, float(t0), int(order), float(substeps), kappa, float(tol), int(max_steps)
        )
        self.model = pm.Model.get_context(error_if_none=False)

    def __repr__(self) -> str:
        data = "no data yet" if self._likelihood is None else f"{self._likelihood.observations.count:,} values"
        return f"<ODEGP: {self.num_outputs} output(s), order {self._problem.order}, {data}>"

    def marginal_likelihood(
        self, name: str, t: Any, y: Any, noise: Any = None, *, sigma: Any = None, yerr: Any = None, **kwargs: Any
    ) -> Variable:
        """Add the observed variable to the model, with the solution integrated out.

        Parameters
        ----------
        name : str
        t, y : array_like or pm.Data
            ``(n,)`` and ``(n, p)``, in any order, or stacked as by `build_XY`. NaN in `y` is unobserved. If the
            outputs have labels, a DataFrame needs columns only for those that are observed.
        noise, sigma : tensor_like, optional
            A standard deviation, or one for each output. `sigma` is another name for it. With neither this nor
            `yerr`, the library adds ``{name}_noise``.
        yerr : array_like, optional
            Known standard errors, shaped like `y`, added to the noise.
        **kwargs
            Passed to the variable, such as `dims`.

        Examples
        --------
        >>> with pm.Model():
        ...     ode = ODEGP(lambda u, t, k: -k * u, u0=1.0, params=pm.HalfNormal("k"))
        ...     y = ode.marginal_likelihood("y", [1, 2, 3], [0.61, 0.36, 0.22], noise=0.01)
        """
        with self._adding(name) as model:
            noise = noise_or_sigma(noise, sigma)
            if isinstance(noise, pm.gp.cov.BaseCovariance) or "noise_cov" in kwargs:
                raise TypeError("An ODEGP's noise is independent: give a standard deviation, or one for each output.")
            data = self._read(DeclaredColumns(), self._labels_in(model), t, y, yerr)
            data, dims = with_dims(name, data, model, kwargs)
            if noise is None and yerr is None:
                variances = default_noise(name, default_priors(data, Mean([], data.form), False)).variances
            else:
                sd = 0.0 if noise is None else in_order(noise, data.order, "noise")
                variances = standard_deviations(sd, self.num_outputs) ** 2
            trajectory = Trajectory(self._problem, data, variances)
            variable = register(name, trajectory, data.y, dims=dims, **kwargs)
        self._keep(model, name, trajectory)
        return variable

    def find_start(self, start: Mapping[str, Any] | None = None, *, progressbar: bool = True) -> dict[str, np.ndarray]:
        """Search for the posterior's peak, in stages that get past the local peaks which trap ``pm.find_MAP``.

        It moves all continuous variables of the model, and loosens the equation of every `ODEGP` in it. The peak
        is that of the density on the sampler's scale, so it never lies on a boundary.

        Parameters
        ----------
        start : dict, optional
            Values to start from, by name. The others start at the model's initial point.
        progressbar : bool

        Returns
        -------
        dict
            A point, as from ``pm.find_MAP``, for `predict` or for ``pm.sample(initvals=...)``. The samplers add a
            jitter of ±1 to it, which can undo the search: pass ``compile_kwargs={"jitter_rvs": set()}`` for
            nutpie, or ``init="adapt_diag"`` for PyMC's own NUTS.

        Examples
        --------
        >>> ode.find_start(progressbar=False)["k"].round(1).item()
        0.5
        """
        return find_start(self.model, self._observed, start, progressbar)

    def _read(self, columns: DeclaredColumns, labels: tuple, X: Any, y: Any, yerr: Any) -> Observations:
        data = read_observed(columns, labels, X, _completed(y, labels), _completed(yerr, labels))
        if data.form.columns != 1:
            raise ValueError(f"`t` must be one column of times, not {data.form.columns}.")
        self._problem.grid(data.points)  # refuses times that the solver cannot reach
        return data

    def _conditional(self, pred_noise: bool, component: int | None) -> Conditional:
        if component not in (None, 0, -1):
            raise ValueError(f"An ODEGP has one component, the solution, so `component` cannot be {component!r}.")
        return TrajectoryConditional(self._problem, self._observed if pred_noise else self._likelihood, pred_noise)


def _require(name: str, value: Any, holds: Any, rule: str) -> None:
    if not holds:
        raise ValueError(f"`{name}` must be {rule}, not {value!r}.")


def _completed(table: Any, labels: tuple) -> Any:
    """Give a DataFrame an empty column for each labelled output that it leaves out."""
    table = table if isinstance(table, xr.DataArray) else as_pandas(table)
    partial = isinstance(table, pd.DataFrame) and not is_count(labels) and set(table.columns) < set(labels)
    return table.reindex(columns=list(labels)) if partial else table
