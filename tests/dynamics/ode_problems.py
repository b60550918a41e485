"""Differential equations for the tests and the benchmark. Each field runs on tensors and on NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from scipy import stats
from scipy.integrate import solve_ivp

from pymc_mogp import ODEGP


def predator_prey(u, t, params):
    a, b, c, d = params
    return [a * u[0] - b * u[0] * u[1], -c * u[1] + d * u[0] * u[1]]


def log_predator_prey(u, t, params):
    a, b, c, d = params
    return [a - b * np.exp(u[1]), -c + d * np.exp(u[0])]


def fitzhugh_nagumo(u, t, params):
    a, b, c = params
    return [c * (u[0] - u[0] ** 3 / 3 + u[1]), -(u[0] - a + b * u[1]) / c]


def sir(u, t, params):
    infections, recoveries = params[0] * u[0] * u[1], params[1] * u[1]
    return [-infections, infections - recoveries, recoveries]


def van_der_pol(u, t, params):
    return [u[1], params[0] * (1 - u[0] ** 2) * u[1] - u[0]]


@dataclass(frozen=True)
class Case:
    rhs: Callable
    u0: np.ndarray
    truth: np.ndarray
    t: np.ndarray
    noise: float = 0.1

    def solve(self, params=None, t=None, u0=None, method="DOP853"):
        """SciPy's solution, `(n, p)`, at times in any order."""
        params, u0 = self.truth if params is None else params, self.u0 if u0 is None else u0
        times, index = np.unique(self.t if t is None else t, return_inverse=True)
        options = {"t_eval": times, "rtol": 1e-13, "atol": 1e-15 * np.abs(u0).max(), "method": method}
        return solve_ivp(lambda t, u: self.rhs(u, t, params), (0, times[-1]), u0, **options).y.T[index]

    def exact_logp(self, params, y=None):
        return np.nansum(stats.norm.logpdf(self.solve() if y is None else y, self.solve(params), self.noise))

    def gp(self, params=None, **options):
        return ODEGP(self.rhs, self.u0, self.truth if params is None else params, **options)

    def model(self, centre=None, y=None, **options):
        """A model with a wide prior around `centre`, where its search starts, and its `ODEGP`."""
        with pm.Model() as model:
            log_theta = pm.Normal("log_theta", np.log(self.truth if centre is None else centre), 10)
            gp = self.gp(pm.Deterministic("theta", np.exp(log_theta)), **options)
            gp.marginal_likelihood("y", self.t, self.solve() if y is None else y, self.noise)
        return model, gp


PREDATOR_PREY = Case(predator_prey, np.array([20.0, 20.0]), np.array([0.55, 0.1, 0.55, 0.1]), np.linspace(0, 20, 50))
GUESS = np.array([0.5, 0.05, 0.5, 0.05])
FITZHUGH_NAGUMO = Case(fitzhugh_nagumo, np.array([-1.0, 1.0]), np.array([0.2, 0.2, 3.0]), np.linspace(0, 20, 41))
SIR = Case(sir, np.array([0.999, 0.001, 0.0]), np.array([0.5, 0.1]), np.linspace(0, 80, 21), 0.005)
VAN_DER_POL = Case(van_der_pol, np.array([2.0, 0.0]), np.array([10.0]), np.linspace(0, 20, 41))
UNITS = [(1e3, 1.0), (1e-3, 1.0), (1.0, 100.0), (1e3, 100.0), (1e-3, 100.0)]


def in_units(population, time):
    """Predator and prey with populations and times multiplied, and the guess that goes with it."""
    case, factor = PREDATOR_PREY, np.array([1, 1 / population] * 2) / time
    changes = {"u0": case.u0 * population, "t": case.t * time, "noise": case.noise * population}
    return replace(case, truth=case.truth * factor, **changes), GUESS * factor


def far_starts(count=20, seed=0):
    """Starts for predator and prey, each parameter up to four times off."""
    return PREDATOR_PREY.truth * 4.0 ** np.random.default_rng(seed).uniform(-1, 1, (count, 4))


def adam(steps):
    """Predator and prey's parameters after Adam's `steps` from the guess, with the diffusion learned as well."""
    import jax
    import optax
    from pymc.sampling.jax import get_jaxified_logp

    case = PREDATOR_PREY
    with pm.Model() as model:
        theta = pm.LogNormal("theta", np.log(GUESS), 1)
        diffusion = pm.LogNormal("diffusion", np.log(100 * (case.t[1] / 4) ** -8), 1)
        case.gp(theta, diffusion=diffusion).marginal_likelihood("y", case.t, case.solve(), case.noise)
    logp, optimiser = get_jaxified_logp(model), optax.adam(0.03)

    @jax.jit
    def step(x, state):
        updates, state = optimiser.update(jax.grad(lambda x: -logp(x))(x), state)
        return optax.apply_updates(x, updates), state

    x = [np.log(GUESS), np.log(100 * (case.t[1] / 4) ** -8)]
    state = optimiser.init(x)
    for _ in range(steps):
        x, state = step(x, state)
    return np.exp(x[0])
