"""A vector field's graph, compiled to the two functions that an ODE's filter calls.

Both take pointers to ``z = (u, t)``, `theta`, `fixed`, `seed` and `out`. The forward one writes ``f`` and then
``J = ∂f/∂u``. The reverse one reads their cotangents from `seed`, and writes the gradients in ``u`` and `theta`.
"""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core.ccallback import CFunc
from pytensor.graph import Variable, graph_replace
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache

from pymc_mogp.backends.cache import compile_cached, fingerprint
from pymc_mogp.backends.scalar.program import SIGNATURE, Program, export
from pymc_mogp.backends.scalar.unroll import Expression, pull_back, unroll

_TEMPLATE = """
def field(z, theta, fixed, seed, out):
    try:
        {body}
    except Exception:
        for k in range({count}):
            out[k] = nan
"""

Code = tuple[list[str], dict[str, Callable], list[str | None]]
"""Statements, the functions that they call, and those functions' cache keys."""

_LOADED: dict[str, CFunc] = {}


class Function(NamedTuple):
    """A compiled function, which the linker knows as `symbol`."""

    symbol: str
    address: int


class CompiledField:
    """The graph `f`, of `inputs`: the vectors ``z``, `theta` and `fixed`. It compiles on first use."""

    def __init__(self, inputs: Sequence[Variable], f: Variable) -> None:
        self.inputs, self.f, self.outputs = list(inputs), f, inputs[0].type.shape[0] - 1

    def __reduce__(self) -> tuple:
        return CompiledField, (self.inputs, self.f)

    def __repr__(self) -> str:
        return f"{self.forward.symbol} {self.reverse.symbol}"

    @functools.cached_property
    def forward(self) -> Function:
        """Gives ``f`` and ``J``."""
        return self._compile(False, self.outputs * (self.outputs + 1))

    @functools.cached_property
    def reverse(self) -> Function:
        """Pulls their cotangents back."""
        return self._compile(True, self.outputs + self.inputs[1].type.shape[0])

    def _compile(self, reverse: bool, count: int) -> Function:
        try:
            lines, scope, keys = self._scalar_code(reverse)
        except NotImplementedError:
            lines, scope, keys = self._tensor_code(reverse, count)
        text = _TEMPLATE.format(body="\n        ".join(lines), count=count)
        key = fingerprint(compile_cached, text, SIGNATURE, [key or uuid.uuid4() for key in keys])

        def jit(function: Callable, cache: bool) -> CFunc:
            return numba.cfunc(SIGNATURE, cache=cache and all(keys), error_model="numpy")(function)

        if key not in _LOADED:
            _LOADED[key] = compile_cached(text, "field", scope | {"nan": np.nan, "carray": numba.carray}, key, jit)
            export(f"pymc_mogp_{key}", _LOADED[key].address)
        return Function(f"pymc_mogp_{key}", _LOADED[key].address)

    def _scalar_code(self, reverse: bool) -> Code:
        leaves = [[Expression((place, k)) for k in range(x.type.shape[0])] for place, x in enumerate(self.inputs)]
        p = self.outputs
        z, theta, _ = leaves
        f = list(unroll(self.f, dict(zip(self.inputs, leaves, strict=True))))
        values = f + [entry for value in f for entry in pull_back([value], [1.0], z[:p])]
        seed = [Expression((3, k)) for k in range(len(values))]
        function, keys = Program(pull_back(values, seed, z[:p] + theta) if reverse else values).compile()
        return ["program(z, theta, fixed, seed, out)"], {"program": function}, keys

    def _tensor_code(self, reverse: bool, count: int) -> Code:
        z, theta, _ = self.inputs
        p = self.outputs
        u, seed = pt.tensor(shape=(p,), dtype="float64"), pt.tensor(shape=(p * (p + 1),), dtype="float64")
        t = pt.tensor(shape=(1,), dtype="float64")
        f = graph_replace(self.f, {z: pt.concatenate([u, t])}, strict=False)
        J = pytensor.gradient.jacobian(f, u, disconnected_inputs="ignore", vectorize=True)
        result = pt.concatenate([f, J.ravel()])
        if reverse:
            result = pt.concatenate(pytensor.grad(result @ seed, [u, theta], disconnected_inputs="ignore"))
        inputs = [u, t, *self.inputs[1:], seed]
        graph = pytensor.function(inputs, [result], mode="NUMBA", on_unused_input="ignore").maker.fgraph
        function, key = numba_funcify_ensure_cache(graph)
        views = [
            f"carray({name}, {x.type.shape})" for name, x in zip(["theta", "fixed", "seed"], inputs[2:], strict=True)
        ]
        call = f"result = graph(carray(z, {p}), carray(z, {p + 1})[{p}:], {', '.join(views)})[0]"
        return [call, f"for k in range({count}):", "    out[k] = result[k]"], {"graph": function}, [key]
