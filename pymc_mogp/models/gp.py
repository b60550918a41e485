"""The GP classes, with every method that users call on them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable, graph_replace

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.backends.interpret import BUILDING
from pymc_mogp.backends.machine import reserve
from pymc_mogp.cov.coregionalized import Coregionalized
from pymc_mogp.cov.linear import unknown_levels
from pymc_mogp.cov.mean import Mean, is_affine, read_means
from pymc_mogp.cov.terms import KernelReader
from pymc_mogp.data.arrays import is_symbolic
from pymc_mogp.data.dask import is_summarised, read_summarised
from pymc_mogp.data.format import DeclaredColumns
from pymc_mogp.data.labels import (
    Labels,
    as_pandas,
    is_count,
    label_array,
    labels_for,
    names_of,
    read_labels,
    settle_labels,
)
from pymc_mogp.data.moments import Summary
from pymc_mogp.data.observations import Observations, read_observed
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.models.coords import declared_outputs, in_order, labelled_dims, read_dims, unchanged_on_error, with_dims
from pymc_mogp.models.coupling import Coupling, Share
from pymc_mogp.models.latent import LatentGP, add_latent, read_latent
from pymc_mogp.models.likelihood import LeaveOut, MarginalLikelihood
from pymc_mogp.models.marginal import INVALID, MarginalConditional, MarginalGP
from pymc_mogp.models.mixture import levels, summarise
from pymc_mogp.models.noise import PooledNoise, check_jitter, noise_or_sigma, read_noise
from pymc_mogp.models.predict import Conditional, ConditionalDistribution, summarise_over_draws
from pymc_mogp.models.priors import default_priors
from pymc_mogp.models.rv import register
from pymc_mogp.models.trace import Draws, SampledData, group, read_point
from pymc_mogp.solvers.base import Solver
from pymc_mogp.solvers.choice import AUTO, read_request
from pymc_mogp.solvers.lowrank.approximation import Approximation
from pymc_mogp.solvers.lowrank.summed import Summed
from pymc_mogp.solvers.request import Check, Request


class GaussianProcess(ABC):
    """What GPs with kernels and with equations share: they take data once, and then predict."""

    num_components: int
    """How many values `component` can take."""

    def __init__(self, labels: Labels) -> None:
        self.model: pm.Model = None
        """The model that holds the data."""
        self._labels: tuple = labels
        self._likelihood: MarginalLikelihood | None = None
        self._sampled: SampledData | None = None

    @property
    def labels(self) -> tuple:
        """The outputs' labels."""
        return tuple(self._labels)

    @property
    def num_outputs(self) -> int:
        """``p``."""
        return len(self._labels)

    def conditional(
        self,
        name: str,
        Xnew: Any,
        pred_noise: bool = False,
        *,
        component: int | None = None,
        jitter: float | None = None,
        **kwargs: Any,
    ) -> Variable:
        """Add the function at `Xnew`, given the data, to the model, for ``pm.sample_posterior_predictive``.

        Call it after ``pm.sample``: it is a free variable, which NUTS would otherwise sample.

        Parameters
        ----------
        name : str
        Xnew : array_like, pm.Data or tensor
            In the form of the training inputs. They may depend on the model's variables, and the log density has a
            gradient in them.
        pred_noise : bool
            Add fresh observation noise.
        component : int, optional
            Only this kernel's part, without the level or mean.
        jitter : float, optional
            A variance to add to each value. Draws need none.
        **kwargs
            Passed to the variable, such as `dims`.

        Returns
        -------
        TensorVariable
            ``(M,)`` in stacked form, ``(m, p)`` in wide form.

        Examples
        --------
        >>> with model:
        ...     f = gp.conditional("f", [10.5, 11.0])
        ...     drawn = pm.sample_posterior_predictive(idata, var_names=["f"], progressbar=False)
        """
        conditional = self._conditional(pred_noise, component)
        form, model = conditional.form, pm.modelcontext(kwargs.get("model"))
        if is_symbolic(Xnew):
            X = form.read_symbolic(Xnew, "Xnew")
            length = shape_of(X)[0] if {"dims", "shape"} & set(kwargs) else 0
        else:
            X, values = form.read(Xnew, "Xnew")
            length = len(form.split(values, "Xnew")[0])
        check_jitter(jitter or 0.0)
        with unchanged_on_error([model]):
            dims = read_dims(name, form.shape(length), self.labels, model, kwargs)
            if dims is None and form.wide and not is_count(self.labels):
                dims = labelled_dims(name, self.labels, model)
            return register(name, ConditionalDistribution(conditional, X, jitter), dims=dims, **kwargs)

    def predict(
        self,
        Xnew: Any,
        point: Mapping[str, Any] | None = None,
        diag: bool = False,
        pred_noise: bool = False,
        *,
        component: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the conditional moments at `Xnew` for one value of the hyperparameters.

        Parameters
        ----------
        point : dict, optional
            Values by name, as from ``pm.find_MAP``. Needed unless all hyperparameters are fixed.
        diag : bool
            Return variances rather than the covariance.
        Xnew, pred_noise, component
            As for `conditional`. If `Xnew` is a tensor without a value, the results are tensors, with gradients in it.

        Returns
        -------
        mean : ndarray
            ``(M,)`` in stacked form, ``(m, p)`` in wide form.
        spread : ndarray
            The variances, shaped like `mean`, or the covariance of ``mean.ravel()``.

        Examples
        --------
        >>> mean, variance = gp.predict([np.pi / 2], {"ls": 2.0}, diag=True)
        >>> mean.round(1)
        array([[1., 5.]])
        """
        if is_symbolic(Xnew):
            return self._predict_symbolic(Xnew, point, diag, pred_noise, component)
        conditional, X = self._ask(Xnew, pred_noise, component)
        hyper = read_point(conditional.graphs, point, self.model, self._sampled)
        conditional.review([hyper], X)
        shape = conditional.form.shape(len(X))
        if not diag:
            cells = int(np.prod(shape))
            reserve(40.0 * cells**2, f"The covariance of {cells:,} values", "Pass diag=True for their variances.")
        mean, spread = conditional.moments(hyper, X, "variance" if diag else "covariance")
        return mean.reshape(shape), spread.reshape(shape) if diag else spread

    def predict_posterior(
        self,
        idata: Any,
        Xnew: Any,
        *,
        pred_noise: bool = False,
        component: int | None = None,
        prob: float = 0.9,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Summarise the predictions at `Xnew` over all posterior draws. The model is left as it is.

        Parameters
        ----------
        idata : xarray.DataTree
            From ``pm.sample``. Thin it first to save time.
        prob : float
            The mass between `lower` and `upper`, with equal tails.
        progressbar : bool
        Xnew, pred_noise, component
            As for `conditional`.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd`, `lower` and `upper` of the mixture over draws. They lie over ``(point, output)`` in
            wide form. In stacked form they lie over ``point``, along which ``output`` is a coordinate.

        Examples
        --------
        >>> band = gp.predict_posterior(idata, [10.5, 11.0], progressbar=False).sel(output="b")[["lower", "upper"]]
        """
        levels(prob)
        conditional, X = self._ask(Xnew, pred_noise, component)
        draws = self._draws(conditional.graphs, idata)
        found = summarise_over_draws(conditional, draws, X, partial(summarise, prob=prob), progressbar)
        form, labels = conditional.form, label_array(self.labels)
        dims = ("point", "output") if form.wide else ("point",)
        output = labels if form.wide else ("point", labels[form.split(X, "Xnew")[1]])
        variables = {name: (dims, values.reshape(form.shape(len(X)))) for name, values in found.items()}
        return xr.Dataset(variables, {"point": np.arange(len(X)), "output": output}, {"prob": prob})

    def compute_log_likelihood(
        self, idata: xr.DataTree, leave_out: str = "cell", *, progressbar: bool = True
    ) -> xr.DataTree:
        """Add to `idata` the ``log_likelihood`` group that ``az.loo`` and ``az.compare`` read, and return it.

        Parameters
        ----------
        idata : xarray.DataTree
        leave_out : {"cell", "input"}
            Each term is the density of one value, or of all values at one input, given all the others.
        progressbar : bool

        Examples
        --------
        >>> terms = gp.compute_log_likelihood(idata, progressbar=False)["log_likelihood"]["y"]
        """
        if self._observed.observations.latent:
            raise ValueError("After `prior` the likelihood is your own: use `pm.compute_log_likelihood`.")
        assert self._sampled
        leaving, name = self._leave_out(idata, leave_out), self._sampled.name
        self._observed.review(leaving.draws, None)
        values = leaving.log_likelihood(name, progressbar)
        others = group(idata, "log_likelihood").drop_vars([name, values.dims[-1]], errors="ignore")
        idata["log_likelihood"] = others.assign({name: values})
        return idata

    def with_data(self, X: Any, y: Any = None, yerr: Any = None) -> Self:
        """Return the same GP conditioned on other data. This GP and its model stay as they are.

        The kernels, noise, variables and priors are those of this GP, so its points and traces apply. The prior of any
        unknown levels stays centred on the first data. Sizes that an approximation left open follow the new ones.

        Parameters
        ----------
        X, y : array_like
            In the form of the first data, stacked or wide. To add to those, pass old and new together.
        yerr : array_like, optional
            Known standard errors, shaped like `y`. Needed if the first data had them.

        Examples
        --------
        >>> later = gp.with_data(np.append(x, 20.0), np.vstack([Y, [1.0, np.nan]]))  # a fresh reading of one output
        >>> forecast = later.predict_posterior(idata, [20.0], progressbar=False)
        """
        likelihood = self._observed
        first = likelihood.observations
        if first.latent:
            raise ValueError("After `prior` the likelihood is your own, so the GP cannot take other data.")
        with BUILDING, self.model or nullcontext():
            observations = self._read(DeclaredColumns(form=first.form), first.order, X, y, yerr)
            if observations.yerr is None and first.yerr is not None:
                raise ValueError("The first data had `yerr`, which is part of the noise. Pass it again, or zeros.")
            other = copy.copy(self)
            other._likelihood = likelihood.with_observations(observations)
        return other

    @abstractmethod
    def _read(self, columns: DeclaredColumns, labels: tuple, X: Any, y: Any, yerr: Any) -> Observations:
        """Check the user's data."""

    @abstractmethod
    def _conditional(self, pred_noise: bool, component: int | None) -> Conditional:
        """Return the whole function given the data, or one of its components."""

    @property
    def _observed(self) -> MarginalLikelihood:
        if self._likelihood is None:
            raise ValueError("This GP has no data yet: call `marginal_likelihood` first.")
        return self._likelihood

    def _ask(self, Xnew: Any, pred_noise: bool, component: int | None) -> tuple[Conditional, np.ndarray]:
        """Return `_conditional`, and the new inputs as a matrix. The model's dims may name their columns."""
        with BUILDING, self.model or nullcontext():
            conditional = self._conditional(pred_noise, component)
            X = conditional.form.read(Xnew, "Xnew")[1]
        conditional.form.split(X, "Xnew")
        return conditional, X

    def _predict_symbolic(
        self, Xnew: Variable, point: Any, diag: bool, pred_noise: bool, component: int | None
    ) -> tuple[Variable, Variable]:
        conditional = self._conditional(pred_noise, component)
        hyper, form = read_point(conditional.graphs, point, self.model, self._sampled), conditional.form
        X = form.read_symbolic(Xnew, "Xnew")
        alone = X.type()  # `Xnew` may itself depend on the hyperparameters
        law = conditional.symbolic_moments(alone, hyper.bind, diag)
        if hyper.value(law.validity) != 0:
            raise ValueError(INVALID)
        mean, spread = graph_replace([hyper.bind(graph) for graph in law[:2]], {alone: X}, strict=False)
        shape = form.shape(X.shape[0])
        return mean.reshape(shape), spread.reshape(shape) if diag else spread

    def _draws(self, graphs: Sequence[Variable], idata: Any) -> Draws:
        return Draws(graphs, idata, self.model, self._sampled)

    def _leave_out(self, idata: Any, leave_out: str) -> LeaveOut:
        likelihood = self._observed
        return LeaveOut(likelihood, self._draws([*likelihood.graphs, likelihood.observations.y], idata), leave_out)

    @contextmanager
    def _adding(self, name: str, others: Sequence[pm.Model] = ()) -> Iterator[pm.Model]:
        """Yield the model that is to get the data. It and the `others` are left as they were if those are refused."""
        model = pm.modelcontext(None)
        if self._sampled is not None:
            raise ValueError(
                f"This GP already has the data of `{self._sampled.name}`. Stack all data in one call, make a second "
                "GP, or call `with_data` to predict from other data."
            )
        if model.name_for(name) in model.named_vars:
            raise ValueError(f"Variable name {name} already exists.")
        with unchanged_on_error([model, *others]):
            yield model

    def _keep(self, model: pm.Model, name: str, likelihood: MarginalLikelihood) -> None:
        """Remember the data that `model` has accepted as the variable `name`."""
        data = likelihood.observations
        self.model, self._labels, self._likelihood = model, data.labels, likelihood
        observed = None if data.latent else data.y
        self._sampled = SampledData(model, model.name_for(name), [*likelihood.graphs, data.y], observed)

    def _labels_in(self, model: pm.Model, y: Any = None) -> tuple:
        """Outputs that are only counted take the labels of the model's own ``output`` coordinate."""
        known = declared_outputs(model)
        labels = settle_labels(self._labels, names_of(as_pandas(y), 1) or known)
        return read_labels(known) if is_count(labels) and len(known) == self.num_outputs else tuple(labels)


class MultiOutputGP(GaussianProcess):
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

    Examples
    --------
    >>> x = np.linspace(0, 10, 40)
    >>> Y = np.column_stack([np.sin(x), 3 + 2 * np.sin(x)])
    >>> with pm.Model() as model:
    ...     coupling = pm.gp.cov.Coregion(2, B=[[1.0, 1.8], [1.8, 4.0]], active_dims=[1])
    ...     kernel = pm.gp.cov.Matern52(2, pm.Gamma("ls", 4, 2), active_dims=[0])
    ...     gp = MultiOutputGP(kernel * coupling, ["a", "b"])
    ...     y = gp.marginal_likelihood("y", x, Y, noise=0.1)
    ...     idata = pm.sample(100, chains=1, random_seed=0, quiet=True)
    """

    _likelihood: MarginalGP | None

    def __init__(self, cov_func: Any, num_outputs: Any, *, means: Any = None, solver: str | Request = "auto") -> None:
        if not isinstance(cov_func, pm.gp.cov.BaseCovariance):
            raise TypeError(f"`cov_func` must be a `pm.gp.cov` kernel, not a {type(cov_func).__name__}.")
        super().__init__(labels_for(num_outputs, means))
        self._kernel = Coregionalized.of(cov_func, self.num_outputs)
        self._request = read_request(solver)
        self._means = [] if means is None else [read_means(in_order(means, self.labels, "means"), self.num_outputs)]
        self._priors: DefaultPriors | None = None
        """The data set them, unless a saved fit has done so."""
        self.num_components = len(self._kernel.components)

    @property
    def cov_func(self) -> pm.gp.cov.Covariance:
        """The covariance without noise, as a kernel on stacked inputs for stock `pm.gp` classes."""
        kernel = self._kernel
        width = kernel.input_dim if self._likelihood is None else self._likelihood.form.columns + 1
        return Coregionalized(kernel.components, self.num_outputs, kernel.index_column, input_dim=width)

    @property
    def solver(self) -> str:
        """``"dense"``, ``"kronecker"``, ``"statespace"`` or ``"lowrank"``. ``repr(gp)`` says why."""
        return self._solver.name

    @property
    def approximation(self) -> Approximation | None:
        """The `Hilbert` or `Inducing` in use, with every size filled in. None if the solver is exact."""
        request = self._observed.request
        return request if isinstance(request, Approximation) else None

    @property
    def summary(self) -> Summary | None:
        """All that the model knows of Dask data. `marginal_likelihood` takes it in place of them."""
        source, solver = self._observed.observations.source, self._solver
        return source.reduce(solver.reduction) if source and isinstance(solver, Summed) else None

    def __repr__(self) -> str:
        head = f"{type(self).__name__}: {self.num_outputs} output(s), {self.num_components} component(s)"
        if self._likelihood is None:
            return f"<{head}, no data yet>"
        solver = self._solver
        return f"<{head}, {solver.observations.count:,} values. Solver {solver.name}: {solver.reason}>"

    def __add__(self, other: object) -> MultiOutputGP:
        if not isinstance(other, MultiOutputGP):
            return NotImplemented
        ours = self._labels if is_count(other.labels) else settle_labels(self._labels, other.labels)
        theirs = other._labels if is_count(self.labels) else settle_labels(other._labels, self.labels)
        labels = theirs if is_count(ours) else ours
        if self.num_outputs != other.num_outputs or not (is_count(theirs) or theirs == labels):
            raise ValueError(f"Only GPs over the same outputs add, not {list(self.labels)} and {list(other.labels)}.")
        a, b = self._kernel, other._kernel
        if len({a.columns.stated, b.columns.stated} - {None}) > 1 or a.index_column != b.index_column:
            raise ValueError("Only GPs with the same `input_dim` and index column add.")
        requests = {self._request, other._request} - {AUTO}
        if len(requests) > 1:
            raise ValueError(f"The two GPs ask for different solvers: {self._request!r} and {other._request!r}.")
        stated = a.columns.stated or b.columns.stated
        kernel = Coregionalized([*a.components, *b.components], self.num_outputs, a.index_column, stated)
        total = MultiOutputGP(kernel, labels, solver=next(iter(requests), AUTO))
        total._means = [*self._means, *other._means]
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
            New values get fresh noise, except that they share any term with a `cov.SameGroup` factor with the data.
        noise_cov : tensor_like, (p, p), optional
            The covariance of the noise among outputs that are seen at the same input.
        yerr : array_like, optional
            Known standard errors, shaped like `y`.
        jitter : float
            A variance to add to each training value.
        **kwargs
            Passed to the variable, such as `dims`.

        Examples
        --------
        >>> with pm.Model():
        ...     y = ICM(pm.gp.cov.Matern52(1, 2.0), 2).marginal_likelihood("y", x, Y, noise=[0.1, 0.2])
        """
        check_jitter(jitter)
        with self._adding(name, [coupling.model for coupling in self._couplings]) as model:
            noise = noise_or_sigma(noise, sigma)
            if kwargs and is_summarised(X, y, yerr):
                raise TypeError(f"With Dask data there is no observed variable to take `{next(iter(kwargs))}`.")
            data = self._read(self._kernel.columns, self._labels_in(model, y), X, y, yerr)
            data, dims = with_dims(name, data, model, kwargs)
            mean = Mean(self._means, data.form)
            if noise is None and noise_cov is None and data.yerr is None:
                noise = PooledNoise(None, None)
            ours = isinstance(noise, PooledNoise)
            pooled = any(c.is_pooled for c in self._couplings) or (ours and noise.pooling is not None)
            priors = self._priors or default_priors(data, mean, any(c.has_loadings for c in self._couplings), pooled)
            reader = KernelReader(data.form, priors)
            terms = reader.components(self._kernel.components)
            stated = noise.add(name, priors, reader) if ours else read_noise(noise, noise_cov, data.order, reader)
            if not self._means:
                mean = Mean([pt.constant(np.array(priors.level))], data.form)
                terms.append(unknown_levels(priors))
            likelihood = MarginalGP(data, mean, terms, stated, jitter, self._request)
            solver = likelihood.solver()
            if data.source:
                variable = pm.Potential(name, solver.log_density() + likelihood.validity)
            else:
                variable = register(name, likelihood, data.y, dims=dims, **kwargs)
        self._keep(model, name, likelihood)
        self._priors = priors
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

        Examples
        --------
        >>> with pm.Model():
        ...     f = ICM(pm.gp.cov.Matern52(1, 2.0), 2).prior("f", x)
        ...     counts = pm.Poisson("counts", pm.math.exp(f), observed=np.rint(np.exp(Y)))
        """
        check_jitter(jitter)
        with self._adding(name, [coupling.model for coupling in self._couplings]) as model:
            stated = kwargs.get("dims") or kwargs.get("shape")
            axes = None if stated is None else len(stated) if isinstance(stated, list | tuple) else 1
            data = read_latent(self._kernel, self._labels_in(model), X, axes)
            dims = read_dims(name, data.shape, data.labels, model, kwargs)
            if kwargs:
                raise TypeError(f"`prior` takes no argument `{next(iter(kwargs))}`.")
            terms = KernelReader(data.form, DefaultPriors.standard(data.labels)).components(self._kernel.components)
            likelihood = add_latent(name, data, Mean(self._means, data.form), terms, float(jitter), self._request, dims)
        self._keep(model, name, likelihood)
        return likelihood.observations.y

    def check_approximation(self, idata: Any = None, Xnew: Any = None) -> Check | None:
        """Judge the approximation, and name one that would do if it does not. None if the solver is exact.

        Predictions and `compute_log_likelihood` run this check themselves, and warn if it fails.

        Parameters
        ----------
        idata : xarray.DataTree or dict, optional
            A trace or a point. Needed unless all hyperparameters are fixed.
        Xnew : array_like, optional
            Inputs at which you mean to predict.

        Examples
        --------
        >>> with pm.Model():
        ...     coarse = ICM(pm.gp.cov.Matern52(1, 2.0), 2, B=np.eye(2), solver=Hilbert(m=4, c=2))
        ...     y = coarse.marginal_likelihood("y", x, Y, noise=0.1)
        >>> coarse.check_approximation().ok
        False
        """
        likelihood = self._observed
        if likelihood.request.exact:
            return None
        X = None if Xnew is None else self._ask(Xnew, False, None)[1]
        if isinstance(idata, xr.DataTree | xr.Dataset):
            return likelihood.check(self._draws(likelihood.graphs, idata), X)
        return likelihood.check([read_point(likelihood.graphs, idata, self.model, self._sampled)], X)

    def _read(self, columns: DeclaredColumns, labels: tuple, X: Any, y: Any, yerr: Any) -> Observations:
        if not is_summarised(X, y, yerr):
            return read_observed(columns, labels, X, y, yerr)
        if not self._request.sums:
            raise ValueError(
                f"Dask data enter as sums over a fixed basis, so they need solver=Hilbert(), not {self._request!r}."
            )
        if not all(map(is_affine, self._means)):
            raise ValueError("With Dask data, `means` must be constants or `Linear`. Subtract any other mean from `y`.")
        return read_summarised(columns, labels, X, y, yerr)

    def _conditional(self, pred_noise: bool, component: int | None) -> MarginalConditional:
        count = self.num_components
        if component is not None and component not in range(-count, count):
            raise ValueError(f"`component` must be a whole number from 0 to {count - 1}, not {component!r}.")
        if pred_noise and self._observed.observations.latent:
            raise ValueError("After `prior` the noise belongs to your own likelihood, so `pred_noise` cannot add it.")
        return MarginalConditional(self._observed, pred_noise, None if component is None else [component % count])

    @property
    def _observed(self) -> MarginalGP:
        if self._likelihood is None:
            raise ValueError(
                "This GP has no data yet: call `marginal_likelihood` or `prior` first. For a part of a sum of GPs, "
                "ask the sum, with `component=`."
            )
        return self._likelihood

    @property
    def _solver(self) -> Solver:
        """The one that a sampler uses."""
        likelihood = self._observed
        return likelihood.source if isinstance(likelihood, LatentGP) else likelihood.solver()

    @property
    def _couplings(self) -> list[Coupling]:
        return [part.mixing.coupling for part in self._kernel.components if isinstance(part.mixing, Share)]
