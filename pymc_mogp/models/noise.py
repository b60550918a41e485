"""Observation noise, as the user states it or as the library supplies it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.gp.cov import BaseCovariance
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.cov.factors import subkernels
from pymc_mogp.cov.matrices import checked_covariance
from pymc_mogp.cov.terms import KernelReader, Term
from pymc_mogp.cov.traits import traits
from pymc_mogp.data.arrays import per_output
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.models.coords import in_order, output_dims
from pymc_mogp.models.priors import Pooling, half_normal, pooled_parts, pooled_scales

NUGGET = -2
"""The component of noise that has a `SameGroup` factor. Unlike other noise, new values share it with the data."""


@dataclass(frozen=True, eq=False)
class Noise:
    """Independent `variances`, ``(p,)``, a `covariance` among outputs, ``(p, p)``, and a kernel's `terms`."""

    variances: Variable | None = None
    covariance: Variable | None = None
    terms: list[Term] = field(default_factory=list)


def check_jitter(jitter: float) -> None:
    """Raise unless `jitter` can be a variance."""
    if not 0 <= jitter < np.inf:
        raise ValueError(f"`jitter` must be finite and not negative, not {jitter}.")


def noise_or_sigma(noise: Any, sigma: Any) -> Any:
    """Return whichever of the two names for the noise was given."""
    if noise is not None and sigma is not None:
        raise ValueError("`noise` and `sigma` are two names for one argument: give only one.")
    return sigma if noise is None else noise


def standard_deviations(noise: Any, outputs: int) -> Variable:
    """Return `noise`, checked, as a tensor of shape ``(p,)``."""
    try:
        sd = per_output(noise, outputs, "noise")
    except ValueError as error:
        raise ValueError(f"{error} Use `yerr=` for error bars, and `noise_cov=` for a matrix.") from None
    if (known := current_value(sd)) is not None and (known < 0).any():
        raise ValueError(f"`noise` is a standard deviation, so it cannot be {known.min():g}.")
    return sd


def _terms(kernel: BaseCovariance, reader: KernelReader) -> list[Term]:
    def is_nugget(term: Term) -> bool:
        return not term.white and any(traits(part).nugget for f in term.factors for part in subkernels(f.kernel))

    return [replace(term, component=NUGGET) if is_nugget(term) else term for term in reader.kernel(kernel)]


def read_noise(noise: Any, noise_cov: Any, labels: tuple, reader: KernelReader) -> Noise:
    """Return the noise that a user states."""
    p = len(labels)
    noise, noise_cov = in_order(noise, labels, "noise"), in_order(noise_cov, labels, "noise_cov")
    covariance = None if noise_cov is None else checked_covariance(noise_cov, p, "`noise_cov`")
    if isinstance(noise, BaseCovariance):
        return Noise(None, covariance, _terms(noise, reader))
    return Noise(None if noise is None else standard_deviations(noise, p) ** 2, covariance)


def default_noise(name: str, priors: DefaultPriors) -> Noise:
    """Add ``{name}_noise``, half-normal on the scale of each output's spread, to the present model."""
    dim = output_dims(pm.modelcontext(None), priors.labels, name)[0]
    spread = np.array(priors.spread)
    sd = half_normal(f"{name}_noise", priors.noise_sd * spread, priors, dim)
    return Noise(sd**2 + np.square(priors.noise_floor * spread))


@dataclass(frozen=True, eq=False)
class PooledNoise:
    """In place of `noise`: sds that are pooled, and whose common part is shared wherever a `nugget` kernel is 1."""

    pooling: Pooling | None
    """None leaves it to `default_noise`."""
    nugget: BaseCovariance | None

    def add(self, name: str, priors: DefaultPriors, reader: KernelReader) -> Noise:
        """Add ``{name}_noise`` and the variables behind it to the present model, which must have its first ``B``."""
        if self.pooling is None:
            return default_noise(name, priors)
        dims, name = output_dims(pm.modelcontext(None), priors.labels, name), f"{name}_noise"
        floor = np.square(np.multiply(priors.noise_floor, priors.spread))
        if self.nugget is None:
            sd = pooled_scales(name, priors, self.pooling)[1]
            return Noise(pm.Deterministic(name, sd, dims=dims[0]) ** 2 + floor)
        common, own = pooled_parts(name, priors, self.pooling)
        pm.Deterministic(name, pt.sqrt(common[np.diag_indices(len(floor))] + own), dims=dims[0])
        common = pm.Deterministic(f"{name}_B", common, dims=dims)
        return Noise(own + floor, None, [replace(term, B=common) for term in _terms(self.nugget, reader)])
