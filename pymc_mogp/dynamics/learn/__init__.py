"""An unknown PDE, learned from scattered measurements of a few runs."""

from pymc_mogp.dynamics.learn.learn import learn_dynamics
from pymc_mogp.dynamics.learn.result import LearnedDynamics

__all__ = ["LearnedDynamics", "learn_dynamics"]
