"""NUTS from the optimum, within the cores that the process has."""

import inspect
from typing import Any

import arviz_stats as azs
import numba
import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_mogp.workflow.optimum import Point

_DEFAULTS = {"draws": 500, "tune": 250, "chains": 4}


def blas_threads(most: int) -> threadpool_limits:
    """Return a context in which BLAS takes at most `most` threads, and no more than it may take already."""
    return threadpool_limits(max(min([most, *(pool["num_threads"] for pool in threadpool_info())]), 1))


def check_options(options: dict[str, Any]) -> None:
    """Refuse at once a keyword that is not for ``pm.sample``, which would otherwise fail late or, with MAP, never."""
    known = {*inspect.signature(pm.sample).parameters, "target_accept", "nuts"}
    if unknown := set(options) - (known - {"model", "var_names", "return_inferencedata", "kwargs"}):
        raise TypeError(f"`fit` takes no argument `{min(unknown)}`.")


def sample(model: pm.Model, start: Point, progressbar: bool, options: dict[str, Any]) -> xr.DataTree:
    """Return ``pm.sample(**options)``. Each chain gets its share of the cores for its BLAS threads."""
    available, options = numba.config.NUMBA_DEFAULT_NUM_THREADS, _DEFAULTS | options
    options["cores"] = min(options.get("cores") or available, options["chains"])
    options.setdefault("initvals", start)
    options.setdefault("quiet", not progressbar)
    theirs = {"step", "init", "trace", "callback"} & set(options) or options.get("backend") == "c"
    if options.setdefault("nuts_sampler", "pymc" if theirs else "nutpie") == "nutpie":
        options["compile_kwargs"] = {"jitter_rvs": set()} | options.get("compile_kwargs", {})
        options["nuts"] = {"adaptation": "low_rank"} | options.get("nuts", {})
    with blas_threads(available // options["cores"]):
        return pm.sample(model=model, progressbar=progressbar, **{"compute_convergence_checks": False} | options)


def convergence(idata: xr.DataTree) -> dict[str, float]:
    """Return the largest ``r_hat``, the smallest bulk ESS and the share of divergent draws."""
    posterior = idata["posterior"].to_dataset()
    flat = np.concatenate([v.to_numpy().reshape(*v.shape[:2], -1) for v in posterior.data_vars.values()], axis=-1)
    varying = xr.Dataset({"all": (("chain", "draw", "entry"), flat[..., np.ptp(flat, axis=(0, 1)) > 0])})
    usable = flat.shape[0] > 1 and flat.shape[1] > 3 and varying.sizes["entry"]
    return {
        "r_hat": float(azs.rhat(varying)["all"].max()) if usable else np.nan,
        "ess": float(azs.ess(varying)["all"].min()) if usable else np.nan,
        "divergent": float(idata["sample_stats"]["diverging"].mean()),
    }
