"""The dense formulas as plain graphs (Rasmussen and Williams 2006, section 2.2).

They serve what the routines cannot: second derivatives, gradients in new inputs, and JAX's accelerator.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.machine import reserve
from pymc_mogp.cov.linear import LEVELS
from pymc_mogp.cov.structure import GPStructure, between_outputs, covariance, group_terms, variance
from pymc_mogp.cov.terms import Term
from pymc_mogp.data.format import output_of
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.dense import Dense


def _noise(structure: GPStructure, rows: Variable, site: Variable, noise_per_value: Variable) -> Variable:
    own = pt.eye(rows.type.shape[0] or rows.shape[0], dtype="float64") * (
        structure.variances[output_of(rows)] + noise_per_value
    )
    if structure.noise_cov is None:
        return own
    return own + between_outputs(structure.noise_cov, rows, rows) * pt.eq(site[:, None], site)


class Plain:
    """`structure` on `observations`, with the linear terms as kernels."""

    def __init__(self, structure: GPStructure, observations: Observations) -> None:
        training, count = Dense(structure, observations), len(observations.points)
        way_out = "Only second derivatives and a conditional's graph need it. Call `conditional` after `pm.sample`."
        reserve(48.0 * count**2, f"The plain dense graph of {count:,} values", way_out)
        # Known shapes compile many times faster. If `pm.set_data` changes the count, a compiled function raises.
        self.rows = pt.specify_shape(training.rows, (count, None))
        vectors = [*training.residuals, *observations.derive(lambda points: [points.site])]
        self.residual, noise_per_value, site = (pt.specify_shape(vector, count) for vector in vectors)
        self.C = covariance(structure.kernels, self.rows) + _noise(structure, self.rows, site, noise_per_value)

    def condition(
        self, terms: Sequence[Term], fresh: GPStructure, new: Variable, site: Variable, diag: bool
    ) -> tuple[Variable, Variable, Variable]:
        """Return the moments of `terms` plus `fresh`, which is independent of the data, at the rows `new`.

        They are the mean, the covariance or its diagonal, and the prior variance without that of the levels.
        """
        groups, noise_per_value = group_terms(terms, fresh.outputs), fresh.noise_per_value(new)
        L = pt.linalg.cholesky(self.C)
        V = pt.linalg.solve_triangular(L, covariance(groups, self.rows, new), lower=True)
        mean = V.T @ pt.linalg.solve_triangular(L, self.residual, lower=True)
        prior = variance([*groups, *fresh.kernels], new) + pt.diag(fresh.noise)[output_of(new)] + noise_per_value
        levels = variance(group_terms((term for term in terms if term.component == LEVELS), fresh.outputs), new)
        if diag:
            return mean, pt.maximum(prior - (V**2).sum(axis=0), 0.0), prior - levels
        whole = covariance([*groups, *fresh.kernels], new) + _noise(fresh, new, site, noise_per_value)
        return mean, whole - V.T @ V, prior - levels
