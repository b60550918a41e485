"""NUTS from the optimum, within the cores that the process has."""

import inspect
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import change_value_transforms
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_mogp.backends import machine
from pymc_mogp.models.coregion import LCM
from pymc_mogp.workflow.report import Diagnostics
from pymc_mogp.workflow.transforms import KeepOrder, Softplus

_USUAL = {"chains": 4, "tune": 300, "draws": 1000}
_FRUGAL = {"chains": 2, "tune": 200, "draws": 1250}  # spends less on warm-up
_CHEAP = 0.01  # seconds a gradient


def _blas_threads(most: int) -> int:
    """Return how many threads BLAS is to take: at most `most`, and no more than it may take already."""
    return max(min([most, *(pool["num_threads"] for pool in threadpool_info())]), 1)


def check_options(options: dict[str, Any]) -> None:
    """Refuse at once a keyword that is not for ``pm.sample``, which would otherwise fail late or, with MAP, never."""
    known = {*inspect.signature(pm.sample).parameters, "target_accept", "nuts"}
    if unknown := set(options) - (known - {"model", "step", "var_names", "return_inferencedata", "kwargs"}):
        raise TypeError(f"`fit` takes no argument `{min(unknown)}`.")


def sample(gp: LCM, optimum: xr.DataTree, scales: int, progressbar: bool, options: dict[str, Any]) -> xr.DataTree:
    """Return ``pm.sample(**options)`` for a model of `scales` ordered terms. Chains share the cores for BLAS."""
    start = {variable.name: optimum["posterior"][variable.name].to_numpy()[0, 0] for variable in gp.model.free_RVs}
    ordered = {"ls": KeepOrder(start["ls"], scales)} if scales > 1 else {}
    model = change_value_transforms(gp.model, {"y_noise": Softplus(start["y_noise"] / 3), **ordered})
    available, size = machine.cores(), _USUAL if gp._solver.cost() < _CHEAP else _FRUGAL
    stated = {name: value for name, value in options.items() if value is not None}
    options = {**size, "initvals": start, "quiet": not progressbar, **stated}
    options["cores"] = min(options.get("cores") or available, options["chains"])
    theirs = {"init", "trace", "callback"} & set(options) or options.get("backend") == "c"
    if options.setdefault("nuts_sampler", "pymc" if theirs else "nutpie") == "nutpie":
        options["compile_kwargs"] = {"jitter_rvs": set()} | options.get("compile_kwargs", {})
        options["nuts"] = {"adaptation": "low_rank"} | options.get("nuts", {})
    threads = _blas_threads(available // options["cores"])
    # PyMC would otherwise set a limit of its own here. Its own sampler's workers are new processes, which need one.
    options.setdefault("blas_cores", threads * options["cores"] if options["nuts_sampler"] == "pymc" else None)
    with threadpool_limits(threads):
        idata = pm.sample(model=model, progressbar=progressbar, **{"compute_convergence_checks": False} | options)
    return _finished(idata, list(optimum["posterior"].data_vars))


def _finished(idata: xr.DataTree, order: list) -> xr.DataTree:
    """Put the variables in `order`. After an interrupt, keep the rectangle of chains and draws that has the most."""
    posterior = idata["posterior"].to_dataset() if "posterior" in idata.children else xr.Dataset()
    lengths = posterior["ls"].count("draw").min(["component", "input"]).to_numpy() if "ls" in posterior else np.zeros(1)
    if not lengths.any():
        raise KeyboardInterrupt("Sampling stopped before its first draw.")
    length = max(lengths, key=lambda n: n * (lengths >= n).sum())
    kept = {"chain": np.flatnonzero(lengths >= length), "draw": slice(length)}
    idata["posterior"] = posterior[list(dict.fromkeys([*order, *posterior]))].isel(kept)
    idata["sample_stats"] = idata["sample_stats"].to_dataset().isel(kept)
    return idata


def convergence(idata: xr.DataTree) -> Diagnostics:
    """Check a NUTS run."""
    import arviz_stats as azs  # slow to import

    posterior = idata["posterior"].to_dataset()
    flat = np.concatenate([v.to_numpy().reshape(*v.shape[:2], -1) for v in posterior.data_vars.values()], axis=-1)
    varying = xr.Dataset({"all": (("chain", "draw", "entry"), flat[..., np.ptp(flat, axis=(0, 1)) > 0])})
    usable = flat.shape[0] > 1 and flat.shape[1] > 3 and varying.sizes["entry"]
    return Diagnostics(
        r_hat=float(azs.rhat(varying)["all"].max()) if usable else np.nan,
        ess=float(azs.ess(varying)["all"].min()) if usable else np.nan,
        divergent=float(idata["sample_stats"]["diverging"].mean()),
    )
