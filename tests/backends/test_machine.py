"""The cache of compiled code, and what the library asks of the machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import proclimits
import pytest

import pymc_mogp
from pymc_mogp.backends import machine, routine
from pymc_mogp.backends.cache import fingerprint
from pymc_mogp.solvers import linear
from pymc_mogp.solvers.dense import dense

LOG_DETERMINANT = """
import numpy as np
from pymc_mogp.solvers.rotation import rotation
{between}
print(round(rotation(np.eye(2), np.e * np.eye(2))[2], 9))
"""


def run(folder, flags="", between="", code=LOG_DETERMINANT):
    """Run `code` in `folder`, with the cache there. Return the last line that it prints, or of its error."""
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder / 'cache'},{flags}"}
    command = [sys.executable, "-B", "-c", code.format(between=between)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return (done.stderr if done.returncode else done.stdout).splitlines()[-1]


def test_a_key_follows_the_constants_flags_and_functions_that_the_code_reaches(monkeypatch):
    keys = [fingerprint(routine._compile, dense())]
    for where, name, value in [
        (linear, "_INDEFINITE", 1e-3),
        (linear, "product", linear.transposed_product),
        (routine, "_OPTIONS", {}),
        (numba.config, "BOUNDSCHECK", True),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(where, name, value)
            keys.append(fingerprint(routine._compile, dense()))
    assert len(set(keys)) == 5 and fingerprint(routine._compile, dense()) == keys[0]


@pytest.mark.slow
def test_code_that_is_edited_after_import_is_not_cached_under_the_new_key(tmp_path):
    shutil.copytree(Path(pymc_mogp.__file__).parent, tmp_path / "pymc_mogp", ignore=shutil.ignore_patterns("*.pyc"))
    source = "__import__('pathlib').Path('pymc_mogp/solvers/rotation.py')"
    edit = f"{source}.write_text({source}.read_text().replace('logdet += 2.0', 'logdet += 3.0'))"
    assert (run(tmp_path, between=edit), run(tmp_path)) == ("2.0", "3.0")
    files = sorted((tmp_path / "cache").rglob("*.nb?"))
    assert run(tmp_path) == "3.0" and sorted((tmp_path / "cache").rglob("*.nb?")) == files


@pytest.mark.slow
def test_a_cache_that_is_damaged_unwritable_or_turned_off(tmp_path):
    assert run(tmp_path) == "2.0"
    for file in (tmp_path / "cache").rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:50])
    assert str(tmp_path / "cache" / "numba") in run(tmp_path)
    assert run(tmp_path, "numba__cache=False") == "2.0"
    shutil.rmtree(tmp_path / "cache")
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"  # which also holds for root
    assert str(tmp_path / "cache" / "numba") in run(tmp_path, between=full)


def test_a_scipy_with_64_bit_integers_is_refused_at_import(tmp_path):
    code = "import numba.np.linalg as n, scipy.linalg, scipy.__config__ as c\nn._LAPACK_BUILD_ILP64 = True\n"
    code += "c.CONFIG['Build Dependencies']['blas']['cython blas ilp64'] = True\nimport pymc_mogp"
    assert "ImportError: pymc_mogp needs a SciPy" in run(tmp_path, code=code)


def test_a_containers_quota_limits_the_memory(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: type("Budget", (), {"limit": 2e9}))
    monkeypatch.setattr(machine, "memory", machine.memory.__wrapped__)
    machine.reserve(0.9e9, "This", "")
    with pytest.raises(MemoryError, match="1 GB"):
        machine.reserve(1.1e9, "This", "")
