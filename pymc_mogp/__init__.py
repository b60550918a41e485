"""Multi-output Gaussian processes for PyMC."""

from pymc_mogp.dynamics.pde import Box, PDESolution, solve_pde

__all__ = ["Box", "PDESolution", "solve_pde"]
