"""Multi-output kernels that `pm.gp.cov` lacks. Each is an ordinary `pm.gp` covariance."""

from pymc_mogp.cov.derivatives import Derivatives
from pymc_mogp.cov.graph import Graph
from pymc_mogp.cov.groups import SameGroup
from pymc_mogp.cov.matern import Matern72, Matern92
from pymc_mogp.cov.mixtures import Convolved, SpectralMixture

__all__ = ["Convolved", "Derivatives", "Graph", "Matern72", "Matern92", "SameGroup", "SpectralMixture"]
