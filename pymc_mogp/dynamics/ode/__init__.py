"""Ordinary differential equations as GPs, for estimating their parameters by marginal likelihood."""

from pymc_mogp.dynamics.ode.gp import ODEGP

__all__ = ["ODEGP"]
