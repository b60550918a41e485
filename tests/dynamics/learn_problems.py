"""Simulated runs of known PDEs, for the tests and the benchmark of `learn_dynamics`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pymc as pm
from scipy.integrate import solve_ivp

from pymc_mogp import learn_dynamics

TAU = 2 * np.pi
DRIFT, TRANSPORT = [-0.3, -1, 0.1, 0], [0, -5, -2, 0.25, 0, 0.25, 0]


@dataclass
class System:
    """``draw(rng, t)`` starts a run at random, and returns its values at the times `t` as a function of points."""

    draw: Callable
    domain: list
    periodic: bool
    step: float
    points: int
    noise: float
    runs: int
    law: dict = field(default_factory=dict)

    def scatter(self, rng, count):
        return rng.uniform(*np.transpose(self.domain), (count, len(self.domain)))

    def simulate(self, seed=0, messy=False):
        """Noisy runs of 21 snapshots, and the true values. Messy ones have random times and lack a fifth."""
        rng, runs, truths = np.random.default_rng(seed), [], []
        for _ in range(self.runs):
            t = self.step * (np.r_[0, np.sort(rng.uniform(0, 20, 20))] if messy else np.arange(21))
            X = self.scatter(rng, self.points)
            truths.append(truth := self.draw(rng, t)(X))
            gaps = np.where(messy & (rng.random(truth.shape) < 0.2), np.nan, 0)
            runs.append((t, X, truth + self.noise * rng.normal(size=truth.shape) + gaps))
        return runs, truths

    def learn(self, runs, **options):
        return learn_dynamics(runs, self.domain, self.periodic, **(self.law | options), progressbar=False)

    def replay_error(self, dynamics, runs, truths):
        """Mean squared error of forecasts of the training runs, each from its noisy first snapshot."""
        forecasts = (dynamics.forecast(X, Y[0], t, progressbar=False)["mean"].values for t, X, Y in runs)
        return np.mean([(found - truth) ** 2 for found, truth in zip(forecasts, truths, strict=True)])

    def interval_coverage(self, truth, seeds):
        """How often a coefficient's 90% interval holds the `truth`, over new data sets."""
        fits = (self.learn(self.simulate(seed)[0]) for seed in range(seeds))
        return np.mean([abs(fit.coefficients - truth) < 1.645 * fit.standard_errors for fit in fits])

    def score(self, dynamics, count=4, draws=0):
        """Means over new runs, forecast at new points for three times as long as a training run lasts."""
        rng, t, rows = np.random.default_rng(99), self.step * np.arange(0, 61, 3), []
        for k in range(count):
            run, X, X_new = self.draw(rng, t), self.scatter(rng, self.points), self.scatter(rng, 300)
            y0, truth = run(X)[0], run(X_new)
            y0 = y0 + self.noise * rng.normal(size=y0.shape)
            found = dynamics.forecast(X, y0, t, X_new, draws, random_seed=k, progressbar=False)
            gap, centred = found["mean"].values - truth, truth - truth.mean(axis=1, keepdims=True)
            errors = [np.mean(np.linalg.norm(gap, axis=1) / np.linalg.norm(u, axis=1)) for u in (truth, centred)]
            rows.append([*errors, ((found.lower < truth) & (truth < found.upper)).mean() if draws else np.nan])
        return dict(zip(["error", "centred", "coverage"], np.mean(rows, axis=0), strict=True))


def spectral(rate, size, columns, modes, fields=(), unit=False):
    """A periodic system, solved by FFT on `size` nodes a column. ``rate(u, d)`` differentiates with `d`."""
    k = np.array(np.meshgrid(*[np.fft.fftfreq(size, 1 / size)] * columns, indexing="ij"))
    axes, shape = tuple(range(-columns, 0)), fields + k.shape[1:]

    def d(u, *along):
        return np.fft.ifftn(np.fft.fftn(u, axes=axes) * np.prod(1j * k[list(along)], axis=0), axes=axes).real

    def draw(rng, t):
        weights = (rng.normal(size=shape) + 1j * rng.normal(size=shape)) * (np.abs(k).max(axis=0) <= modes)
        u = np.fft.ifftn(weights, axes=axes).real
        u = (u - u.min(axes, keepdims=True)) / np.ptp(u, axes, keepdims=True)
        u = u if unit else 2 * u - 1
        path = solve_ivp(
            lambda _, v: np.ravel(rate(v.reshape(shape), d)), (0, t[-1]), u.ravel(), t_eval=t, rtol=1e-5, atol=1e-6
        )
        spectra = np.fft.fftn(path.y.T.reshape(-1, *shape), axes=axes).reshape(len(t), *fields, -1) / size**columns
        kept = np.abs(spectra).reshape(-1, size**columns).max(axis=0) > 1e-6
        return lambda X: np.moveaxis(
            (spectra[..., kept] @ np.exp(1j * X @ k.reshape(columns, -1)[:, kept]).T).real, -1, 1
        )

    return draw


def transport(u, d):
    return 0.25 * (d(u, 0, 0) + d(u, 1, 1)) - 5 * d(u, 0) - 2 * d(u, 1)


def convection(points=750):
    """Convection and diffusion on a torus."""
    return System(spectral(transport, 24, 2, 4, unit=True), [(0, TAU)] * 2, True, 0.01, points, 0.02, 24)


def nonlinear():
    """The same with a reaction and a quadratic flux."""

    def rate(u, d):
        return transport(u, d) + 8 * u * (1 - u) * (u - 0.5) - d(3 * (u - 0.5) ** 2, 0)

    law = {"cov_func": pm.gp.cov.ExpQuad(3, 3.0)}
    return System(spectral(rate, 40, 2, 4, unit=True), [(0, TAU)] * 2, True, 0.01, 750, 0.01, 24, law)


def drift(**changes):
    """Diffusion, drift and decay on a circle: the cheapest system. `DRIFT` holds its coefficients."""
    draw = spectral(lambda u, d: 0.1 * d(u, 0, 0) - d(u, 0) - 0.3 * u, 16, 1, 4)
    return replace(System(draw, [(0, TAU)], True, 0.04, 100, 0.05, 8), **changes)


def burgers():
    """Burgers' equation on a circle, where the waves steepen into fronts."""
    draw = spectral(lambda u, d: 0.1 * d(u, 0, 0) - u * d(u, 0), 96, 1, 3)
    return System(draw, [(0, TAU)], True, 0.04, 200, 0.02, 12, {"cov_func": pm.gp.cov.ExpQuad(2, 3.0)})


def two_fields():
    """FitzHugh and Nagumo's excitable medium on a circle, with a drift."""

    def rate(both, d):
        u, v = both
        return [0.05 * d(u, 0, 0) + u - u**3 - v, 0.1 * d(v, 0, 0) - 0.5 * d(v, 0) + 0.6 * u - 0.3 * v]

    return System(
        spectral(rate, 64, 1, 4, (2,)), [(0, TAU)], True, 0.05, 200, 0.02, 12, {"cov_func": pm.gp.cov.ExpQuad(2, 3.0)}
    )


def heat(columns=2, insulated=False):
    """Diffusion at the rate 0.1 in the unit box. Its edges are fixed, at values of each run's own, or insulated."""
    modes = np.pi * (1 + np.indices([4] * columns).reshape(columns, -1).T)

    def draw(rng, t):
        weights = rng.normal(size=len(modes)) / np.linalg.norm(modes, axis=1)
        level, slopes = rng.uniform(0.5, 1.5), rng.normal(0, 0.5, columns) * (not insulated)
        decayed = weights * np.exp(-0.1 * np.outer(t, (modes**2).sum(axis=1)))
        return lambda X: (
            level + (X - 0.5) @ slopes + decayed @ (np.cos if insulated else np.sin)(X * modes[:, None]).prod(axis=-1)
        )

    return System(draw, [(0, 1)] * columns, False, 0.005, 500 if columns == 2 else 100, 0.01, 12)
