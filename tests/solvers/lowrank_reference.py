"""The approximations written as dense GPs, and the problems on which the solver must equal them."""

import math

import numpy as np

from pymc_mogp import Hilbert, Inducing
from tests.problems import Problem
from tests.reference import POLYNOMIALS, DenseGP, kernel

LOW, HIGH = -8.0, 13.0
SINES = {1: 30, 2: 7}
BOTH = [
    Problem("complete", ""),
    Problem("gaps", "", layout="gaps"),
    Problem("ragged", "", ("Matern52", "ExpQuad"), shared_B=False, layout="ragged"),
    Problem("unseen output", "", layout="unseen output"),
    Problem("error bars", "", layout="repeats and gaps", noise="yerr"),
    Problem("plane", "", ("Matern12", "ExpQuad"), p=2, d=2, layout="repeats"),
    Problem("learned period", "", ("Matern32", "Exponential*Cosine"), p=2, shared_B=False),
    Problem("levels", "", levels=True),
    Problem("trend", "", ("Matern32", "Polynomial"), p=2, shared_B=False, layout="gaps", levels=True),
    Problem("trend and error bars", "", ("Linear", "ExpQuad"), shared_B=False, layout="ragged", noise="yerr"),
]
DELAYED = [Problem("delays", "", layout="gaps", delayed=True), Problem("delays, levels", "", delayed=True, levels=True)]
CASES = [(p, kind) for p in BOTH for kind in ("hilbert", "inducing")] + [(p, "inducing") for p in DELAYED]
TOLERANCE = 1e-6  # PyMC's Matérn densities have float32 constants


def spectral_density(name, ls, omega):
    d, squared = len(ls), ((omega * ls) ** 2).sum(axis=-1)
    if name == "ExpQuad":
        return (2 * np.pi) ** (d / 2) * ls.prod() * np.exp(-squared / 2)
    if name == "Exponential":
        return spectral_density("Matern12", 2 * ls, omega)
    nu = int(name[-2]) / 2
    constant = (4 * np.pi) ** (d / 2) * math.gamma(nu + d / 2) * (2 * nu) ** nu / math.gamma(nu)
    return constant * ls.prod() * (2 * nu + squared) ** -(nu + d / 2)


def truncated(name, ls):
    """The kernel's sum over the sines on the box."""
    if name in ("Cosine", *POLYNOMIALS):
        return kernel(name, ls)
    omega = (np.array(list(np.ndindex(*[SINES[len(ls)]] * len(ls)))) + 1) * np.pi / (HIGH - LOW)

    def sines(X):
        return (np.sin((X[:, None] - LOW) * omega) * np.sqrt(2 / (HIGH - LOW))).prod(axis=-1)

    return lambda A, B: sines(A) * spectral_density(name, ls, omega) @ sines(B).T


def inducing_inputs(problem):
    return np.random.default_rng(0).permuted(np.tile(np.linspace(0.2, 4.8, 5), (problem.d, 1)), axis=1).T


class Titsias:
    """The collapsed bound and its predictions, from dense matrices. Each group has its own inducing values."""

    def __init__(self, problem, theta):
        self.exact = exact = problem.reference(theta)
        Z = inducing_inputs(problem)
        self.Z = np.column_stack([np.repeat(Z, problem.p, axis=0), np.tile(np.arange(problem.p), len(Z))])
        self.groups = [exact.terms] if problem.shared_B else [[term] for term in exact.terms]
        self.linear = [term for term, name in zip(exact.terms, problem.kernels, strict=True) if name in POLYNOMIALS]
        self.X, self.residual, self.mean = exact.X, exact.residual, exact.mean
        self.C = self.through(self.X, self.X) + exact.noise

    def through(self, A, B, left=None):
        K = self.exact.covariance
        total = K(A, B) - K(A, B, self.exact.terms) if left is None else 0  # the levels
        for group in self.groups:
            if left is None or any(term is left for term in group):
                own = group if left is None else [left]
                if any(group[0] is term for term in self.linear):
                    total += K(A, B, own)
                    continue
                total += K(A, self.Z, own) @ np.linalg.solve(K(self.Z, self.Z, group), K(self.Z, B, group))
        return total

    def logp(self):
        fit = self.residual @ np.linalg.solve(self.C, self.residual) + np.linalg.slogdet(2 * np.pi * self.C)[1]
        return -(fit + np.sum((self.exact.C - self.C).diagonal() / self.exact.noise.diagonal())) / 2

    def conditional(self, Xnew, component=None):
        term = None if component is None else self.exact.terms[component]
        cross, prior = self.through(Xnew, self.X, term), self.exact.covariance(Xnew, Xnew, term and [term])
        mean = cross @ np.linalg.solve(self.C, self.residual) + (self.mean(Xnew) if term is None else 0)
        return mean, prior - cross @ np.linalg.solve(self.C, cross.T)

    def leave_out(self, block):
        C = self.C.copy()
        C[np.ix_(block, block)] = self.exact.C[np.ix_(block, block)]
        refit = DenseGP([(np.zeros((9, 9)), kernel("ExpQuad", 1))], self.X, self.residual, C, np.zeros(9))
        return refit.leave_out(block)


def reference(problem, kind, theta=None):
    theta = problem.theta if theta is None else theta
    if kind == "inducing":
        return Titsias(problem, theta)
    exact, products = problem.reference(theta), problem.parameters(theta, np)[0]

    def product_of(factors):
        return lambda A, B: np.prod([truncated(*factor)(A, B) for factor in factors], axis=0)

    terms = [(B, product_of(factors)) for (B, _), factors in zip(exact.terms, products, strict=True)]
    return DenseGP(terms, exact.X, exact.y, exact.noise, exact.means, levels=exact.levels)


def request(problem, kind):
    if kind == "inducing":
        return Inducing(inducing_inputs(problem))
    return Hilbert(SINES[problem.d], box=[(LOW, HIGH)] * problem.d)
