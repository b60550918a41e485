"""The coregionalized models: sums of ``B[o, o′] · k(x, x′)``.

Álvarez, Rosasco and Lawrence (2012), "Kernels for vector-valued functions: a review", describe both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.cov.coregionalized import Coregionalized
from pymc_mogp.cov.terms import Component, KernelReader, summands
from pymc_mogp.data.arrays import as_float, per_output
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.labels import labels_for, places
from pymc_mogp.models.coords import in_order
from pymc_mogp.models.coupling import Coupling, Given, Share
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.models.priors import Pooling
from pymc_mogp.solvers.request import Request

_AXES = {"B": 2, "W": 2, "kappa": 1, "rank": 0}


def _kernels(kernels: Any) -> list[Any]:
    listed = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    if not listed or not all(isinstance(kernel, pm.gp.cov.BaseCovariance) for kernel in listed):
        raise TypeError(f"Expected a `pm.gp.cov` kernel or a list of them, not {kernels!r}.")
    return listed if isinstance(kernels, list | tuple) else summands(kernels)


def _depth(value: Any) -> int:
    """Count axes. None and a `Coregion` stand for a whole entry, however many axes that has."""
    if isinstance(value, list | tuple):
        return 1 + max(map(_depth, value), default=0)
    return 2 if value is None or isinstance(value, Pooling | pm.gp.cov.Coregion) else np.ndim(value)


def _is_listed(name: str, value: Any) -> bool:
    """Say whether an argument holds one entry for each kernel."""
    return value is not None and _depth(value) > _AXES[name]


def _is_flat(value: Any, count: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == count and _depth(value) == 1


def _entries(name: str, value: Any, count: int) -> list[Any]:
    columns = name == "W" and isinstance(value, list | tuple) and all(hasattr(w, "ndim") for w in value)
    if not (columns or _is_listed(name, value)):
        return [value] * count
    length = len(value) if isinstance(value, list | tuple) else shape_of(as_float(value))[0]
    if length != count:
        raise ValueError(f"`{name}` lists {length} entries for {count} kernels.")
    return [value[q] for q in range(count)]


def _components(
    kernels: Sequence[Any],
    labels: tuple,
    given: dict[str, Any],
    each: bool,
    delays: Any,
    only: Any,
    name: str,
) -> list[Component]:
    """Pair the kernels with one ``B`` for `each`, or with one for all."""
    chosen = np.array(places(only, labels, "only"))
    given = {key: in_order(value, tuple(labels[j] for j in chosen), key) for key, value in given.items()}
    if each and len(kernels) > 1 and _is_flat(given["kappa"], len(kernels)):
        if len(chosen) == len(kernels):
            raise ValueError(
                "`kappa` could list the kernels or the outputs: give a list with one array for each kernel."
            )
        given["kappa"] = [[entry] for entry in given["kappa"]]
    entries = zip(*(_entries(key, given[key], len(kernels)) if each else [given[key]] for key in _AXES), strict=True)
    stated = [Given.read(B, W, kappa, rank, len(chosen)) for B, W, kappa, rank in entries]
    coupling = Coupling(name, labels, stated, chosen, each)
    lags = None if delays is None else per_output(in_order(delays, labels, "delays"), len(labels), "delays")
    return [Component(kernel, Share(coupling, q if each else 0), lags) for q, kernel in enumerate(kernels)]


class ICM(MultiOutputGP):
    """The intrinsic coregionalization model, ``B[o, o′] · k(x, x′)``.

    Without `B`, `W` or `kappa`, the library adds priors in units of each output's spread, and records
    ``{name}_B`` and ``{name}_corr``. They join the model with the data.

    Parameters
    ----------
    kernel : pm.gp.cov.Covariance
        Declared over the input columns, or over those and the index with `active_dims` that leave the index
        out. The summands of a sum are the components.
    num_outputs, means, solver
        As for `MultiOutputGP`.
    W, kappa : tensor_like, (p, r) and (p,), optional
        ``B = W Wᵀ + diag(kappa)``. The library supplies whichever is missing.
    B : tensor_like, (p, p), or cov.Graph, optional
    rank : int, optional
        The columns of a `W` that the library supplies. By default ``B`` has full rank, with an LKJ correlation.
    delays : tensor_like, (p,), optional
        Output ``j`` at time ``t`` reads the process at ``t − delays[j]``. For one input column.
    only : label or list of labels, optional
        The outputs that have this term; `B`, `W` and `kappa` then cover only those. Add it to another GP.
    name : str
        The prefix of the variables that the library adds.

    Examples
    --------
    >>> with pm.Model():
    ...     gp = ICM(pm.gp.cov.Matern32(1, pm.Gamma("ls", 2, 1)), ["low", "high"])
    ...     y = gp.marginal_likelihood("y", [0, 1, 2], [[3, 9], [4, np.nan], [2, 8]])
    """

    def __init__(
        self,
        kernel: Any,
        num_outputs: Any,
        *,
        means: Any = None,
        W: Any = None,
        kappa: Any = None,
        B: Any = None,
        rank: int | None = None,
        delays: Any = None,
        only: Any = None,
        name: str = "ICM",
        solver: str | Request = "auto",
    ) -> None:
        labels = labels_for(num_outputs, means, B, W, kappa, delays, implied=only is None)
        given = {"B": B, "W": W, "kappa": kappa, "rank": rank}
        components = _components(_kernels(kernel), labels, given, False, delays, only, name)
        super().__init__(Coregionalized(components, len(labels)), labels, means=means, solver=solver)


class LCM(MultiOutputGP):
    """The linear coregionalization model, ``Σ_q B_q[o, o′] · k_q(x, x′)``.

    The arguments are those of `ICM`. `kernels` is a list, and `B`, `W`, `kappa` and `rank` take one entry for
    each kernel, where None leaves it to the library. Term ``q`` has the free variables ``{name}_{q}_…``;
    ``{name}_B`` and ``{name}_corr`` have a first axis, ``component``.

    Examples
    --------
    >>> with pm.Model():
    ...     gp = LCM([pm.gp.cov.Matern12(1, 0.5), pm.gp.cov.ExpQuad(1, 5.0)], 2, rank=[None, 1])
    ...     y = gp.marginal_likelihood("y", [0, 1, 2], [[3, 9], [4, np.nan], [2, 8]])
    """

    def __init__(
        self,
        kernels: Any,
        num_outputs: Any,
        *,
        means: Any = None,
        W: Any = None,
        kappa: Any = None,
        B: Any = None,
        rank: Any = None,
        delays: Any = None,
        only: Any = None,
        name: str = "LCM",
        solver: str | Request = "auto",
    ) -> None:
        labels = labels_for(num_outputs, means, B, W, kappa, delays, implied=only is None)
        given = {"B": B, "W": W, "kappa": kappa, "rank": rank}
        components = _components(_kernels(kernels), labels, given, True, delays, only, name)
        super().__init__(Coregionalized(components, len(labels)), labels, means=means, solver=solver)


class MultiOutputMarginal(MultiOutputGP):
    """A sum of kernels that share one ``B``, of rank 1 plus a diagonal by default.

    Parameters
    ----------
    kernels : list of pm.gp.cov.Covariance
        The components.
    input_dim : int, optional
        The number of stacked columns, the index included.
    active_dims : list of one int, optional
        The index column; the last by default.
    num_outputs : int or list
        As for `MultiOutputGP`. It may be left out if `B`, `W` or `kappa` shows it.
    means, W, kappa, B, rank, name, solver
        As for `ICM`. With a list of `B`, `W`, `kappa` or `rank`, each kernel has its own ``B``, as in `LCM`.

    Examples
    --------
    >>> X, y, _ = build_XY([[0, 1, 2], [0, 2]], [[3, 4, 2], [9, 8]])
    >>> with pm.Model():
    ...     gp = MultiOutputMarginal(kernels=[pm.gp.cov.ExpQuad(2, 1.0, active_dims=[0])], input_dim=2, num_outputs=2)
    ...     y = gp.marginal_likelihood("y", X, y, noise=0.1)
    """

    def __init__(
        self,
        means: Any = None,
        kernels: Any = (),
        input_dim: int | None = None,
        active_dims: Sequence[int] | None = None,
        num_outputs: Any = None,
        W: Any = None,
        kappa: Any = None,
        B: Any = None,
        *,
        rank: Any = 1,
        name: str = "ICM",
        solver: str | Request = "auto",
    ) -> None:
        given, listed = {"B": B, "W": W, "kappa": kappa, "rank": rank}, _kernels(kernels)
        each = any(_is_listed(key, value) for key, value in given.items())
        if num_outputs is None:
            shown = (_entries(key, given[key], len(listed))[0] if each else given[key] for key in ("B", "W", "kappa"))
            shapes = (shape_of(as_float(getattr(value, "B", value))) for value in shown if value is not None)
            num_outputs = next((shape[0] for shape in shapes if shape), None)
        labels = labels_for(num_outputs, means, B, W, kappa)
        index, *more = np.atleast_1d(-1 if active_dims is None else active_dims).tolist()
        if more or (input_dim is not None and not -input_dim <= index < input_dim):
            raise ValueError(f"`active_dims` must name the one column that holds the output index, not {active_dims}.")
        index = -1 if input_dim is not None and index == input_dim - 1 else index
        if input_dim is not None and input_dim > 1 and len(labels) > 1:
            reader = KernelReader(InputFormat(len(labels), input_dim - 1, indexed=True, index_column=index), None)
            for kernel in listed:
                reader.of_inputs(kernel)
        components = _components(listed, labels, given, each, None, None, name)
        super().__init__(Coregionalized(components, len(labels), index, input_dim), labels, means=means, solver=solver)
