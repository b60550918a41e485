"""Each public call has an example in its docstring, and the example runs."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot as plt

import pymc_mogp
from pymc_mogp import cov

PUBLIC = {name: getattr(pymc_mogp, name) for name in pymc_mogp.__all__}
# An example may use what an earlier one of its story has made.
STORIES = {
    "model blocks": "MultiOutputGP ICM LCM MultiOutputMarginal build_XY Hilbert Inducing sample",
    "tables": "fit FitResult load plot_outputs plot_components plot_correlation plot_calibration plot_maps",
    "kernels": " ".join(f"cov.{name}" for name in cov.__all__),
    "ode": "ODEGP",
    "pde": "Box solve_pde PDESolution",
    "learning": "learn_dynamics LearnedDynamics",
}
RESULTS = {"FitResult", "PDESolution", "LearnedDynamics"}  # users get these, and do not call them


def documented(name):
    """A public name's own docstring, then those of the methods that no other public class has shown."""
    thing = eval(name, dict(PUBLIC))
    if name not in RESULTS:
        yield name, thing.__doc__
    if inspect.isclass(thing) and name != "Box" and not name.startswith("cov."):
        shown = pymc_mogp.MultiOutputGP
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            inherited = thing is not shown and function is getattr(shown, method, None)
            if not (method.startswith("_") or inherited or name in ("Hilbert", "Inducing")):
                yield f"{name}.{method}", function.__doc__
    if name == "cov.SpectralMixture":
        yield f"{name}.start", thing.start.__doc__


def test_every_public_name_is_in_a_story():
    assert set(PUBLIC) - set(" ".join(STORIES.values()).split()) == {"ApproximationWarning", "Summary", "cov"}


@pytest.mark.slow
@pytest.mark.parametrize("story", STORIES)
def test_examples(story, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope, runner = {"np": np, "pd": pd, "pm": pm, **PUBLIC}, doctest.DocTestRunner()
    for name in STORIES[story].split():
        calls = list(documented(name))
        for call, text in sorted(calls, key=lambda pair: (pair[0] != name, "marginal_likelihood" not in pair[0])):
            example = doctest.DocTestParser().get_doctest(text, scope, call, None, 0)
            assert example.examples, f"{call} has no example"
            assert not runner.run(example, clear_globs=False).failed
            scope = example.globs
    plt.close("all")
