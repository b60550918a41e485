"""The solver for one input column and kernels that a finite state can carry along it."""

from pymc_mogp.solvers.statespace.solver import StateSpace

__all__ = ["StateSpace"]
