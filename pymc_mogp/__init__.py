"""Multi-output Gaussian processes for PyMC."""

from pymc_mogp import cov
from pymc_mogp.dynamics.pde import Box, PDESolution, solve_pde
from pymc_mogp.models.coregion import ICM, LCM, MultiOutputMarginal
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.solvers.lowrank.approximation import ApproximationWarning
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import Inducing
from pymc_mogp.structure.arrays import build_XY
from pymc_mogp.structure.summary import Summary

__all__ = [
    "ICM",
    "LCM",
    "ApproximationWarning",
    "Box",
    "Hilbert",
    "Inducing",
    "MultiOutputGP",
    "MultiOutputMarginal",
    "PDESolution",
    "Summary",
    "build_XY",
    "cov",
    "solve_pde",
]
