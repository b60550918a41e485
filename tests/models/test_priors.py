"""The priors that the library supplies: their laws, and their independence of units."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.gp import cov
from scipy import stats

from pymc_mogp import ICM, LCM
from tests.reference import INTERPRETED, assert_close, finite_differences

x = np.linspace(0, 5, 20)
Y = np.random.default_rng(0).normal(size=(20, 4)) + np.sin(x)[:, None] * [1, -1, 0.5, 0]


def default(Y=Y, rank=None, kind=ICM):
    with pm.Model() as model:
        gp = kind([cov.Matern32(1, 1.0), cov.Matern12(1, 3.0)], list("abcd"), rank=rank, name="M")
        gp.marginal_likelihood("y", x, Y)
    return model, gp


def graph_at(model, graph):
    function = pytensor.function(model.value_vars, graph, mode=INTERPRETED, on_unused_input="ignore")
    return lambda point: function(**point)


def test_the_full_rank_prior_is_lkj():
    draws = pm.draw(default()[0]["M_corr"], 1000, random_seed=0, mode=INTERPRETED)
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest(draws[:, i, j], stats.beta(2, 2, loc=-1, scale=2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fixing_the_rotation_of_W_leaves_the_wishart_law(rank):
    """The sampler's density, less the log volume that it gives ``W Wᵀ``, is a singular Wishart's up to a constant."""
    model, spread = default(rank=rank)[0], Y.std(axis=0)
    name, start = model.rvs_to_values[model["M_W"]].name, model.initial_point()
    W = graph_at(model, model.replace_rvs_by_values([model["M_W"]])[0])
    density, free = graph_at(model, model.logp([model["M_W"]])), np.tril_indices(4, m=rank)

    def B(value):
        unit = W(start | {name: value}) / spread[:, None]
        return unit @ unit.T

    def excess(value):
        volume = np.linalg.slogdet(finite_differences(lambda v: B(v)[free], value))[1]
        wishart = (rank - 4 - 1) / 2 * np.linalg.slogdet(B(value)[:rank, :rank])[1] - np.trace(B(value)) / 2
        return density(start | {name: value}) - volume - wishart

    values = np.random.default_rng(rank).normal(0, 0.5, (4, len(start[name])))
    assert np.ptp([excess(value) for value in values]) < 1e-6


@pytest.mark.parametrize(("kind", "rank"), [(ICM, None), (ICM, 1), (LCM, [2, None])])
@pytest.mark.parametrize("units", [1e-4, 1e5, np.array([1, 1e6, 1, 1])], ids=str)
def test_rescaling_outputs_rescales_results_and_nothing_else(kind, rank, units):
    results = []
    for scale in (np.ones(4), np.ones(4) * units):
        model, gp = default((Y + 3) * scale, rank, kind)
        rng, start = np.random.default_rng(1), model.initial_point()
        point = {name: value + rng.normal(0, 0.3, value.shape) for name, value in start.items()}
        density, [correlation] = graph_at(model, model.logp()), model.replace_rvs_by_values([model["M_corr"]])
        mean, variance = gp.predict([0.3, 7.0], point, diag=True, pred_noise=True)
        moments = mean / scale, variance / scale**2
        results.append([density(point) - density(start), graph_at(model, correlation)(point), *moments])
    for ours, expected in zip(*results, strict=True):
        assert_close(ours, expected)


@pytest.mark.parametrize("rank", [None, 1])
@pytest.mark.parametrize("values", [0, 1])
def test_the_peak_keeps_an_output_without_data_at_the_size_of_its_prior(rank, values):
    sparse = np.where((np.arange(20)[:, None] >= values) & (np.arange(4) == 3), np.nan, Y)
    model, gp = default(sparse, rank)
    point = pm.find_MAP(
        model=model, progressbar=False, return_inferencedata=False, compile_kwargs={"mode": INTERPRETED}
    )
    spread = abs(Y[0, 3]) if values else stats.gmean(Y[:, :3].std(axis=0))
    assert 0.5 < np.sqrt(gp.predict([50.0], point, diag=True, component=0)[1][0, 3]) / spread < 2
    assert 0.5 < point["y_noise"][3] / spread < 2


def test_matrices_are_recorded_with_labels():
    model = default(kind=LCM)[0]
    assert model.named_vars_to_dims["M_B"] == model.named_vars_to_dims["M_corr"] == ("component", "output", "output_2")
    assert model.coords["output_2"] == tuple("abcd")
    assert all(value is None for value in model.rvs_to_initial_values.values())
