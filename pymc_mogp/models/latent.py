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
from pytensor.raise_op import CheckAndRaise

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import current_value, is_constant
from pymc_mogp.models.coords import labelled_dims
from pymc_mogp.models.data import Data
from pymc_mogp.models.means import Mean
from pymc_mogp.models.noise import Noise
from pymc_mogp.models.process import INVALID, Process, validity
from pymc_mogp.solvers.choice import Choice, Request, choose
from pymc_mogp.solvers.latent import STALE, linear_latent
from pymc_mogp.structure.layout import Layout
from pymc_mogp.structure.names import is_count
from pymc_mogp.structure.system import System, output_of
from pymc_mogp.structure.terms import Term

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
    [offset] = derive(partial(_offset, zlib.crc32(np.asarray(current_value(X)).tobytes())), [X])
    z = pm.Normal(name, offset, 1.0, shape=shape) - offset
    left = _STRIDE * pt.round(z.ravel()[0] / _STRIDE)
    return _checked(z, pt.eq(left, 0.0) | pt.any(abs(z - left) > 10), STALE)


def _checked(values: Variable, holds: Variable, message: str) -> Variable:
    """Return `values`, which raise unless `holds`. JAX drops assertions, so there they become NaN."""
    return CheckAndRaise(ValueError, message)(values + pt.switch(holds, 0.0, np.nan), holds)


def add_latent(
    name: str, data: Data, mean: Mean, terms: Sequence[Term], jitter: float, request: Request, dims: Any
) -> tuple[Process, Choice]:
    """Add the function at ``data.X`` to the present model, and return the process that observes it."""
    form, p = data.form, data.form.outputs
    system, layout = System(terms, p, data.centre), Layout(data.arrange, [data.X], data.points)
    # The solver sees no noise here, so a plain one stands in: only the kernels can be an obstacle.
    smooth = System([term for term in terms if not term.white], p, data.centre, pt.ones(p))
    choice, rows = choose(smooth, data.points, request, latent=True), form.symbolic_rows(data.X, "X")

    def normals(shape: tuple, kind: str = "rotated") -> Variable:
        return _normals(f"{name}_{kind}_", shape, data.X)

    [order] = layout.derive(lambda points: [points.cell_order])
    values = mean(rows)
    if system.groups:
        values += choice.solver.latent(layout, normals, jitter)[order]
    if system.linear.size:
        values += linear_latent(system.linear, layout, normals((system.linear.size,), "linear"), jitter)[order]
    if any(term.white for term in terms):
        nugget = system.variances[output_of(rows)] + system.extra(rows)
        values += pt.sqrt(nugget + np.float64(1e-300)) * normals((rows.shape[0],), "white")
    if current_value(valid := validity(system)) is None:  # a sampler must be able to step back from such a B
        values += pt.switch(pt.eq(valid, 0.0), 0.0, np.nan)
    elif not is_constant(valid):
        values = _checked(values, pt.eq(valid, 0.0), INVALID)
    model, length = pm.modelcontext(None), data.shape[0] if is_constant(data.X) else data.X.shape[0]
    if dims is None and form.wide and is_constant(data.X) and not is_count(data.labels):
        dims = labelled_dims(name, data.labels, model)
        model.add_coord(dims[0], range(length))
    f = pm.Deterministic(name, values.reshape(form.shape(length)), dims=dims)

    # Conditioning on f treats its jitter as noise.
    variances = sum(pt.diag(group.B) * group.variance(rows).mean() for group in system.kernels)
    noise = jitter * variances + np.float64(1e-200)
    return Process(replace(data, y=f), mean, terms, Noise(), noise, request), choice
