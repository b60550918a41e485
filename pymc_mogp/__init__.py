"""Multi-output Gaussian processes for PyMC."""

from pymc_mogp import cov
from pymc_mogp.data.arrays import build_XY
from pymc_mogp.data.moments import Summary
from pymc_mogp.dynamics.learn import LearnedDynamics, learn_dynamics
from pymc_mogp.dynamics.ode import ODEGP
from pymc_mogp.dynamics.pde import Box, PDESolution, solve_pde
from pymc_mogp.inference.sample import sample
from pymc_mogp.models.coregion import ICM, LCM, MultiOutputMarginal
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.solvers.lowrank.hilbert import Hilbert
from pymc_mogp.solvers.lowrank.inducing import Inducing
from pymc_mogp.solvers.request import ApproximationWarning
from pymc_mogp.workflow.fit import fit
from pymc_mogp.workflow.plots import plot_calibration, plot_components, plot_correlation, plot_maps, plot_outputs
from pymc_mogp.workflow.result import FitResult, load

__all__ = [
    "ICM",
    "LCM",
    "ODEGP",
    "ApproximationWarning",
    "Box",
    "FitResult",
    "Hilbert",
    "Inducing",
    "LearnedDynamics",
    "MultiOutputGP",
    "MultiOutputMarginal",
    "PDESolution",
    "Summary",
    "build_XY",
    "cov",
    "fit",
    "learn_dynamics",
    "load",
    "plot_calibration",
    "plot_components",
    "plot_correlation",
    "plot_maps",
    "plot_outputs",
    "sample",
    "solve_pde",
]
