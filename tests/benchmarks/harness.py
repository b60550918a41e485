"""Timing helpers and the table row that every benchmark returns."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
from pymc.blocking import DictToArrayBijection
from pytensor.compile.mode import get_mode

from tests.reference import likelihood

MODES = {"numba": "NUMBA", "c": "CVM", "jax": "JAX"}


@dataclass
class Race:
    """Our time and one peer's, in seconds, for the same work."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None

    HEADER = ("work", "pymc_mogp", "peer", "peer's time", "speed-up", "target")

    def cells(self):
        ratio = self.theirs / self.ours
        target = "" if self.target is None else f"{self.target:g}×{'' if ratio >= self.target else ', **missed**'}"
        return self.work, duration(self.ours), self.peer, duration(self.theirs), f"{ratio:,.1f}×", target


@dataclass
class Figure:
    """Any other measurement, already formatted."""

    work: str
    value: str
    target: str = ""
    met: bool = True

    HEADER = ("measurement", "result", "target")

    def cells(self):
        return self.work, self.value, self.target + ("" if self.met else ", **missed**")


@dataclass
class Row:
    """A row of a table with columns of its own, as a dict of formatted cells."""

    values: dict

    @property
    def HEADER(self):
        return tuple(self.values)

    def cells(self):
        return tuple(self.values.values())


def duration(seconds):
    unit, size = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)] if seconds >= s or u == "µs")
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def once(call):
    """Seconds that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_time(call, budget=1.0):
    """Median seconds a call, after one call to warm up: at least three calls, and `budget` seconds."""
    call()
    times = [once(call)]
    count = int(np.clip(budget / times[0], 2, 20_000))
    return float(np.median(times + [once(call) for _ in range(count)]))


def agreeing(call, model, point=None):
    """Return a peer's `call`, once it has given the log likelihood of `model`."""
    point = model.initial_point() | (point or {})
    np.testing.assert_allclose(call(), likelihood(model)(**point), rtol=1e-6)
    return call


def in_new_process(function, *arguments, cold=False):
    """Seconds taken by a new interpreter that runs a benchmark's `function`, its result, and the peak bytes."""
    code = (
        f"import json; from {function.__module__} import {function.__name__} as f; "
        f"print(json.dumps([f(*{arguments!r}), open('/proc/self/status').read().partition('VmHWM:')[2].split()[0]]))"
    )
    with tempfile.TemporaryDirectory() as cache:
        empty = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache} if cold else {}
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | empty)
        result, kibibytes = json.loads(printed.splitlines()[-1])
        return time.perf_counter() - start, result, 1024 * int(kibibytes)


def gradient(model, backend="numba", point=None):
    """A call that returns a model's log density and gradient, as PyMC's samplers evaluate them."""
    point = model.initial_point() | (point or {})
    function = model.logp_dlogp_function(ravel_inputs=True, mode=get_mode(MODES[backend]))
    function.set_extra_values({})
    flat = DictToArrayBijection.map({v.name: point[v.name] for v in model.continuous_value_vars}).data
    compiled = function._pytensor_function
    compiled.trust_input = True
    assert np.isfinite(compiled(flat)[0])
    if backend == "jax":  # JAX returns before it has finished
        return lambda: [np.asarray(part) for part in compiled(flat)]
    return lambda: compiled(flat)
