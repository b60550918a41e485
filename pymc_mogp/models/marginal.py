"""A GP with kernels, tied to its training data: their density, and the conditional given them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends import machine
from pymc_mogp.backends.derived import Memo, derive
from pymc_mogp.backends.evaluate import Bind, Hyperparameters, is_data
from pymc_mogp.backends.interpret import BUILDING, TensorLike
from pymc_mogp.backends.twin import Normal
from pymc_mogp.cov.linear import LEVELS, MOST_COEFFICIENTS
from pymc_mogp.cov.matrices import log_indicator
from pymc_mogp.cov.mean import Mean
from pymc_mogp.cov.structure import GPStructure, covariance, covariance_at, variance_at
from pymc_mogp.cov.terms import Term
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, arrange
from pymc_mogp.models.likelihood import MarginalLikelihood
from pymc_mogp.models.noise import NUGGET, Noise
from pymc_mogp.models.predict import Conditional
from pymc_mogp.models.trace import Draws
from pymc_mogp.solvers.base import Solver, add_noise, draw_noise
from pymc_mogp.solvers.choice import Exact
from pymc_mogp.solvers.dense import Dense
from pymc_mogp.solvers.plain import Plain
from pymc_mogp.solvers.posterior import NO_SPREAD, MeanAndSpread, Wanted
from pymc_mogp.solvers.request import Check, Request

_CHECKED = 20  # draws at which an approximation is judged
_WORTH_A_DEVICE = 2000  # values, from which a prediction repays JAX's compilation
_ON_DEVICE = 2**28  # covariances with new points, held at once

INVALID = "`B` or `noise_cov` is not symmetric and positive semi-definite at these parameter values."


def validity(structure: GPStructure) -> Variable:
    """Return 0 where every matrix among the outputs is a covariance, and else −inf."""
    matrices = [term.B for term in structure.terms] + [structure.noise_cov]
    return log_indicator([matrix for matrix in dict.fromkeys(matrices) if matrix is not None])


class MarginalGP(MarginalLikelihood):
    """The values are `mean`, plus `terms`, plus `noise`, plus the variance `jitter`."""

    def __init__(
        self,
        observations: Observations,
        mean: Mean,
        terms: Sequence[Term],
        noise: Noise,
        jitter: TensorLike,
        request: Request,
    ) -> None:
        super().__init__(observations)
        self.mean, self.terms, self.noise, self.jitter = mean, terms, noise, jitter
        self.structure = structure = self._structure(polynomials=True)
        # On few values a polynomial can be what gives the covariance its rank, so it may not be taken out.
        may_be_dense = isinstance(request, Exact) and request.name in ("auto", "dense")
        if may_be_dense and structure.linear.components - {LEVELS}:
            noiseless = structure.noise_is_singular and observations.yerr is None
            if len(observations.points) <= 2 * (MOST_COEFFICIENTS if noiseless else structure.linear.size):
                self.structure = structure = self._structure(polynomials=False)
        self.asked, self.request = request, request.settle(structure, observations)
        rows = pt.constant(np.zeros((self.form.outputs, self.form.columns + 1)))
        kernels = covariance(structure.kernels + structure.white_groups, rows[:1])
        self.graphs = [self.X, structure.noise, mean(rows), kernels, *observations.errors]
        self.validity, self.plain_density = validity(structure), self.request.exact
        self._chosen: tuple[Solver, bool] | None = None
        self._sampler = Memo(self._sampler_at)

    def with_observations(self, observations: Observations) -> MarginalGP:
        other = MarginalGP(observations, self.mean, self.terms, self.noise, self.jitter, self.asked)
        other.solver()  # refuses now what no solver can take
        return other

    def solver(self, hyper: Hyperparameters | None = None) -> Solver:
        """Return the solver for the data at `hyper`, or else as they are now."""
        if hyper is not None and hyper.value(self.validity) != 0:
            raise ValueError(INVALID)
        return self._solver_for(self.observations.at(hyper))

    def log_density(self, value: Variable, bind: Bind) -> Variable:
        bound = self.observations.bound(value, bind)
        solver = self._solver_for(replace(self.observations, points=bound.points))
        return solver.bound(bound, bind).log_density() + self.validity

    @property
    def is_dense(self) -> bool:  # type: ignore[override]
        return isinstance(self.solver(), Dense)

    def normal(self, value: Variable, bind: Bind) -> Normal:
        plain = Plain(self.structure, self.observations.bound(value, bind))
        return Normal(plain.residual, plain.C, pt.diag(plain.C), self.validity)

    def leave_out(self, hyper: Hyperparameters, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.solver(hyper).posterior(hyper).leave_out(members)

    def check(self, draws: Draws | list[Hyperparameters], X: np.ndarray | None) -> Check | None:
        if self.request.exact:
            return None
        chosen = [draws[k] for k in np.unique(np.linspace(0, len(draws) - 1, _CHECKED).astype(int))]
        new = None if X is None else self.form.split(X, "Xnew")[0]
        with BUILDING:
            return self.request.check(self.checked_structure, self.observations.at(), chosen, new)

    @property
    def checked_structure(self) -> GPStructure:
        """The structure for which an approximation was sized."""
        return self.structure

    def draw(self, hyper: Hyperparameters, rng: np.random.Generator) -> np.ndarray:
        if hyper.value(self.validity) != 0:
            raise ValueError(INVALID)
        structure, X = self.structure, hyper.value(self.X)
        solver, rows = self._sampler(X)
        points = solver.points
        variances = hyper(structure.noise_per_value, points.rows) if structure.white_groups else 0.0
        if self.observations.yerr is not None:
            # Where a value is missing its error bar may be too, and then the draw is NaN.
            errors = hyper.value(self.observations.yerr).ravel()
            if len(errors) != len(points):
                raise ValueError("`yerr` no longer fits `X`: make it `pm.Data`, and set the two together.")
            variances = variances + errors[points.cell] ** 2
        noise = draw_noise(hyper, structure, points, variances, rng)
        signal = solver.draw_components(hyper, structure, structure.components, points, rng)
        return self.mean.at(hyper, rows) + points.in_cell_order(signal + noise)

    def centre(self, hyper: Hyperparameters) -> np.ndarray:
        return self.mean.at(hyper, self.form.rows(hyper.value(self.X), "X"))

    def _structure(self, polynomials: bool) -> GPStructure:
        data, noise = self.observations, self.noise
        return GPStructure(
            [*self.terms, *noise.terms],
            self.form.outputs,
            data.centre,
            variances=self.jitter + (0.0 if noise.variances is None else noise.variances),
            noise_cov=noise.covariance,
            known_errors=data.yerr is not None,
            polynomials=polynomials,
            mean=self.mean,
        )

    def _solver_for(self, observations: Observations) -> Solver:
        """Choose once, and again only when ``pm.set_data`` has changed the points or made the noise vanish."""
        chosen, singular = self._chosen, self.structure.noise_is_singular
        if chosen is None or chosen[0].points is not observations.points or chosen[1] != singular:
            chosen = self._chosen = self.request.resolve(self.structure, observations), singular
        return chosen[0]

    def _sampler_at(self, X: np.ndarray) -> tuple[Solver, np.ndarray]:
        """Return the solver that draws all cells of `X` most cheaply, and their rows."""
        everywhere = replace(self.observations, points=arrange(self.form, "X", X))
        latent = self.request.exact and all(group.delays is None for group in self.structure.groups)
        return self.request.resolve(self.structure, everywhere, latent), self.form.rows(X, "X")


class MarginalConditional(Conditional):
    """The whole function with its mean, or some `components` without it.

    White terms, and the noise but for a nugget if `pred_noise`, are independent of the data. They make up `fresh`.
    """

    def __init__(self, likelihood: MarginalGP, pred_noise: bool, components: Collection[int] | None) -> None:
        self.likelihood, self.form = likelihood, likelihood.form
        self.whole = components is None
        self.graphs = [*likelihood.graphs, likelihood.observations.y]
        self.terms = [term for term in likelihood.terms if components is None or term.component in components]
        noise = likelihood.noise if pred_noise else Noise()
        self.terms += [term for term in noise.terms if self.whole and term.component == NUGGET]
        self.components = frozenset(term.component for term in self.terms)
        fresh = [*(term for term in self.terms if term.white), *(t for t in noise.terms if t not in self.terms)]
        origin = likelihood.structure.linear.origin
        self.fresh = GPStructure(fresh, self.form.outputs, origin, noise.variances, noise.covariance)
        self.noisy = pred_noise or bool(fresh)
        self._new = Memo(self._arrange)

    def review(self, draws: Draws | list[Hyperparameters], X: np.ndarray) -> None:
        self.likelihood.review(draws, X)

    def moments(self, hyper: Hyperparameters, X: np.ndarray, wanted: Wanted) -> MeanAndSpread:
        new, rows = self._new(X)
        fresh, solver = self.fresh, self.likelihood.solver(hyper)
        if isinstance(solver, Dense) and len(solver.points) >= _WORTH_A_DEVICE and machine.has_accelerator():
            return self._on_device(hyper, rows, new.in_cell_order(new.site), wanted)
        mean, spread = solver.posterior(hyper).predict(self.components, new, wanted)
        mean = new.in_cell_order(mean) + self._mean(hyper, rows)
        if wanted == "mean":
            return mean, NO_SPREAD
        diagonal = spread if wanted == "variance" else np.einsum("ii->i", spread)
        np.maximum(diagonal, 0.0, out=diagonal)  # rounding, where the data leave no doubt
        if self.noisy and wanted == "variance":
            spread += variance_at(hyper, fresh.kernels, new) + hyper.value(fresh.noise).diagonal()[new.output]
            spread += self._noise_per_value(hyper, new)
        elif self.noisy:
            spread += add_noise(
                covariance_at(hyper, fresh.kernels, new), hyper, fresh, new, self._noise_per_value(hyper, new)
            )
        return mean, new.in_cell_order(spread)

    def draw(self, hyper: Hyperparameters, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        new, rows = self._new(X)
        solver = self.likelihood.solver(hyper)
        values = solver.conditional_draw(hyper, self.components, new, rng)
        if self.noisy:
            values += solver.draw_components(hyper, self.fresh, self.fresh.components, new, rng)
            values += draw_noise(hyper, self.fresh, new, self._noise_per_value(hyper, new), rng)
        return new.in_cell_order(values) + self._mean(hyper, rows)

    @property
    def is_dense(self) -> bool:  # type: ignore[override]
        return self.likelihood.is_dense

    def symbolic_moments(self, X: Variable, bind: Bind, diag: bool = False) -> Normal:
        if not self.likelihood.request.exact:
            return super().symbolic_moments(X, bind)
        rows = self.form.symbolic_rows(X, "Xnew")
        shared = self.fresh.noise_cov is not None and not diag
        [site] = derive(self._sites, [X], None if is_data(X) else [np.zeros(1, np.int32)]) if shared else [rows[:, 0]]
        return self._plain(rows, site, diag, bind)

    def _plain(self, rows: Variable, site: Variable, diag: bool, bind: Bind = lambda graph: graph) -> Normal:
        likelihood, data = self.likelihood, self.likelihood.observations
        plain = Plain(likelihood.structure, data.bound(bind(data.y), bind))
        mean, spread, prior = plain.condition(
            [term for term in self.terms if not term.white], self.fresh, rows, site, diag
        )
        return Normal(mean + likelihood.mean(rows) if self.whole else mean, spread, prior, likelihood.validity)

    def _plain_moments(self, rows: Variable, site: Variable, diag: bool) -> list[Variable]:
        return list(self._plain(rows, site, diag)[:2])

    def _on_device(self, hyper: Hyperparameters, rows: np.ndarray, site: np.ndarray, wanted: Wanted) -> MeanAndSpread:
        diag = wanted != "covariance"
        length = max(_ON_DEVICE // len(self.likelihood.observations.points), 1) if diag else len(rows)
        spans = (slice(start, start + length) for start in range(0, len(rows), length))
        parts = [hyper(self._plain_moments, rows[span], site[span], diag, mode="JAX") for span in spans]
        mean, spread = (np.concatenate(each) for each in zip(*parts, strict=True))
        if not np.isfinite(mean).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite at these parameter values.")
        return mean, NO_SPREAD if wanted == "mean" else spread

    def _arrange(self, X: np.ndarray) -> tuple[Points, np.ndarray]:
        return arrange(self.form, "Xnew", X), self.form.rows(X, "Xnew")

    def _sites(self, X: np.ndarray) -> list[np.ndarray]:
        new = arrange(self.form, "Xnew", X)
        return [new.in_cell_order(new.site)]

    def _mean(self, hyper: Hyperparameters, rows: np.ndarray) -> np.ndarray | float:
        return self.likelihood.mean.at(hyper, rows) if self.whole else 0.0

    def _noise_per_value(self, hyper: Hyperparameters, new: Points) -> np.ndarray | float:
        return hyper(self.fresh.noise_per_value, new.rows) if self.fresh.white_groups else 0.0
