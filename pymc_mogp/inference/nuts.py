"""NUTS in a chart: by nutpie straight from the tape, or else by ``pm.sample`` on a model of the chart's coordinates."""

import inspect
import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.progress_bar import NutpieProgressBarManager
from threadpoolctl import threadpool_limits

from pymc_mogp.backends import machine
from pymc_mogp.backends.tape.native import for_nutpie
from pymc_mogp.inference.chart import Chart
from pymc_mogp.inference.trace import Recorded, add_data, as_group, expand, recorded

type Options = dict[str, Any]
"""Keywords of ``pm.sample``."""

CHAINS, TUNE, DRAWS = 4, 150, 1000
_LONG_TUNE = 600  # where the chart is no good guide
_OFFSET = 0.3  # standard deviations: nutpie takes its first mass matrix from the gradient, and refuses a zero
_STEADY = {"early_window_switch_freq": 40, "mass_matrix_gamma": 1e-2}  # a few noisy draws must not undo a good chart
_Z = "whitened"
_KNOWN = {*inspect.signature(pm.sample).parameters, "target_accept", "max_treedepth", "nuts"}
_DIRECT = {
    *("draws", "tune", "chains", "cores", "blas_cores", "random_seed", "nuts", "nuts_sampler", "backend"),
    *("progressbar", "progressbar_theme", "quiet", "discard_tuned_samples", "compute_convergence_checks"),
}
"""The options that need no ``pm.sample``."""


def read_options(options: Options, caller: str, refused: Collection[str] = ()) -> Options:
    """Return those that are stated, with `initvals` as a list. Refuse now what would fail late, or never."""
    if unknown := set(options) - (_KNOWN - {"model", "step", "kwargs", *refused}):
        raise TypeError(f"`{caller}` takes no argument `{min(unknown)}`.")
    stated = {name: value for name, value in options.items() if value is not None}
    if not stated.pop("return_inferencedata", True):
        raise TypeError(f"`{caller}` always gives a DataTree, so `return_inferencedata` cannot be False.")
    if (starts := stated.get("initvals")) is not None:
        stated["initvals"] = [starts] if isinstance(starts, Mapping) else [start or {} for start in starts]
    for name, least in {"draws": 1, "chains": 1, "cores": 1, "tune": 0}.items():
        if not isinstance(count := stated.get(name, least), int | np.integer) or count < least:
            raise ValueError(f"`{name}` must be a whole number of at least {least}, not {count!r}.")
    for name in {"target_accept", "max_treedepth"}.intersection(stated):
        stated["nuts"] = stated.get("nuts", {}) | {name: stated.pop(name)}
    if not 0 < (target := stated.get("nuts", {}).get("target_accept", 0.8)) < 1:
        raise ValueError(f"`target_accept` must lie between 0 and 1, not {target}.")
    return stated


def on_jax(options: Options) -> bool:
    """Say whether the sampler is to run on JAX."""
    return options.get("backend") == "jax" or options.get("nuts_sampler") in ("numpyro", "blackjax")


def run_nuts(chart: Chart, options: Options) -> xr.DataTree:
    """Return what ``pm.sample(**options)`` would. The chains share out the cores, and BLAS gets those left over."""
    model, available, close = chart.objective.model, machine.cores(), chart.is_close
    options = {"draws": DRAWS, "chains": CHAINS, "tune": TUNE if close else _LONG_TUNE} | options
    options["cores"] = min(options.get("cores", available), options["chains"])
    theirs = {"init", "trace", "callback"} & set(options) or options.get("backend") == "c"
    if options.setdefault("nuts_sampler", "pymc" if theirs else "nutpie") == "nutpie":
        stated = options.get("nuts", {})
        steady = _STEADY if close and "adaptation" not in stated else {}
        options["nuts"] = {"adaptation": "low_rank" if chart.root is not None else "diag"} | steady | stated
    extras = dict(options.pop("idata_kwargs", {}))
    variables = recorded(model, options.pop("var_names", None), extras.pop("include_transformed", False))
    log_likelihood, threads = extras.pop("log_likelihood", False), machine.threads(available // options["cores"])
    usual = options["nuts_sampler"] == "nutpie" and options.get("backend", "numba") == "numba"
    with threadpool_limits(threads):
        if usual and set(options) <= _DIRECT and not extras and chart.density.tape:
            idata = _from_tape(chart, variables, options)
        else:
            idata = _from_model(chart, variables, options | {"idata_kwargs": extras}, threads)
    add_data(idata, model)
    if log_likelihood:
        pm.compute_log_likelihood(idata, model=model, progressbar=False)
    return idata


def _start(chart: Chart, seed: int) -> np.ndarray:
    offset = 1e-4 if chart.root is None else _OFFSET
    z = offset * np.random.default_rng(seed).choice([-1, 1], chart.density.size)
    return z if chart.density(z)[0] > -np.inf else 0 * z


def _from_tape(chart: Chart, variables: Recorded, options: Options) -> xr.DataTree:
    import nutpie  # slow to import
    from nutpie.compiled_pyfunc import from_pyfunc

    size, settings = chart.density.size, dict(options["nuts"])
    if "max_treedepth" in settings:
        settings["maxdepth"] = settings.pop("max_treedepth")
    tape, start = chart.density.tape, partial(_start, chart)
    if tape and tape.is_native:
        compiled = for_nutpie(tape, _Z, size, options["chains"], start)
    else:
        functions = lambda: chart.density, lambda *_: lambda z: {_Z: z}
        compiled = from_pyfunc(size, *functions, [np.dtype(float)], [(size,)], [_Z], make_initial_point_fn=start)
    shown, began = not options.get("quiet") and options.get("progressbar", True), time.perf_counter()
    with NutpieProgressBarManager(options["chains"], options["draws"], shown, options.get("progressbar_theme")) as bar:
        idata = nutpie.sample(
            compiled,
            **{name: options[name] for name in ("draws", "chains", "cores")},
            tune=max(options["tune"], 1),
            seed=int(np.random.default_rng(options.get("random_seed")).integers(2**30)),
            save_warmup=not options.get("discard_tuned_samples", True),
            progress_bar=False,
            progress_callback=bar.update,
            **settings,
        )
    attributes = {"sampling_time": time.perf_counter() - began, "tuning_steps": options["tune"]}
    _trim(idata)
    for name in {"posterior", "warmup_posterior"}.intersection(idata.children):
        idata[name] = expand(chart, variables, idata[name][_Z].to_numpy()).assign_attrs(idata[name].attrs | attributes)
    return idata


def _from_model(chart: Chart, variables: Recorded, options: Options, threads: int) -> xr.DataTree:
    model, sampler = chart.objective.model, options["nuts_sampler"]
    with pm.Model(model=None) as whitened:
        z = pm.Flat(_Z, shape=chart.density.size)
        pm.Potential(f"{_Z}_density", chart.logp(z))
        for name, graph in zip(variables, chart.at(list(variables.values()), z), strict=True):
            pm.Deterministic(name, graph)
    # Each sampler has its own way to leave the start as it is.
    if sampler == "nutpie":
        options["compile_kwargs"] = {"jitter_rvs": set()} | options.get("compile_kwargs", {})
    elif sampler == "pymc":
        options.setdefault("init", "adapt_diag")
    else:
        options["nuts"] = {"jitter": False} | options.get("nuts", {})
    # PyMC would otherwise set a limit of its own here. Its own sampler's workers are new processes, which need one.
    options.setdefault("blas_cores", threads * options["cores"] if sampler == "pymc" else None)
    idata = pm.sample(
        model=whitened, initvals={_Z: _start(chart, 0)}, **options | {"compute_convergence_checks": False}
    )
    _trim(idata)
    for name in {"posterior", "warmup_posterior"}.intersection(idata.children):
        arrays = {key: idata[name][key].to_numpy() for key in variables}
        idata[name] = as_group(model, arrays).assign_attrs(idata[name].attrs)
    return idata


def _trim(idata: xr.DataTree) -> None:
    """After an interrupt, keep the rectangle of chains and draws that has the most."""
    found = idata["posterior"].get(_Z) if "posterior" in idata.children else None
    lengths = np.zeros(1) if found is None else np.isfinite(found.to_numpy()[..., 0]).sum(axis=1)
    if not lengths.any():
        raise KeyboardInterrupt("Sampling stopped before its first draw.")
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    chains = np.flatnonzero(lengths >= length)
    for name, node in list(idata.children.items()):
        if "chain" in node.dims:
            kept = node.to_dataset().isel(chain=chains, draw=slice(None if name.startswith("warmup") else length))
            idata[name] = kept.assign_coords(chain=np.arange(len(chains)))
