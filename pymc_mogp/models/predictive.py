"""The prediction methods that every model shares."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, is_constant
from pymc_mogp.backends.interpret import BUILDING
from pymc_mogp.backends.progress import track
from pymc_mogp.models import mixture
from pymc_mogp.models.coords import labelled_dims, read_dims
from pymc_mogp.models.noise import check_jitter
from pymc_mogp.models.rollback import unchanged_on_error
from pymc_mogp.models.trace import Draws, at_point
from pymc_mogp.models.variables import Bind, Law, register
from pymc_mogp.solvers.base import reserve
from pymc_mogp.solvers.conditioned import Wanted
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.names import is_count

_HELD = 2**24  # means, and as many variances, held at once over all draws: 270 MB
_CELLS = 2**19  # cells in one chunk
_JITTER = 1e-6  # of the prior variance, in the density of a conditional that is sampled with NUTS


class Query(ABC):
    """What a model is asked to predict. Results are flat, over the cells of the new inputs `X`."""

    form: Form
    graphs: Sequence[Variable]
    """Tensors that between them reach every model variable that the answers depend on."""

    @abstractmethod
    def moments(self, at: At, X: np.ndarray, wanted: Wanted) -> tuple[np.ndarray, Any]:
        """Return the mean, and None, the variance or the covariance."""

    @abstractmethod
    def draw(self, at: At, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a joint draw."""

    def symbolic_moments(self, X: Variable, bind: Bind) -> tuple[Variable, Variable, Variable]:
        """Return the mean, the covariance and the prior variance as graphs. `X` is already bound."""
        raise NotImplementedError("This conditional has no log density: add it to the model after `pm.sample`.")


class _Conditional(Law):
    def __init__(self, query: Query, X: Variable, jitter: float | None, review: Callable | None) -> None:
        self.query, self.X, self.jitter, self.review = query, X, jitter, review
        self.reviewed: np.ndarray | None = None
        self.trailing, self.graphs = query.form.shape(0)[1:], [*query.graphs, X]

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        if not is_constant(bind(self.X)):
            raise ValueError(
                "A conditional on `pm.Data` has no log density. If it were sampled, later predictions would copy it "
                "from the trace and ignore new inputs. Call `conditional` after `pm.sample`, or give it an array."
            )
        mean, covariance, prior = self.query.symbolic_moments(bind(self.X), bind)
        jitter = _JITTER * prior + 1e-300 if self.jitter is None else pt.full_like(prior, self.jitter)
        return pm.logp(pm.MvNormal.dist(mean, covariance + pt.diag(jitter)), value.ravel())

    def draw(self, at: At, rng: np.random.Generator) -> np.ndarray:
        X = at.value(self.X)
        if self.review and not np.array_equal(X, self.reviewed):  # type: ignore[arg-type]
            self.review([at], X)
            self.reviewed = X.copy()
        draw = self.query.draw(at, X, rng)
        return draw + np.sqrt(self.jitter) * rng.standard_normal(len(draw)) if self.jitter else draw

    def centre(self, at: At) -> np.ndarray:
        return self.query.moments(at, at.value(self.X), "mean")[0]


class Predictive(ABC):
    """A model that can answer a `Query`."""

    labels: tuple
    """The outputs' labels."""
    model: pm.Model | None = None
    """The model that holds the data."""
    review: Any = None
    """For an approximation, ``review(draws, Xnew)`` raises or warns if it is not good enough for them."""

    @abstractmethod
    def query(self, pred_noise: bool, component: int | None) -> Query:
        """Return the query for the whole function, or for one of its components."""

    def draws(self, graphs: Sequence[Variable], idata: Any) -> Draws:
        """Return the draws in `idata` of the variables behind `graphs`."""
        return Draws(graphs, idata, self.model)

    def _at(self, graphs: Sequence[Variable], point: Any) -> At:
        """Read a dict, or a trace of one draw."""
        if isinstance(point, dict) and any(isinstance(value, xr.DataArray) for value in point.values()):
            loose = {name: value for name, value in point.items() if not isinstance(value, xr.DataArray)}
            named = {name: ([f"{name}_dim_{k}" for k in range(np.ndim(x))], x) for name, x in loose.items()}
            point = xr.Dataset(point | named)  # as labelled as a trace, and read like one
        if not isinstance(point, xr.DataTree | xr.Dataset):
            return at_point(graphs, point, self.model)
        if len(draws := self.draws(graphs, point)) > 1:
            raise ValueError(f"`point` holds {len(draws):,} draws: use `predict_posterior`, or select one.")
        return draws[0]

    def _ask(self, Xnew: Any, pred_noise: bool, component: int | None) -> tuple[Query, np.ndarray]:
        """Return the query, and the new inputs as a matrix. The model's dims may name their columns."""
        with BUILDING, self.model or nullcontext():
            query = self.query(pred_noise, component)
            return query, query.form.read(Xnew, "Xnew")[1]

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
        Xnew : array_like or pm.Data
            In the form of the training inputs.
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
        """
        query, model = self.query(pred_noise, component), pm.modelcontext(kwargs.get("model"))
        X, values = query.form.read(Xnew, "Xnew")
        check_jitter(jitter or 0.0)
        with unchanged_on_error([model]):
            dims = read_dims(name, query.form.shape(len(values)), self.labels, model, kwargs)
            if dims is None and query.form.wide and not is_count(self.labels):
                dims = labelled_dims(name, self.labels, model)
            return register(name, _Conditional(query, X, jitter, self.review), dims=dims, **kwargs)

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
            As for `conditional`.

        Returns
        -------
        mean : ndarray
            ``(M,)`` in stacked form, ``(m, p)`` in wide form.
        spread : ndarray
            The variances, shaped like `mean`, or the covariance of ``mean.ravel()``.
        """
        query, X = self._ask(Xnew, pred_noise, component)
        at, shape = self._at(query.graphs, point), query.form.shape(len(X))
        if self.review:
            self.review([at], X)
        if not diag:
            cells = int(np.prod(shape))
            reserve(40.0 * cells**2, f"The covariance of {cells:,} values", "Pass diag=True for their variances.")
        mean, spread = query.moments(at, X, "variance" if diag else "covariance")
        return mean.reshape(shape), spread.reshape(shape) if diag else spread

    def posterior_moments(
        self, idata: Any, Xnew: Any, pred_noise: bool, component: int | None, progressbar: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each draw's means and variances, ``(draws, cells)``, for one chunk of `Xnew` after another."""
        query, X = self._ask(Xnew, pred_noise, component)
        draws = self.draws(query.graphs, idata)
        if self.review:
            self.review(draws, X)
        width = int(np.prod(query.form.shape(1)))
        length = max(min(_HELD // len(draws), _CELLS) // width, 1)
        chunks = [X[start : start + length] for start in range(0, len(X), length)]
        work = itertools.product(chunks, range(len(draws)))
        held = np.empty((2, len(draws), len(chunks[0]) * width))
        for chunk, k in track(work, "Predicting", progressbar, len(chunks) * len(draws)):
            means, variances = held[:, :, : len(chunk) * width]
            means[k], variances[k] = query.moments(draws[k], chunk, "variance")
            if k == len(draws) - 1:
                yield means, variances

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
        """
        if not 0 < prob < 1:
            raise ValueError(f"`prob` must lie between 0 and 1, not {prob}.")
        parts = [
            (
                *mixture.mean_and_sd(*moments),
                *(mixture.quantile(*moments, (1 + side * prob) / 2) for side in (-1, 1)),
            )
            for moments in self.posterior_moments(idata, Xnew, pred_noise, component, progressbar)
        ]
        query, X = self._ask(Xnew, pred_noise, component)
        form, labels = query.form, label_array(self.labels)
        dims = ("point", "output") if form.wide else ("point",)
        values = zip(("mean", "sd", "lower", "upper"), np.concatenate(parts, axis=1), strict=True)
        return xr.Dataset(
            {name: (dims, value.reshape(form.shape(len(X)))) for name, value in values},
            {
                "point": np.arange(len(X)),
                "output": labels if form.wide else ("point", labels[form.split(X, "Xnew")[1]]),
            },
            {"prob": prob},
        )


def label_array(labels: tuple) -> np.ndarray:
    """Return labels as a coordinate, without turning the numbers among them into text."""
    alike = len({type(label) for label in labels}) == 1 and not isinstance(labels[0], tuple)
    return np.array(labels) if alike else np.fromiter(labels, object)
