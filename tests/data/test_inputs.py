"""Bad input gets an error that names its cause, and messy input gives the result of clean input."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.gp import cov

from pymc_mogp import ICM, LCM, MultiOutputGP, MultiOutputMarginal, build_XY
from tests.problems import trace
from tests.reference import DenseGP, assert_close, kernel, likelihood

B = np.array([[1.0, 0.8], [0.8, 2.0]])
x = np.linspace(0, 3, 12)
WIDE = np.random.default_rng(0).normal(size=(12, 2))
X, Y, INDEX = build_XY([x, x], list(WIDE.T))
EXPECTED = DenseGP([(B, kernel("Matern32", 0.7))], X, Y[:, 0], 0.09 * np.eye(24), np.zeros(2))


def fitted(inputs=X, values=Y, noise=0.3, labels=2, B=B, solver="auto", **more):
    with pm.Model():
        gp = ICM(cov.Matern32(1, 0.7), labels, B=B, means=0, solver=solver)
        gp.marginal_likelihood("y", inputs, values, noise, **more)
    return gp


def logp(gp):
    return likelihood(gp.model)()


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def test_build_XY_stacks_outputs_of_different_lengths():
    X, Y, index = build_XY([[[1, 2], [3, 4]], [[5, 6]]], [[7, 8], [[9]]])
    assert (X.tolist(), Y.tolist(), index.tolist()) == (
        [[1, 2, 0], [3, 4, 0], [5, 6, 1]],
        [[7], [8], [9]],
        [[0], [0], [1]],
    )
    assert build_XY([x])[1] is None
    with pytest.raises(ValueError, match=r"`Ys\[1\]` must hold one value for each of 12"):
        build_XY([x, x], [x, x[1:]])


@pytest.mark.parametrize(
    ("inputs", "values"),
    [
        (X, Y),
        (X, Y[:, 0]),
        (X[::-1], Y[::-1]),
        (X.tolist(), Y[:, 0].tolist()),
        (np.asfortranarray(X), pd.Series(Y[:, 0])),
        (pd.DataFrame(X), pd.DataFrame(Y)),
        (x, WIDE),
        (x[:, None], pd.DataFrame(WIDE).astype("Float64")),
        (np.r_[x, 9.0], np.r_[WIDE, [[np.nan, np.nan]]]),
        (np.r_[x, 9.0], np.ma.masked_equal(np.r_[WIDE, [[-999, -999]]], -999)),
        (pd.Series(np.r_[x, 9.0]), pd.DataFrame([*WIDE, [pd.NA, pd.NA]])),
    ],
)
def test_every_form_of_the_data_gives_one_density(inputs, values):
    assert_close(logp(fitted(inputs, values)), EXPECTED.logp(), 1e-12)


def test_a_table_is_matched_to_labels_by_name():
    table = pd.DataFrame(WIDE, columns=["Rodriguez, R.", "PM2.5/h"])
    gp = fitted(x, table.iloc[:, ::-1], labels=list(table.columns))
    assert_close(logp(gp), EXPECTED.logp(), 1e-12)
    assert fitted(x, table).labels == gp.labels
    with pytest.raises(ValueError, match="are not the outputs"):
        fitted(x, table, labels=["a", "b"])


def test_missing_values_are_marginalised_and_add_no_variable():
    y = changed(Y[:, 0], slice(12, None, 2), np.nan)
    gp = fitted(X, y)
    assert not gp.model.free_RVs
    assert_close(logp(gp), DenseGP(EXPECTED.terms, X, y, EXPECTED.noise, EXPECTED.means).logp(), 1e-12)


def test_the_index_may_stand_in_any_column():
    with pm.Model():
        k = cov.Matern32(2, 0.7, active_dims=[1])
        gp = MultiOutputMarginal(means=0, kernels=[k], input_dim=2, active_dims=[0], B=B)
        gp.marginal_likelihood("y", X[:, ::-1], Y, sigma=0.3)
    assert_close(logp(gp), EXPECTED.logp(), 1e-12)
    assert_close(gp.predict(X[:5, ::-1])[1], EXPECTED.conditional(X[:5])[1])


@pytest.mark.parametrize("index", [0.5, -1, 2, np.nan])
def test_a_bad_index_is_named_with_its_row(index):
    bad, message = changed(X, (7, 1), index), f"row 7 holds {index}"
    with pytest.raises(ValueError, match=f"`X`.*{message}"):
        fitted(bad)
    with pytest.raises(ValueError, match=f"`Xnew`.*{message}"):
        fitted().predict(bad)
    with pm.Model() as model:
        gp = ICM(cov.Matern32(1, 0.7), 2, B=B)
        gp.marginal_likelihood("y", pm.Data("X", X), Y, 0.3)
        density = likelihood(model)
        pm.set_data({"X": bad})
    with pytest.raises(ValueError, match=message):
        density()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": changed(X, (3, 0), np.nan)}, "`X` must be finite, but row 3"),
        ({"inputs": changed(X, (3, 0), np.inf)}, "`X` must be finite, but row 3"),
        ({"values": changed(Y, 4, np.inf)}, "`y` must be finite.*row 4"),
        ({"values": Y[1:]}, "`X` has 24 rows, so `y`"),
        ({"values": Y * np.nan}, "`y` has no observed value"),
        ({"inputs": X[:0], "values": Y[:0]}, "`X` has no rows"),
        ({"inputs": X[:, 0]}, "`X` has no column for the output index"),
        ({"inputs": x, "values": WIDE.T}, "`y` must have shape"),
        ({"inputs": pd.date_range("2020", periods=12), "values": WIDE}, "`X` must hold real numbers"),
        ({"B": [[1, 0.5], [0.4, 1]]}, "`B` must be symmetric"),
        ({"B": [[1, 2], [2, 1]]}, "`B` must be positive semi-definite"),
        ({"B": np.eye(3)}, r"`B` must have shape \(2, 2\)"),
        ({"noise": -0.1}, "`noise` is a standard deviation"),
        ({"noise": np.ones(24)}, "Use `yerr=`"),
        ({"sigma": 0.1}, "two names"),
        ({"yerr": -np.ones(24)}, "`yerr` must be finite and not negative"),
        ({"noise_cov": [[1, 2], [2, 1]]}, "`noise_cov` must be positive semi-definite"),
        ({"labels": ["a", "a"]}, "'a' is repeated"),
        ({"solver": "fast"}, "`solver` must be one of"),
        ({"solver": "kronecker", "yerr": np.ones(24)}, "does not apply: the noise differs from value to value"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted(**arguments)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ICM(cov.ExpQuad(2, 1.0), 2, B=B),
        lambda: LCM([cov.ExpQuad(1, 1.0), 2 * cov.Matern32(2, 1.0, active_dims=[1])], 2, B=[B, B]),
        lambda: MultiOutputMarginal(kernels=[cov.ExpQuad(2, 1.0)], input_dim=2, active_dims=[1], B=B),
        lambda: MultiOutputGP(cov.ExpQuad(2, 1.0) * cov.Coregion(2, B=B, active_dims=[1]), 2),
    ],
)
def test_a_kernel_that_reads_the_index_is_shown_the_fix(make):
    with pm.Model(), pytest.raises(ValueError, match=r"active_dims=\[0\]"):
        make().marginal_likelihood("y", X, Y, 0.3)


def test_a_second_likelihood_is_refused_and_the_first_kept():
    gp = fitted()
    with gp.model, pytest.raises(ValueError, match="already has the data of `y`"):
        gp.marginal_likelihood("z", X, -Y, 0.3)
    assert_close(gp.predict(X)[0], EXPECTED.conditional(X)[0])


def test_a_missing_hyperparameter_is_named():
    with pm.Model():
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), 2, B=B)
        gp.marginal_likelihood("y", X, Y, pm.HalfNormal("sd"))
    with pytest.raises(ValueError, match="The posterior lacks `sd`"):
        gp.predict_posterior(trace(ell=[1.0]), X)
    with pytest.raises(ValueError, match="`point` lacks `ell`"):
        gp.predict(X, {"sd": 1.0})


def test_work_too_large_for_memory_is_refused():
    rng = np.random.default_rng(0)
    many = np.column_stack([rng.random((300_000, 2)), rng.integers(2, size=300_000)])
    with pm.Model(), pytest.raises(MemoryError, match=r"300,000 values.*GB.*Hilbert"):
        ICM(cov.ExpQuad(2, 1.0), 2, B=B).marginal_likelihood("y", many, many[:, 0], 0.3)
    with pytest.raises(MemoryError, match="diag=True"):
        fitted().predict(many[:, 1:])


@pytest.mark.parametrize("labels", [2, ["a", "b"], ["b", "a"]])
def test_pandas_parameters_are_matched_by_name(labels):
    table, matrix = pd.DataFrame(WIDE, columns=["a", "b"]), pd.DataFrame(B, ["a", "b"], ["a", "b"])
    means, sd = pd.Series({"b": 2.0, "a": -1.0}), pd.Series({"b": 0.5, "a": 0.2})
    with pm.Model():
        gp = ICM(cov.Matern32(1, 0.7), labels, B=matrix, means=means)
        gp.marginal_likelihood("y", x, table, sd)
    expected = DenseGP(EXPECTED.terms, X, Y[:, 0], np.diag(np.repeat([0.04, 0.25], 12)), np.array([-1.0, 2.0]))
    assert_close(logp(gp), expected.logp(), 1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda k: ICM(k, 2, B=B, means=pm.gp.mean.Linear([2.0, -3.0])), "give each output a `Linear`"),
        (lambda k: LCM([k, k], 2, kappa=[0.1, 0.9]), "could list the kernels or the outputs"),
        (lambda k: ICM(k, ["a", "b"], B=B, means=pd.Series({"a": 1, "c": 2})), "rows of `means`"),
    ],
)
def test_arguments_with_two_readings_are_refused(make, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        make(cov.Matern32(1, 0.7)).marginal_likelihood("y", x, WIDE, 0.3)


def test_predictions_refuse_a_matrix_that_is_no_covariance():
    with pm.Model():
        gp = ICM(cov.Matern32(1, 0.7), 2, B=pm.Data("B", B))
        gp.marginal_likelihood("y", x, WIDE, 0.3)
        pm.set_data({"B": [[1.0, 2.0], [2.0, 1.0]]})
    with pytest.raises(ValueError, match="not symmetric and positive"):
        gp.predict(x)
