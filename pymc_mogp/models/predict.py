"""Predictions at new inputs: as moments, over a trace, and as a model variable."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Bind, Hyperparameters, is_constant, is_data, shape_of
from pymc_mogp.backends.machine import reserve
from pymc_mogp.backends.progress import track
from pymc_mogp.backends.twin import Normal
from pymc_mogp.data.format import InputFormat
from pymc_mogp.models.mixture import Summaries
from pymc_mogp.models.rv import GPDistribution
from pymc_mogp.models.trace import Draws
from pymc_mogp.solvers.factor import draw_remainder
from pymc_mogp.solvers.posterior import MeanAndSpread, Wanted

_HELD = 2**24  # means, and as many variances, held at once over all draws: 270 MB
_CELLS = 2**19  # cells in one chunk
_ROOT, _LARGEST_ROOT = 150, 3000  # cells whose square root costs about one draw, and the most that get one
_JITTER = 1e-6  # of the prior variance, in the density of a conditional that is sampled with NUTS


class Conditional(ABC):
    """A GP given its data, as far as it is asked to predict. Results are flat, over the cells of the new inputs `X`."""

    form: InputFormat
    graphs: Sequence[Variable]
    """Tensors that between them reach every model variable that the answers depend on."""
    is_dense: bool = False
    """See `Twin.is_dense`."""

    @abstractmethod
    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> MeanAndSpread:
        """Return the mean, and its spread."""

    @abstractmethod
    def draw(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a joint draw."""

    def draws(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` joint draws. They share one square root of the covariance, unless that is the larger job."""
        cells = int(np.prod(self.form.shape(len(X))))
        if cells > min(_ROOT * count**0.5, _LARGEST_ROOT):
            return np.array([self.draw(hyper, X, rng) for _ in range(count)])
        mean, covariance = self.moments(hyper, X, "covariance")
        return mean + draw_remainder(covariance, covariance.diagonal(), rng, count)

    def review(self, draws: Draws | list[Hyperparameters], X: np.ndarray) -> None:  # noqa: B027
        """Raise or warn if an approximation is not good enough for `draws` and `X`."""

    def symbolic_moments(self, X: Variable, bind: Bind, diag: bool = False) -> Normal:
        """Return the distribution as graphs, with variances for the covariance if `diag`. `X` is already bound."""
        raise NotImplementedError(
            "Only an exact GP with kernels has its conditional as a graph. For this one, give `Xnew` as numbers, and "
            "call `conditional` after `pm.sample`."
        )


class ConditionalDistribution(GPDistribution):
    """`conditional` at `X`, with the variance `jitter` added."""

    plain_draws = True

    def __init__(self, conditional: Conditional, X: Variable, jitter: float | None) -> None:
        self.conditional, self.form, self.X, self.jitter = conditional, conditional.form, X, jitter
        self.graphs = [*conditional.graphs, X]
        self.reviewed = np.empty(0)

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        if is_data(X := bind(self.X)) and not is_constant(X):
            raise ValueError(
                "A conditional on `pm.Data` has no log density. If it were sampled, later predictions would copy it "
                "from the trace and ignore new inputs. Call `conditional` after `pm.sample`, or give it an array."
            )
        mean, covariance, prior, _ = self.conditional.symbolic_moments(X, bind)
        cells = int(np.prod(self.form.shape(shape_of(X)[0]))) if is_constant(X) else 0
        way_out = "Call `conditional` after `pm.sample`, or use `predict_posterior`."
        reserve(48.0 * cells**2, f"The log density of a conditional at {cells:,} values", way_out)
        jitter = _JITTER * prior + 1e-300 if self.jitter is None else pt.full_like(prior, self.jitter)
        return pm.logp(pm.MvNormal.dist(mean, covariance + pt.diag(jitter)), value.ravel())

    @property
    def is_dense(self) -> bool:  # type: ignore[override]
        return self.conditional.is_dense

    def normal(self, value: Variable, bind: Bind) -> Normal:
        law = self.conditional.symbolic_moments(bind(self.X), bind)
        return law._replace(covariance=law.covariance + (self.jitter or 0.0) * pt.identity_like(law.covariance))

    def draw(self, hyper: Hyperparameters, rng: np.random.Generator) -> np.ndarray:
        X = hyper.value(self.X)
        if not np.array_equal(X, self.reviewed):
            self.conditional.review([hyper], X)
            self.reviewed = X.copy()
        draw = self.conditional.draw(hyper, X, rng)
        return draw + np.sqrt(self.jitter) * rng.standard_normal(len(draw)) if self.jitter else draw

    def centre(self, hyper: Hyperparameters) -> np.ndarray:
        return self.conditional.moments(hyper, hyper.value(self.X), "mean")[0]


def summarise_over_draws(
    conditional: Conditional, draws: Draws, X: np.ndarray, summary: Callable[..., Summaries], progressbar: bool
) -> Summaries:
    """Return ``summary(means, variances)`` of the draws' predictions, which are held for one chunk of `X` at a time."""
    conditional.review(draws, X)
    width = int(np.prod(conditional.form.shape(1)))
    length = max(min(_HELD // len(draws), _CELLS) // width, 1)
    chunks = [X[start : start + length] for start in range(0, len(X), length)]
    work = itertools.product(chunks, range(len(draws)))
    held = np.empty((2, len(draws), len(chunks[0]) * width))
    parts = []
    for chunk, k in track(work, "Predicting", progressbar, len(chunks) * len(draws)):
        means, variances = held[:, :, : len(chunk) * width]
        means[k], variances[k] = conditional.moments(draws[k], chunk, "variance")
        if k == len(draws) - 1:
            parts.append(summary(means, variances))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
