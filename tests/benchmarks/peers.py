"""Other libraries' value and gradient of a `Work`. Each function returns a call that gives the log likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import tinygp
from tinygp.kernels import quasisep

jax.config.update("jax_enable_x64", True)


def _compiled(log_likelihood, start):
    function = jax.jit(jax.value_and_grad(log_likelihood))
    start = jax.tree.map(jnp.asarray, start)
    return lambda: jax.block_until_ready(function(start))[0]


class Coregionalized(quasisep.Wrapper):
    """``B ⊗ k`` as one quasiseparable kernel, which ran faster than a sum of rank-one terms."""

    B: jax.Array

    def coord_to_sortable(self, X):
        return X[0]

    def design_matrix(self):
        return jnp.kron(jnp.eye(len(self.B)), self.kernel.design_matrix())

    def stationary_covariance(self):
        return jnp.kron(self.B, self.kernel.stationary_covariance())

    def observation_model(self, X):
        return jnp.kron(jnp.eye(len(self.B))[X[1]], self.kernel.observation_model(X[0]))

    def transition_matrix(self, X1, X2):
        return jnp.kron(jnp.eye(len(self.B)), self.kernel.transition_matrix(X1[0], X2[0]))


class _RankOne(quasisep.Wrapper):
    """``a aᵀ ⊗ k``, as in tinygp's multi-band tutorial."""

    amplitudes: jax.Array

    def coord_to_sortable(self, X):
        return X[0]

    def observation_model(self, X):
        return self.amplitudes[X[1]] * self.kernel.observation_model(X[0])


def tinygp_series(work, rank_one=False):
    X, kinds = (work.X[:, 0], work.X[:, 1].astype(int)), {"Matern12": quasisep.Exp, "Matern32": quasisep.Matern32}

    def log_likelihood(parameters):
        terms = []
        for name, (ls, W, kappa) in zip(work.kernels, parameters[1:], strict=True):
            kernel, B = kinds[name](ls), W @ W.T + jnp.diag(kappa)
            terms += (
                [_RankOne(kernel, a) for a in jnp.linalg.cholesky(B).T] if rank_one else [Coregionalized(kernel, B)]
            )
        gp = tinygp.GaussianProcess(sum(terms), X, diag=parameters[0] ** 2, assume_sorted=True)
        return gp.log_probability(work.y)

    return _compiled(log_likelihood, [work.NOISE, *map(work.start, range(len(work.kernels)))])


def tinygp_co2(t, y, start):
    kernels = tinygp.kernels

    def log_likelihood(theta):
        v = jnp.exp(theta[:12])
        kernel = (
            v[0] * kernels.ExpSquared(v[1])
            + v[2] * kernels.ExpSquared(v[3]) * kernels.ExpSineSquared(scale=v[5], gamma=v[4])
            + v[6] * kernels.RationalQuadratic(alpha=v[7], scale=v[8], distance=kernels.L2Distance())
            + v[9] * kernels.ExpSquared(v[10])
        )
        return tinygp.GaussianProcess(kernel, t, diag=v[11], mean=theta[12]).log_probability(y)

    return _compiled(log_likelihood, start)


def celerite_passes(work, width):
    """Only the compiled factor and solve, forward and reverse, into arrays that are already allocated."""
    from celerite2 import backprop

    t, N = work.X[:, 0].copy(), len(work.y)
    c, V = np.linspace(0.5, 2, width), np.random.default_rng(0).normal(0, width**-0.5, (N, width))
    U, a, Y = V.copy(), (V**2).sum(axis=1) + work.NOISE**2, work.y[:, None].copy()
    d, W, S, Z, F = (
        np.empty(N),
        np.empty_like(V),
        np.empty((N, width, width)),
        np.empty_like(Y),
        np.empty((N, width, 1)),
    )
    bt, bc, ba, bU, bV, bW, bY = map(np.empty_like, (t, c, a, U, V, W, Y))

    def passes():
        backprop.factor_fwd(t, c, a, U, V, d, W, S)
        backprop.solve_lower_fwd(t, c, U, W, Y, Z, F)
        backprop.solve_lower_rev(t, c, U, W, Y, Z, F, -Z / d[:, None], bt, bc, bU, bW, bY)
        backprop.factor_rev(t, c, a, U, V, d, W, S, (Z[:, 0] ** 2 / d - 1) / d / 2, bW, bt, bc, ba, bU, bV)

    return passes


def gpytorch_kronecker(work):
    import gpytorch
    import torch

    torch.set_default_dtype(torch.float64)
    p, (ls, W, kappa) = work.p, work.start(0)
    x, y = torch.tensor(work.X[::p, :-1]), torch.tensor(work.y.reshape(-1, p))
    kernel = gpytorch.kernels.MultitaskKernel(gpytorch.kernels.MaternKernel(2.5), p, rank=p)
    likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(p, has_task_noise=False)
    kernel.data_covar_module.lengthscale, likelihood.noise = ls, work.NOISE**2
    kernel.task_covar_module.initialize(covar_factor=torch.tensor(W), var=torch.tensor(kappa))

    def call():
        prior = gpytorch.distributions.MultitaskMultivariateNormal(torch.zeros_like(y), kernel(x))
        value = likelihood(prior).log_prob(y)
        value.backward()
        return value.item()

    return call


def gpy_lcm(work):
    import GPy

    terms = []
    for q, name in enumerate(work.kernels):
        ls, W, kappa = work.start(q)
        kernel = getattr(GPy.kern, name.replace("ExpQuad", "RBF"))(work.d, lengthscale=ls)
        terms.append(GPy.util.multioutput.ICM(work.d, work.p, kernel, work.p, W, kappa, f"term{q}"))
    model = GPy.models.GPRegression(work.X, work.y[:, None], GPy.kern.Add(terms), noise_var=work.NOISE**2)
    start = model.optimizer_array.copy()
    return lambda: -model._objective_grads(start)[0]
