"""Predictions at new inputs: as moments, over a trace, and as a model variable."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Bind, Hyperparameters, is_constant
from pymc_mogp.backends.progress import track
from pymc_mogp.data.format import InputFormat
from pymc_mogp.models.mixture import Summaries
from pymc_mogp.models.rv import GPDistribution
from pymc_mogp.models.trace import Draws
from pymc_mogp.solvers.posterior import MeanAndSpread, Wanted

_HELD = 2**24  # means, and as many variances, held at once over all draws: 270 MB
_CELLS = 2**19  # cells in one chunk
_JITTER = 1e-6  # of the prior variance, in the density of a conditional that is sampled with NUTS


class Conditional(ABC):
    """A GP given its data, as far as it is asked to predict. Results are flat, over the cells of the new inputs `X`."""

    form: InputFormat
    graphs: Sequence[Variable]
    """Tensors that between them reach every model variable that the answers depend on."""

    @abstractmethod
    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> MeanAndSpread:
        """Return the mean, and its spread."""

    @abstractmethod
    def draw(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a joint draw."""

    def review(self, draws: Draws | list[Hyperparameters], X: np.ndarray) -> None:  # noqa: B027
        """Raise or warn if an approximation is not good enough for `draws` and `X`."""

    def symbolic_moments(self, X: Variable, bind: Bind) -> tuple[Variable, Variable, Variable]:
        """Return the mean, the covariance and the prior variance as graphs. `X` is already bound."""
        raise NotImplementedError("This conditional has no log density: add it to the model after `pm.sample`.")


class ConditionalDistribution(GPDistribution):
    """`conditional` at `X`, with the variance `jitter` added."""

    def __init__(self, conditional: Conditional, X: Variable, jitter: float | None) -> None:
        self.conditional, self.form, self.X, self.jitter = conditional, conditional.form, X, jitter
        self.graphs = [*conditional.graphs, X]
        self.reviewed = np.empty(0)

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        if not is_constant(bind(self.X)):
            raise ValueError(
                "A conditional on `pm.Data` has no log density. If it were sampled, later predictions would copy it "
                "from the trace and ignore new inputs. Call `conditional` after `pm.sample`, or give it an array."
            )
        mean, covariance, prior = self.conditional.symbolic_moments(bind(self.X), bind)
        jitter = _JITTER * prior + 1e-300 if self.jitter is None else pt.full_like(prior, self.jitter)
        return pm.logp(pm.MvNormal.dist(mean, covariance + pt.diag(jitter)), value.ravel())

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
