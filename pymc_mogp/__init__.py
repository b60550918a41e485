"""Multi-output Gaussian processes for PyMC."""

from pymc_mogp import cov
from pymc_mogp.dynamics.pde import Box, PDESolution, solve_pde
from pymc_mogp.models.coregion import ICM, LCM, MultiOutputMarginal
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.structure.arrays import build_XY

__all__ = [
    "ICM",
    "LCM",
    "Box",
    "MultiOutputGP",
    "MultiOutputMarginal",
    "PDESolution",
    "build_XY",
    "cov",
    "solve_pde",
]
