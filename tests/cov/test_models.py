"""The models of the kernels page, through the multi-output classes on every back end."""

import re
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import join_nonshared_inputs
from pytensor.compile.mode import Mode

PLAIN = Mode("py", None)


@pytest.fixture(scope="module")
def page():
    names = {}
    text = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NUMBA", "CVM", "JAX"])
@pytest.mark.parametrize("name", ["convolved", "spectral", "derivatives", "graph"])
def test_density_and_gradient(page, name, mode):
    model = page[name]
    start = model.initial_point(0)
    (logp,), flat = join_nonshared_inputs(start, [model.logp()], model.value_vars)
    point = np.concatenate([np.ravel(start[v.name]) for v in model.value_vars])
    point += np.random.default_rng(0).normal(0, 0.1, len(point))
    plain = pytensor.function([flat], logp, mode=PLAIN)
    value, gradient = pytensor.function([flat], [logp, pt.grad(logp, flat)], mode=mode)(point)
    np.testing.assert_allclose(value, plain(point), rtol=1e-9)
    numerical = [(plain(point + step) - plain(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    np.testing.assert_allclose(gradient, numerical, rtol=1e-5, atol=1e-4)
