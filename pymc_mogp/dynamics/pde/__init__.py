"""Steady states of nonlinear PDE systems, by Gaussian process collocation in pseudo-time."""

from pymc_mogp.dynamics.pde.points import Box
from pymc_mogp.dynamics.pde.solution import PDESolution
from pymc_mogp.dynamics.pde.solve import solve_pde

__all__ = ["Box", "PDESolution", "solve_pde"]
