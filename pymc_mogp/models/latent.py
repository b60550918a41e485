"""The latent function as a model variable, for any likelihood."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import current_value, is_constant, known_value
from pymc_mogp.cov.coregionalized import Coregionalized
from pymc_mogp.cov.mean import Mean
from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.cov.terms import Term, reads_index
from pymc_mogp.data.arrays import as_data, asserted
from pymc_mogp.data.format import output_of
from pymc_mogp.data.labels import as_pandas, is_count
from pymc_mogp.data.observations import Observations
from pymc_mogp.models.coords import labelled_dims
from pymc_mogp.models.marginal import INVALID, MarginalGP, validity
from pymc_mogp.models.noise import Noise
from pymc_mogp.solvers.base import Solver
from pymc_mogp.solvers.latent import STALE, linear_latent
from pymc_mogp.solvers.request import Request

_STRIDE = 1e4


def _offset(first: int, X: np.ndarray) -> list[np.ndarray]:
    """Return 0 for the inputs whose checksum is `first`, and for any others a multiple of `_STRIDE` of their own."""
    checksum = zlib.crc32(X.tobytes())
    return [np.array(0.0 if checksum == first else _STRIDE * (1 + checksum % 997))]


def _normals(name: str, shape: tuple, X: Variable) -> Variable:
    """Add standard normal variables that belong to the inputs `X`, and return them.

    With other inputs they would give a wrong function in silence, also inside PyMC's own predictive samplers. Those see
    only the variables' values. So once `X` has been set to other inputs, the values carry an offset that tells which.
    """
    if is_constant(X):
        return pm.Normal(name, 0.0, 1.0, shape=shape)
    [offset] = derive(partial(_offset, zlib.crc32(np.asarray(known_value(X)).tobytes())), [X])
    z = pm.Normal(name, offset, 1.0, shape=shape) - offset
    left = _STRIDE * pt.round(z.ravel()[0] / _STRIDE)
    return asserted(z, pt.eq(left, 0.0) | pt.any(abs(z - left) > 10), STALE)


class LatentGP(MarginalGP):
    """A GP that observes the function itself, which `source` has put into the model. Its jitter counts as noise."""

    def __init__(self, f: Variable, structure: GPStructure, source: Solver, jitter: float, request: Request) -> None:
        variances = sum(pt.diag(group.B) * group.variance(source.rows).mean() for group in structure.kernels)
        noise = jitter * variances + np.float64(1e-200)
        super().__init__(replace(source.observations, y=f), structure.mean, structure.terms, Noise(), noise, request)
        self.noiseless, self.source = structure, source

    @property
    def checked_structure(self) -> GPStructure:
        return self.noiseless


def read_latent(kernel: Coregionalized, labels: tuple, X: Any, axes: int | None) -> Observations:
    """Check the inputs of `prior`. The format follows from the result's `axes`, or else from the kernels."""
    p, columns = len(labels), kernel.columns
    value = as_data(as_pandas(X), "X")[1]
    width = value.shape[-1] if value.ndim > 1 else 1
    wide = axes == 2 if axes else p > 1 and (width == 1 or width < columns.stacked_width)
    form = columns.format_of(X, p, wide)
    inputs, matrix = form.read(X, "X")
    if wide and not axes and width > 1 and set(np.unique(matrix[:, columns.index_column])) == set(range(p)):
        first = next(part.kernel for part in kernel.components if isinstance(part.kernel, pm.gp.cov.Covariance))
        error = reads_index(first, replace(form, columns=width - 1))
        raise ValueError(f"{error} If that column really is an input, pass shape={form.shape(len(matrix))}.")
    return replace(Observations.of(form, labels, inputs, pt.constant(np.zeros(form.shape(len(matrix))))), latent=True)


def add_latent(
    name: str,
    data: Observations,
    mean: Mean,
    terms: Sequence[Term],
    jitter: float,
    request: Request,
    dims: tuple | None,
) -> LatentGP:
    """Add the function at ``data.X`` to the present model, and return the GP that observes it."""
    form, p = data.form, data.form.outputs
    structure = GPStructure(terms, p, data.centre, mean=mean)
    request = request.settle(structure, data)
    # The solver sees no noise here, so a plain one stands in: only the kernels can be an obstacle.
    smooth = GPStructure([term for term in terms if not term.white], p, data.centre, pt.ones(p))
    solver = request.resolve(smooth, data, latent=True)

    def normals(shape: tuple, kind: str = "rotated") -> Variable:
        return _normals(f"{name}_{kind}_", shape, data.X)

    [order] = data.derive(lambda points: [points.cell_order])
    rows = form.symbolic_rows(data.X, "X")
    values = mean(rows)
    if structure.groups:
        values += solver.latent(normals, jitter)[order]
    if structure.linear.size:
        values += linear_latent(structure.linear, data, normals((structure.linear.size,), "linear"), jitter)[order]
    if any(term.white for term in terms):
        nugget = structure.variances[output_of(rows)] + structure.noise_per_value(rows)
        values += pt.sqrt(nugget + np.float64(1e-300)) * normals((rows.shape[0],), "white")
    valid = validity(structure)
    if current_value(valid) is None:  # a sampler must be able to step back from such a B
        values += pt.switch(pt.eq(valid, 0.0), 0.0, np.nan)
    elif not is_constant(valid):
        values = asserted(values, pt.eq(valid, 0.0), INVALID)
    model = pm.modelcontext(None)
    length = data.shape[0] if is_constant(data.X) else data.X.shape[0]
    if dims is None and form.wide and is_constant(data.X) and not is_count(data.labels):
        dims = labelled_dims(name, data.labels, model)
        model.add_coord(dims[0], range(length))
    f = pm.Deterministic(name, values.reshape(form.shape(length)), dims=dims)
    return LatentGP(f, structure, solver, jitter, request)
