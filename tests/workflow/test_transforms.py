"""The scales on which `fit` samples: each is a bijection with the stated Jacobian."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.workflow.sampling import KeepOrder, Softplus
from tests.reference import assert_close, finite_differences

START = np.array([[1.0, 5.0], [3.0, 0.5], [2.0, 9.0], [0.1, 0.1]])


def numerical(method):
    value = pt.matrix()
    return Interpreted([value], method(value))


@pytest.mark.parametrize("transform", [Softplus(START), KeepOrder(START, 2), KeepOrder(START, 3)])
def test_round_trip_and_jacobian(transform):
    forward, backward, log_jac_det = map(numerical, (transform.forward, transform.backward, transform.log_jac_det))
    z = np.random.default_rng(0).normal(size=START.shape)
    assert_close(backward(forward(START)), START)
    jacobian = finite_differences(lambda flat: backward(flat.reshape(z.shape)).ravel(), z.ravel())
    assert_close(log_jac_det(z).sum(), np.linalg.slogdet(jacobian)[1])


def test_terms_keep_their_order_along_each_input():
    backward = numerical(KeepOrder(START, 3).backward)
    for z in np.random.default_rng(0).normal(0, 3, (20, *START.shape)):
        np.testing.assert_array_equal(backward(z)[:3].argsort(axis=0), START[:3].argsort(axis=0))
