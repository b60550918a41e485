"""A model's matrices ``B``: checked where the user gives them, and made from the data's spread where not."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value, is_constant, shape_of
from pymc_mogp.cov.matrices import checked_covariance
from pymc_mogp.data.arrays import as_float, per_output
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.models.coords import add_coord, output_dims
from pymc_mogp.models.priors import Pooling, full_rank, half_normal, loadings, pooled


@dataclass(frozen=True, eq=False)
class Given:
    """What the user says of one ``B``."""

    B: Variable | None
    W: Variable | None
    kappa: Variable | None
    rank: int | None
    pooling: Pooling | None = None

    @classmethod
    def read(cls, B: Any, W: Any, kappa: Any, rank: Any, p: int) -> Given:
        """Check the arguments for `p` outputs."""
        if rank is not None and not (isinstance(rank, Integral) and 1 <= int(rank) <= p):
            raise ValueError(f"`rank` must be None or a whole number from 1 to {p}, not {rank!r}.")
        if isinstance(B, Pooling):
            return cls(None, None, None, None, B)
        if B is not None:
            if W is not None or kappa is not None:
                raise ValueError("Give either `B`, or `W` and `kappa`, not both.")
            matrix = B.B if isinstance(B, pm.gp.cov.Coregion) else B
            return cls(checked_covariance(matrix, p, "`B`"), None, None, None)
        if W is not None:
            W = as_float(W)
            if W.ndim not in (1, 2) or shape_of(W)[0] != p:
                raise ValueError(f"`W` must have shape ({p}, rank), one row an output, not {shape_of(W)}.")
            W = W if W.ndim == 2 else W[:, None]
        if kappa is not None:
            kappa = per_output(kappa, p, "kappa")
            if (known := current_value(kappa)) is not None and (known < 0).any():
                raise ValueError(f"`kappa` holds variances, so it cannot be {known.min():g}.")
        return cls(None, W, kappa, None if rank is None else int(rank))

    @property
    def complete(self) -> bool:
        """Whether no prior is needed."""
        return self.B is not None or (self.W is not None and self.kappa is not None)

    @property
    def adds_variables(self) -> bool:
        """Whether the library makes a ``B`` that varies, and so records it."""
        return self.B is None and not (self.complete and is_constant(self.W) and is_constant(self.kappa))

    def matrix(self, name: str, priors: DefaultPriors, dim: str) -> Variable:
        """Return ``B``, adding any missing prior to the present model."""
        if self.B is not None:
            return self.B
        W, kappa, p = self.W, self.kappa, len(priors.labels)
        if self.pooling:
            B = pooled(name, priors, dim, self.pooling)
        elif W is None and kappa is None and self.rank is None:
            B = full_rank(name, priors, dim)
        else:
            W = loadings(name, priors, self.rank or 1, dim) if W is None else W
            kappa = half_normal(f"{name}_kappa", np.square(priors.spread), priors, dim) if kappa is None else kappa
            B = pt.dot(W, W.T) + np.eye(p) * kappa
        return checked_covariance(B, p, "`W @ W.T + diag(kappa)`")


class Coupling:
    """The matrices of one model, which cover the outputs numbered in `chosen` and are zero elsewhere.

    Their priors join the model when the first matrix is asked for, which is when the data are known.
    """

    def __init__(self, name: str, labels: tuple, given: Sequence[Given], chosen: np.ndarray, stacked: bool) -> None:
        self.name, self.labels, self.given, self.chosen, self.stacked = name, labels, given, chosen, stacked
        self.complete = all(part.complete for part in given)
        self.has_loadings = any(g.B is None and g.W is None and (g.rank or g.kappa is not None) for g in given)
        """Whether the library supplies a `W`."""
        self.is_pooled = any(part.pooling for part in given)
        self.model: pm.Model = pm.Model.get_context(error_if_none=False)
        if self.model is None and not self.complete:
            raise TypeError("The library adds priors for `B`, so create the GP inside a `with pm.Model():` block.")
        self.matrices: list[Variable] = []
        self.priors: DefaultPriors | None = None
        self.recorded: Variable | None = None

    def matrix(self, index: int, priors: DefaultPriors | None) -> Variable:
        """Return one of the matrices."""
        taken_back = self.recorded is not None and self.model.named_vars.get(self.recorded.name) is not self.recorded
        if not self.matrices or taken_back:
            self.priors = priors or DefaultPriors.standard(self.labels)
            self.matrices = self._create(self.priors)
        elif not self.complete and self.priors and not self.priors.count and priors and priors.count:
            raise ValueError(
                f"The priors of `{self.name}` were fixed at unit scale when its `cov_func` was evaluated or its "
                "`prior` was called. Call `marginal_likelihood` first, so that they follow the data."
            )
        return self.matrices[index]

    def _create(self, priors: DefaultPriors) -> list[Variable]:
        model, p = self.model, len(self.labels)
        if model is not None and any(part.adds_variables for part in self.given):
            with model:
                matrices = self._add_to(model, priors)
        else:
            matrices = [part.matrix(self.name, priors.of_outputs(self.chosen), "") for part in self.given]
        if np.array_equal(self.chosen, np.arange(p)):
            return matrices
        embedding = np.eye(p)[:, self.chosen]
        return [pt.dot(pt.dot(embedding, B), embedding.T) for B in matrices]

    def _add_to(self, model: pm.Model, priors: DefaultPriors) -> list[Variable]:
        """Add the priors, ``{name}_B`` and ``{name}_corr``. A name that is taken gets a number."""
        names = (self.name if k == 1 else f"{self.name}{k}" for k in itertools.count(1))
        name = next(n for n in names if model.name_for(f"{n}_B") not in model.named_vars)
        output_dims(model, priors.labels, name)  # the plain names are for all outputs
        own = priors.of_outputs(self.chosen)
        dims: tuple[str, ...] = output_dims(model, own.labels, name)
        prefixes = [f"{name}_{q}" if self.stacked else name for q in range(len(self.given))]
        matrices = [g.matrix(prefix, own, dims[0]) for g, prefix in zip(self.given, prefixes, strict=True)]
        B = pt.stack(matrices) if self.stacked else matrices[0]
        if self.stacked:
            dims = (add_coord(model, "component", tuple(range(len(matrices))), name), *dims)
        identity = np.eye(len(self.chosen), dtype=bool)
        sd = pt.sqrt(pt.sum(B * identity, axis=-1))
        self.recorded = recorded = pm.Deterministic(f"{name}_B", B, dims=dims)
        pm.Deterministic(f"{name}_corr", pt.switch(identity, 1.0, B / (sd[..., None] * sd[..., None, :])), dims=dims)
        return [recorded[q] for q in range(len(matrices))] if self.stacked else [recorded]


@dataclass(frozen=True, eq=False)
class Share:
    """One matrix of a `Coupling`, as a component's `Mixing`."""

    coupling: Coupling
    index: int

    def matrix(self, priors: DefaultPriors | None) -> Variable:
        """Return the matrix."""
        return self.coupling.matrix(self.index, priors)
