"""Whatever has names is matched by name."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pymc as pm
import pytest
import xarray as xr
from pymc.gp import cov

from pymc_mogp import ICM, LCM, ODEGP, build_XY
from pymc_mogp.cov import Graph
from tests.reference import INTERPRETED, DenseGP, assert_close, kernel, likelihood, random_covariance, stack

rng = np.random.default_rng(0)
LABELS, OTHER = ["a", "b", "c"], ["c", "a", "b"]
X = pd.DataFrame(rng.uniform(0, 3, (8, 2)), columns=["east", "north"])
Y, YERR = (pd.DataFrame(rng.uniform(0.1, 1, (8, 3)), columns=LABELS) for _ in range(2))
B, NOISE_COV = (pd.DataFrame(random_covariance(rng, 3), LABELS, LABELS) for _ in range(2))
MEANS, SD = pd.Series([1.0, -2.0, 0.5], LABELS), pd.Series([0.1, 0.2, 0.4], LABELS)
K = cov.Matern32(2, [0.7, 2.0])
NOISE = np.kron(np.eye(8), NOISE_COV + np.diag(SD**2)) + np.diag(YERR.to_numpy().ravel() ** 2)
TERMS = [(B.to_numpy(), kernel("Matern32", np.array([0.7, 2.0])))]
EXPECTED = DenseGP(TERMS, stack(X.to_numpy(), 3), Y.to_numpy().ravel(), NOISE, MEANS.to_numpy())


def container(values):
    """`values` as ``pm.Data``, with a dim for each axis that has names."""
    model, dims = pm.modelcontext(None), []
    for axis in values.axes:
        dims.append(None if isinstance(axis, pd.RangeIndex) else f"dim{len(model.coords)}")
        model.add_coords({dims[-1]: axis} if dims[-1] else {})
    return pm.Data(f"data{len(model.named_vars)}", values.to_numpy(), dims=dims)


def assert_expected(gp, new=X):
    assert_close(likelihood(gp.model)(), EXPECTED.logp(), 1e-12)
    order = [LABELS.index(label) for label in gp.labels]
    assert_close(gp.predict(new)[0], EXPECTED.conditional(EXPECTED.X)[0].reshape(8, 3)[:, order])


@pytest.mark.parametrize(
    "make",
    [
        lambda frame: frame,
        lambda frame: frame.to_records(index=False),
        lambda frame: xr.DataArray(frame, dims=("row", "column")),
        xr.Dataset.from_dataframe,
        polars.from_pandas,
        pyarrow.table,
        container,
    ],
)
def test_columns(make):
    with pm.Model():
        gp = ICM(K, LABELS, B=B, means=MEANS)
        gp.marginal_likelihood("y", make(X), make(Y[OTHER]), SD, noise_cov=NOISE_COV, yerr=make(YERR[LABELS[::-1]]))
        new = make(X[["north", "east"]])
        with pytest.raises(ValueError, match=r"columns of `y`.*are not the outputs"):
            ICM(K, LABELS, B=B).marginal_likelihood("z", X, make(Y.rename(columns={"a": "d"})), SD)
    assert_expected(gp, new)


def test_values_with_the_outputs_first_or_the_rows_shuffled():
    rows = pd.date_range("2020", periods=8)
    for inputs, values in [(X, xr.DataArray(Y[OTHER]).T), (X.set_axis(rows), Y.set_axis(rows)[::-1])]:
        with pm.Model():
            gp = ICM(K, LABELS, B=B, means=MEANS)
            gp.marginal_likelihood("y", inputs, values, SD, noise_cov=NOISE_COV, yerr=YERR)
        assert_expected(gp)


@pytest.mark.parametrize("labels", [LABELS, OTHER, 3])
@pytest.mark.parametrize(
    "make", [lambda values: values, xr.DataArray, container, lambda values: 1.0 * container(values)]
)
def test_parameters(make, labels):
    with pm.Model():
        gp = ICM(K, labels, B=make(B.loc[OTHER, LABELS[::-1]]), means=make(MEANS[::-1]))
        gp.marginal_likelihood("y", X, Y, make(SD[OTHER]), noise_cov=make(NOISE_COV.loc[OTHER]), yerr=YERR)
    assert_expected(gp)


def test_counted_outputs_follow_the_dims_of_y_and_of_a_part_of_a_sum():
    with pm.Model():
        gp = ICM(K, 3, B=B.loc[OTHER, OTHER].to_numpy(), means=MEANS[OTHER].to_numpy())
        gp.marginal_likelihood("y", X, container(Y[OTHER]), SD, noise_cov=NOISE_COV, yerr=YERR)
    assert_close(likelihood(gp.model)(), EXPECTED.logp(), 1e-12)
    with pm.Model():
        gp = ICM(K, 3, B=np.zeros((3, 3))) + ICM(K, 3, B=container(B.loc[OTHER, OTHER]), means=container(MEANS[OTHER]))
        gp.marginal_likelihood("y", X, Y, SD, noise_cov=NOISE_COV, yerr=YERR)
    assert_expected(gp)


def test_dims_carry_over_to_slices_and_past_an_axis_of_kernels():
    kappa = pd.DataFrame([[0.1, 0.2, 0.3], [0.0, 0.0, 0.0]], columns=LABELS)
    with pm.Model():
        gp = LCM([K, K], LABELS, W=[container(MEANS[OTHER])[:, None], np.zeros((3, 1))], kappa=container(kappa[OTHER]))
        gp.marginal_likelihood("y", X[:5], container(Y[OTHER].T).T[:5], 0.3)
    with pm.Model():
        plain = ICM(K, 3, W=MEANS.to_numpy(), kappa=[0.1, 0.2, 0.3])
        plain.marginal_likelihood("y", X[:5], Y.to_numpy()[:5], 0.3)
    assert_close(likelihood(gp.model)(), likelihood(plain.model)(), 1e-12)


def test_an_array_without_coordinates_goes_by_position():
    with pm.Model():
        gp = ICM(K, [2, 0, 1], B=B.to_numpy(), means=xr.DataArray(MEANS.to_numpy()))
        noise = {"noise_cov": NOISE_COV.to_numpy(), "yerr": YERR.to_numpy()}
        gp.marginal_likelihood("y", X, xr.DataArray(Y.to_numpy()), SD.to_numpy(), **noise)
    assert_close(likelihood(gp.model)(), EXPECTED.logp(), 1e-12)


def test_a_stack_of_labelled_matrices():
    stacked = xr.concat([xr.DataArray(matrix.loc[OTHER, OTHER]) for matrix in (B, 0 * B)], "component")
    with pm.Model():
        gp = LCM([K, K], LABELS, B=stacked, means=MEANS)
        gp.marginal_likelihood("y", X, Y, SD, noise_cov=NOISE_COV, yerr=YERR)
    assert_expected(gp)


def test_dicts():
    with pm.Model():
        gp = ICM(K, LABELS, B=B, means={label: pm.gp.mean.Constant(MEANS[label]) for label in OTHER})
        gp.marginal_likelihood("y", X, Y, SD[OTHER].to_dict(), noise_cov=NOISE_COV, yerr=YERR)
    assert_expected(gp)
    with pytest.raises(ValueError, match="are not the outputs"):
        ICM(K, LABELS, B=B, means={"a": 1.0})


def test_the_nodes_of_a_graph():
    path = pd.DataFrame([[0, 1, 0], [1, 0, 3], [0, 3, 0]], LABELS, LABELS)
    found = [
        ICM(K, LABELS, B=Graph(edges, 1.5, 2.0)).cov_func(EXPECTED.X) for edges in (path.to_numpy(), path.loc[OTHER])
    ]
    assert_close(*(matrix.eval(mode=INTERPRETED) for matrix in found))


def test_build_XY_and_an_initial_state():
    np.testing.assert_array_equal(build_XY([X, X[["north", "east"]]])[0], build_XY([X.to_numpy()] * 2)[0])
    decay = ODEGP(lambda u, t, params: -u, MEANS[OTHER], outputs=LABELS)
    assert_close(decay.predict([1.0], diag=True)[0][0], MEANS.to_numpy() / np.e, 1e-4)


@pytest.mark.parametrize("only", [["b", "a"], ["c", "a", "b"], ["c", "b"]])
def test_only_orders_the_rows_of_B(only):
    labels, sizes = sorted({"a", "b", *only}), np.array([100.0, 1.0, 0.25])[: len(only)]
    expected = [dict(zip(only, sizes, strict=True)).get(label, 0.0) for label in labels]
    rows = stack(np.zeros((1, 2)), len(labels))
    assert_close(ICM(K, labels, only=only, B=np.diag(sizes)).cov_func(rows, diag=True).eval(mode=INTERPRETED), expected)
    with pm.Model() as model:
        gp = ICM(K, labels, only=only)
        gp.marginal_likelihood("y", X, Y[labels] * np.array([1, 1e3, 1e6])[: len(labels)])
    point = model.initial_point()
    variances = gp.predict([[1e3, 1e3]], point, diag=True, component=0)[1][0]
    assert_close(variances / (4 * Y[labels].var(ddof=0) * np.array([1, 1e6, 1e12])[: len(labels)]), np.sign(expected))


def test_each_of_several_models_keeps_its_labels():
    everyone = [("a", "b"), ("c", "d"), ("d", "c"), ("b", "a")]
    with pm.Model() as model:
        for k, labels in enumerate(everyone):
            with pm.Model(f"part{k}"):
                LCM([K], labels).marginal_likelihood("y", X, Y.to_numpy()[:, :2])
    for k, labels in enumerate(everyone):
        dims = [*model.named_vars_to_dims[f"part{k}::LCM_B"][1:], *model.named_vars_to_dims[f"part{k}::y_noise"]]
        assert [model.coords[dim] for dim in dims] == [labels] * 3
