"""NUTS from the optimum: the scales on which it moves, and the cores that it takes."""

import inspect
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.transforms import LogExpM1
from pymc.logprob.transforms import Transform
from pymc.model.transform.conditioning import change_value_transforms
from pytensor.graph import Variable
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_mogp.backends import machine
from pymc_mogp.models.coregion import LCM
from pymc_mogp.workflow.report import Diagnostics


class Softplus(LogExpM1):
    """A map to positive values that is logarithmic below `knee` and linear above it.

    Where the data cannot tell the noise from zero, its logarithm has a long tail that ends at a wall, and NUTS
    mixes slowly. On this scale the posterior is close to normal.
    """

    name = "softplus"

    def __init__(self, knee: np.ndarray) -> None:
        self.knee = knee

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return super().forward(value / self.knee)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.knee * super().backward(value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return np.log(self.knee) + super().log_jac_det(value)


class KeepOrder(Transform):
    """Length scales, ``(Q, d)``, of which the first `count` keep the order of `start` along each input.

    Two terms that swap their scales are nearly the same model, in another mode. Chains cross between such modes
    too rarely to converge.
    """

    name = "order"

    def __init__(self, start: np.ndarray, count: int) -> None:
        rows, self.columns = np.meshgrid(*map(np.arange, start.shape), indexing="ij")
        self.order = np.vstack([start[:count].argsort(axis=0), rows[count:]])
        self.is_gap = (rows > 0) & (rows < count)
        self.accumulate = np.eye(len(start))
        self.accumulate[:count, :count] = np.tri(count)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        steps = pt.dot(np.linalg.inv(self.accumulate), pt.log(value)[self.order, self.columns])
        gaps = pt.maximum(steps, 1e-3)
        return pt.switch(self.is_gap, gaps + pt.log1mexp(-gaps), steps)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.exp(self._logs(value))[self.order.argsort(axis=0), self.columns]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._logs(value) - self.is_gap * pt.softplus(-value)

    def _logs(self, value: Variable) -> Variable:
        return pt.dot(self.accumulate, pt.switch(self.is_gap, pt.softplus(value), value))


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
