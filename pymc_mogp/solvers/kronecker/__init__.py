"""The solver for one ``B`` on shared inputs, with or without missing cells."""

from pymc_mogp.solvers.kronecker.solver import Kronecker

__all__ = ["Kronecker"]
