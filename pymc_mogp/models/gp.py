"""`MultiOutputGP`: any stacked covariance, and the base of the coregionalized models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.models.approximate import Approximated, require_summable
from pymc_mogp.models.coords import in_order, labels_for, read_dims, settle_labels
from pymc_mogp.models.coupling import Share
from pymc_mogp.models.data import Data, Declared, index_column, read_latent, read_observed
from pymc_mogp.models.forecast import Forecast
from pymc_mogp.models.latent import add_latent
from pymc_mogp.models.means import Mean, read_means
from pymc_mogp.models.noise import default_noise, noise_or_sigma, read_noise
from pymc_mogp.models.partitions import is_summarised, read_summarised
from pymc_mogp.models.predictive import Query
from pymc_mogp.models.process import Process
from pymc_mogp.models.reduced import whole_units
from pymc_mogp.models.variables import register
from pymc_mogp.solvers.choice import Choice, Request, check_request, choose
from pymc_mogp.structure.coregionalized import Coregionalized
from pymc_mogp.structure.linear import unknown_levels
from pymc_mogp.structure.names import is_count
from pymc_mogp.structure.system import System
from pymc_mogp.structure.terms import Component, Reader, summands
from pymc_mogp.structure.units import Units


class MultiOutputGP(Approximated):
    """A GP over several outputs with any covariance on stacked inputs.

    Products with `Coregion` are recognised, and get the same solvers as `ICM` and `LCM`. Models add:
    ``gp1 + gp2`` has the components of both.

    Parameters
    ----------
    cov_func : pm.gp.cov.Covariance
        Declared over the input columns and then the output index. Its summands are the components.
    num_outputs : int or list
        The number of outputs, or their labels.
    means : optional
        A number or a `pm.gp.mean.Mean`, or one of either for each output. A `Mean` reads the input columns.
        By default each output has an unknown level, which is integrated out. The default is zero for `prior`, and in
        a sum whose other part states a mean.
    solver : str or approximation
        ``"auto"`` picks the cheapest exact solver. ``"dense"``, ``"kronecker"`` and ``"statespace"`` force one.
        `Hilbert` and `Inducing` ask for an approximation.
    """

    _NO_DATA = " or `prior` first. For a part of a sum of GPs, ask the sum, with `component=`."

    def __init__(self, cov_func: Any, num_outputs: Any, *, means: Any = None, solver: Request = "auto") -> None:
        if not isinstance(cov_func, pm.gp.cov.BaseCovariance):
            raise TypeError(f"`cov_func` must be a `pm.gp.cov` kernel, not a {type(cov_func).__name__}.")
        parts = cov_func.components if isinstance(cov_func, Coregionalized) else map(Component, summands(cov_func))
        self._declare(
            Declared(list(parts), None, index_column(cov_func)), labels_for(num_outputs, means), [means], solver
        )

    def _declare(self, declared: Declared, labels: tuple, means: Sequence[Any], solver: Request) -> None:
        check_request(solver)
        self._declared, self.labels, self._request = declared, labels, solver
        self._means = [m if m is None else read_means(in_order(m, labels, "means"), len(labels)) for m in means]

    @property
    def num_components(self) -> int:
        """How many values `component` can take."""
        return len(self._declared.components)

    @property
    def cov_func(self) -> pm.gp.cov.Covariance:
        """The covariance without noise, as a kernel on stacked inputs for stock `pm.gp` classes."""
        declared = self._declared
        width = declared.stacked_width if self._process is None else self._process.form.columns + 1
        return Coregionalized(declared.components, width, self.num_outputs, declared.index_column)

    @property
    def choice(self) -> Choice:
        """The solver for the data as they are now, and the reason for it."""
        process = self.process
        points = process.layout(process.data.y, lambda graph: graph).points
        return self._latent or choose(process.system, points, process.request)

    @property
    def solver(self) -> str:
        """``"dense"``, ``"kronecker"``, ``"statespace"`` or ``"lowrank"``. ``repr(gp)`` says why."""
        return self.choice.solver.name

    def __repr__(self) -> str:
        head = f"{type(self).__name__}: {self.num_outputs} output(s), {self.num_components} component(s)"
        if self._process is None:
            return f"<{head}, no data yet>"
        solver, reason = self.choice
        count = int(self.summary.survey.count.sum()) if self.summary else len(solver.points)
        return f"<{head}, {count:,} values. Solver {solver.name}: {reason}>"

    def __add__(self, other: object) -> "MultiOutputGP":
        if not isinstance(other, MultiOutputGP):
            return NotImplemented
        a, b = self._declared, other._declared
        ours, theirs = (
            first if is_count(second) else settle_labels(first, second)
            for first, second in [(self.labels, other.labels), (other.labels, self.labels)]
        )
        labels = theirs if is_count(ours) else ours
        if self.num_outputs != other.num_outputs or not (is_count(theirs) or theirs == labels):
            raise ValueError(f"Only GPs over the same outputs add, not {list(self.labels)} and {list(other.labels)}.")
        widths, requests = {a.input_dim, b.input_dim} - {None}, {self._request, other._request} - {"auto"}
        if len(widths) > 1 or a.index_column != b.index_column:
            raise ValueError("Only GPs with the same `input_dim` and index column add.")
        if len(requests) > 1:
            raise ValueError(f"The two GPs ask for different solvers: {self._request!r} and {other._request!r}.")
        total = MultiOutputGP.__new__(MultiOutputGP)
        declared = Declared([*a.components, *b.components], next(iter(widths), None), a.index_column)
        total._declare(declared, labels, [*self._means, *other._means], next(iter(requests), "auto"))
        return total

    def marginal_likelihood(
        self,
        name: str,
        X: Any,
        y: Any = None,
        noise: Any = None,
        *,
        sigma: Any = None,
        noise_cov: Any = None,
        yerr: Any = None,
        jitter: float = 0.0,
        **kwargs: Any,
    ) -> Variable:
        """Add the observed variable to the model, with the function integrated out.

        The kinds of noise add up. With none of them, the library adds ``{name}_noise``, one for each output.

        Parameters
        ----------
        name : str
        X, y : array_like or pm.Data
            Stacked: ``(N, d + 1)`` with the output index, and ``(N,)`` or ``(N, 1)``. Wide: ``(n,)`` or
            ``(n, d)``, and ``(n, p)``. NaN in `y` is a missing value. With ``solver=Hilbert()`` they may be Dask
            arrays or frames, or `X` may be an earlier model's `summary`; the result is then a potential.
        noise, sigma : optional
            A standard deviation, one for each output, or a `pm.gp` covariance. `sigma` is another name for it.
        noise_cov : tensor_like, (p, p), optional
            The covariance of the noise among outputs that are seen at the same input.
        yerr : array_like, optional
            Known standard errors, shaped like `y`.
        jitter : float
            A variance to add to each training value.
        **kwargs
            Passed to the variable, such as `dims`.
        """
        with self._adding(name, jitter, self._prior_models) as model:
            noise = noise_or_sigma(noise, sigma)
            if is_summarised(X, y, yerr):
                require_summable(self._request, self._means, kwargs)
                data, source = read_summarised(self._declared, self._labels_in(model, y), X, y, yerr)
            else:
                data, source = read_observed(self._declared, self._labels_in(model, y), X, y, yerr), None
                kwargs["dims"] = read_dims(name, data.shape, data.labels, model, kwargs)
            mean, units = self._mean_and_units(data)
            reader = Reader(data.form, units)
            stated = read_noise(
                in_order(noise, data.order, "noise"), in_order(noise_cov, data.order, "noise_cov"), reader
            )
            terms = reader.components(self._declared.components)
            if all(part is None for part in self._means):
                terms.append(unknown_levels(units.spread))
            if noise is None and noise_cov is None and yerr is None:
                stated = default_noise(name, units)
            process = self._approximate(Process(data, mean, terms, stated, jitter, self._request), source)
            choose(process.system, data.points, process.request)
            if source is None:
                variable = register(name, process, data.y, **kwargs)
            else:
                variable = pm.Potential(name, process.log_density(data.y, lambda graph: graph))
        self._keep(model, name, process)
        return variable

    def prior(self, name: str, X: Any, *, jitter: float = 1e-8, **kwargs: Any) -> Variable:
        """Add the function at `X` to the model, non-centred, for use with any likelihood.

        Parameters
        ----------
        name : str
        X : array_like or pm.Data
            Stacked, or wide if it has only the columns that the kernels read.
        jitter : float
            The share by which variances grow before they are factorised.
        **kwargs
            `dims` or `shape`. With two axes they select the wide form, and with one the stacked.

        Returns
        -------
        TensorVariable
            ``(N,)`` in stacked form, ``(n, p)`` in wide form.
        """
        with self._adding(name, jitter, self._prior_models) as model:
            stated = kwargs.get("dims") or kwargs.get("shape")
            axes = None if stated is None else len(stated) if isinstance(stated, list | tuple) else 1
            data = read_latent(self._declared, self._labels_in(model), X, axes)
            dims = read_dims(name, data.shape, data.labels, model, kwargs)
            if kwargs:
                raise TypeError(f"`prior` takes no argument `{next(iter(kwargs))}`.")
            mean = Mean([part for part in self._means if part is not None], data.form)
            terms = Reader(data.form, Units.standard(data.labels)).components(self._declared.components)
            request = self._settle(self._request, System(terms, self.num_outputs, data.centre), data)
            process, self._latent = add_latent(name, data, mean, terms, float(jitter), request, dims)
        self._keep(model, name, process)
        return process.data.y

    def query(self, pred_noise: bool, component: int | None) -> Query:
        count = self.num_components
        if component is not None and component not in range(-count, count):
            raise ValueError(f"`component` must be a whole number from 0 to {count - 1}, not {component!r}.")
        if pred_noise and self._latent:
            raise ValueError("After `prior` the noise belongs to your own likelihood, so `pred_noise` cannot add it.")
        return Forecast(self.process, pred_noise, None if component is None else component % count)

    @property
    def _prior_models(self) -> list[pm.Model]:
        """The models that the priors of ``B`` go to."""
        return [c.mixing.coupling.model for c in self._declared.components if isinstance(c.mixing, Share)]

    def _mean_and_units(self, data: Data) -> tuple[Mean, Units]:
        """The spread is taken about the mean where that is known, and about the sample mean where not."""
        given, cell = [part for part in self._means if part is not None], data.points.cell
        rows = pt.constant(data.form.rows(current_value(data.X), "X"))  # type: ignore[arg-type]
        known, default = current_value(Mean(given, data.form)(rows)), not given
        values = (np.ravel(current_value(data.y)) - (0.0 if known is None else known))[cell]  # type: ignore[arg-type]
        units = Units.measure(data.labels, data.points, values, default or known is None)
        if data.survey is not None:
            units = whole_units(units, data.survey, Mean(given, data.form), default or known is None)
        return Mean([*given, pt.constant(units.level)] if default else given, data.form), units
