"""A new user's path: a wheel in an empty environment with no extras, and the manual's examples there."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}
EXTRAS = re.compile(r"^\s*(import|from) (dask|distributed|jax|optax|statsmodels|bokeh_sampledata)", re.MULTILINE)
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
MODEL = """
import numpy as np, pymc as pm, pymc_mogp
x = np.linspace(0, 100, {n})
with pm.Model() as model:
    gp = pymc_mogp.ICM(pm.gp.cov.Matern32(1, pm.Gamma("ell", 2, 2)), 2, B=np.eye(2))
    gp.marginal_likelihood("y", x, np.c_[np.sin(x), np.cos(x)], 0.1)
"""


def start(python, code, folder, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, "-c", code], cwd=folder, env=ENVIRONMENT | variables, **options)


def finish(process):
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    return printed


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of the empty environment. The installed package is read-only, and must stay as it is."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", *folder.glob("*.whl")], check=True, env=ENVIRONMENT)
    [package] = folder.glob("env/lib/*/site-packages/pymc_mogp")
    subprocess.run(["chmod", "-R", "a-w", package], check=True)
    before = set(package.rglob("*"))
    yield folder / "env/bin/python"
    subprocess.run(["chmod", "-R", "u+w", package], check=True)
    assert set(package.rglob("*")) == before


@pytest.mark.parametrize("page", BLOCKS)
def test_examples(page, python, tmp_path):
    code = "\n".join(BLOCKS[page])
    finish(start(sys.executable if EXTRAS.search(code) else python, code, tmp_path))


def test_install_from_a_git_url(python, tmp_path):
    command = [python, "-m", "pip", "install", "--no-deps", "--target", tmp_path, f"git+{ROOT.as_uri()}"]
    subprocess.run(command, check=True, env=ENVIRONMENT)
    assert finish(start(python, "import pymc_mogp; print(pymc_mogp.__file__)", tmp_path)).startswith(str(tmp_path))


def test_a_missing_extra_is_named_in_one_line(python, tmp_path):
    result = subprocess.run(
        [python, "-m", "pymc_mogp.demo"], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode
    assert "[demo]" in result.stderr.splitlines()[-1]


def test_two_processes_fill_one_empty_cache(python, tmp_path):
    code = MODEL.format(n=50) + "print(model.compile_dlogp()(model.initial_point()))"
    both = [start(python, code, tmp_path, PYTENSOR_FLAGS=f"base_compiledir={tmp_path}") for _ in range(2)]
    later = [finish(process) for process in both]
    assert later == 2 * [finish(start(python, code, tmp_path, PYTENSOR_FLAGS=f"base_compiledir={tmp_path}"))]


@pytest.mark.parametrize("call", ["gp.predict_posterior(idata, x)", "gp.compute_log_likelihood(idata)"])
def test_an_interrupt_ends_a_long_call(call, python, tmp_path):
    code = MODEL.format(n=20_000) + (
        "import os, signal, threading, xarray\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "idata = xarray.DataTree.from_dict({'posterior': xarray.Dataset({'ell': ('draw', np.ones(5000))})})\n"
        "gp.predict(x[:1], {'ell': 1.0})\n"
        "threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()\n"
    )
    process = start(python, code + call, tmp_path)
    assert process.communicate()[1].rstrip().endswith("KeyboardInterrupt")
    assert process.returncode == -signal.SIGINT
