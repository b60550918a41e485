"""Writing a graph down as a `Tape`.

Whatever does not depend on the inputs is computed now. Each other tensor becomes an array of *places* in the tape's
memory, so that indexing, reshaping and broadcasting happen now as well, on those.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i

from pymc_mogp.backends.evaluate import known_value
from pymc_mogp.backends.interpret import MOVES, perform
from pymc_mogp.backends.ops import LogDensityOp, RoutineOp
from pymc_mogp.backends.tape import player as code
from pymc_mogp.backends.tape.tape import Call, Stretch, Tape
from pymc_mogp.backends.twin import Enter, Exit

_LARGEST = 2**20  # numbers in memory, beyond which whole arrays at a time are faster


class Places(np.ndarray):
    """For each entry of a tensor, where it lies in memory."""


type Emit = Callable[..., Places]

_PLAIN = {
    **{ps.Sub: code.SUB, ps.TrueDiv: code.DIV, ps.Pow: code.POW, ps.LT: code.LESS, ps.LE: code.AT_MOST},
    **{ps.EQ: code.EQUAL, ps.Exp: code.EXP, ps.Expm1: code.EXPM1, ps.Log: code.LOG, ps.Log1p: code.LOG1P},
    **{ps.Sqrt: code.SQRT, ps.Abs: code.ABS, ps.Sin: code.SIN, ps.Cos: code.COS, ps.Sinh: code.SINH},
    **{ps.Tanh: code.TANH, ps.Sigmoid: code.SIGMOID, ps.Softplus: code.SOFTPLUS},
}
_ASSOCIATIVE = {
    **{ps.Add: code.ADD, ps.Mul: code.MUL, ps.Maximum: code.MAX, ps.Minimum: code.MIN},
    **{ps.OR: code.MAX, ps.AND: code.MIN},
}
_DERIVED: dict[type, Emit] = {
    ps.Neg: lambda emit, x: emit(code.MUL, x, -1.0),
    ps.Sqr: lambda emit, x: emit(code.MUL, x, x),
    ps.Reciprocal: lambda emit, x: emit(code.DIV, 1.0, x),
    ps.GT: lambda emit, x, y: emit(code.LESS, y, x),
    ps.GE: lambda emit, x, y: emit(code.AT_MOST, y, x),
    ps.NEQ: lambda emit, x, y: emit(code.SUB, 1.0, emit(code.EQUAL, x, y)),
    ps.Invert: lambda emit, x: emit(code.SUB, 1.0, x),
    ps.IsNan: lambda emit, x: emit(code.SUB, 1.0, emit(code.EQUAL, x, x)),
    ps.IsInf: lambda emit, x: emit(code.EQUAL, emit(code.ABS, x), np.inf),
    ps.Switch: lambda emit, test, x, y: emit(code.SWITCH, x, y, test),
    ps.Clip: lambda emit, x, low, high: emit(code.MIN, emit(code.MAX, x, low), high),
    ps.Log1mexp: lambda emit, x: emit(code.LOG, emit(code.MUL, emit(code.EXPM1, x), -1.0)),
}


def _varies(array: object) -> bool:
    return isinstance(array, Places)


class _Recorder:
    def __init__(self) -> None:
        self.size, self.listed = 0, 0
        self.rows: list[tuple[int, ...]] = []
        self.words: list[np.ndarray] = [np.zeros(0, np.int64)]
        self.constants: dict[bytes, int] = {}
        self.written: dict[tuple, int] = {}
        self.calls: list[Call] = []

    def graph(self, outputs: Sequence[Variable], given: Mapping[Variable, np.ndarray]) -> list[np.ndarray]:
        """Return the values or the places of `outputs`."""
        known = dict(given)

        def value(variable: Variable) -> np.ndarray:
            return known[variable] if variable in known else known_value(variable)

        for node in toposort(outputs, blockers=list(given)):
            known.update(zip(node.outputs, self.node(node, list(map(value, node.inputs))), strict=True))
        return list(map(value, outputs))

    def node(self, node: Apply, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        op = node.op
        if isinstance(op, OpFromGraph):
            return self.graph(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if isinstance(op, Enter | Exit):
            return inputs[:1]
        if isinstance(op, CheckParameterValue):
            valid = functools.reduce(functools.partial(self.emit, code.MIN), inputs[1:])
            return [self.emit(code.SWITCH, inputs[0], -np.inf, valid)]
        if isinstance(op, Shape | Shape_i) or not any(map(_varies, inputs)):
            return perform(node, [np.asarray(x) if _varies(x) else x for x in inputs])
        if isinstance(op, Elemwise):
            return [self.elementwise(node, inputs)]
        if isinstance(op, CAReduce) and type(op.scalar_op) in _ASSOCIATIVE:
            return [self.reduce(_ASSOCIATIVE[type(op.scalar_op)], inputs[0], op.axis)]
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
            return [self.dot(*inputs)]
        if isinstance(op, CumOp) and op.mode == "add":
            return [self.accumulate(inputs[0], op.axis)]
        if isinstance(op, RoutineOp):
            return self.call(node, inputs)
        return self.move(node, inputs)

    def move(self, node: Apply, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        op = node.op
        if isinstance(op, basic.MakeVector | basic.Join):
            parts = [self.place(x) for x in inputs]
            return [(np.concatenate(parts, op.axis) if isinstance(op, basic.Join) else np.stack(parts)).view(Places)]
        if isinstance(op, ViewOp | basic.ScalarFromTensor | basic.TensorFromScalar):
            return inputs
        count = MOVES.get(type(op), 0)
        adds = isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor) and not op.set_instead_of_inc
        if adds or any(map(_varies, inputs[count:])):
            raise NotImplementedError(op)
        moved = perform(node, [*(np.asarray(self.place(x)) for x in inputs[:count]), *inputs[count:]])
        return [np.asarray(places, np.int64).view(Places) for places in moved]

    def elementwise(self, node: Apply, inputs: list[np.ndarray]) -> np.ndarray:
        kind, dtypes = type(node.op.scalar_op), {x.dtype for x in node.inputs}
        if kind is ps.Second:
            return np.broadcast_to(inputs[1], np.broadcast(*inputs).shape, subok=True)
        if kind is ps.Identity or (kind is ps.Cast and (node.outputs[0].dtype == "float64" or dtypes == {"bool"})):
            return inputs[0]
        logical = kind in (ps.AND, ps.OR, ps.Invert)
        if (logical and dtypes != {"bool"}) or (kind in (ps.Add, ps.Sub) and node.outputs[0].dtype == "bool"):
            raise NotImplementedError(kind)
        if kind is ps.Pow and not _varies(inputs[1]) and inputs[1].size == 1 and inputs[1].item() == 2:
            return self.emit(code.MUL, inputs[0], inputs[0])
        if kind in _ASSOCIATIVE:
            return functools.reduce(functools.partial(self.emit, _ASSOCIATIVE[kind]), inputs)
        if kind in _PLAIN:
            return self.emit(_PLAIN[kind], *inputs)
        if kind in _DERIVED:
            return _DERIVED[kind](self.emit, *inputs)
        raise NotImplementedError(kind)

    def reduce(self, op: int, array: np.ndarray, axes: Sequence[int] | None) -> np.ndarray:
        """Combine the two halves, until one row is left."""
        axes = range(array.ndim) if axes is None else axes
        if not array.size:
            raise NotImplementedError("an empty reduction")
        array = np.moveaxis(array, axes, range(len(axes)))
        rows = array.reshape(-1, *array.shape[len(axes) :])
        while len(rows) > 1:
            half = len(rows) // 2
            rows = np.concatenate([self.emit(op, rows[:half], rows[half : 2 * half]), rows[2 * half :]]).view(Places)
        return rows.reshape(rows.shape[1:])

    def accumulate(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Add to each row the sum so far of the one before, then two before, four before and so on."""
        rows, shift = np.moveaxis(array, axis, 0), 1
        while shift < len(rows):
            rows = np.concatenate([rows[:shift], self.emit(code.ADD, rows[shift:], rows[:-shift])]).view(Places)
            shift *= 2
        return np.moveaxis(rows, 0, axis)

    def dot(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        if not (A.ndim == B.ndim == 2 and A.size and B.size):
            raise NotImplementedError("a product of stacks")
        a, b, result = self.stretch(A).start, self.stretch(B).start, self.new((len(A), B.shape[1]))
        self.rows.append((code.DOT, len(A), result.item(0), a, len(B), b, B.shape[1], 0, 0))
        return result

    def call(self, node: Apply, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
        op, varying = node.op, [k for k, x in enumerate(inputs) if _varies(x)]
        has_gradient = isinstance(op, LogDensityOp)
        shapes = [result.lengths([np.shape(x) for x in inputs]) for result in op.results]
        floats = all(x.dtype == "float64" for x in [*(node.inputs[k] for k in varying), *node.outputs])
        if not floats or any(None in shape for shape in shapes) or (op.differentiable and not has_gradient):
            raise NotImplementedError(op)
        arguments = [self.stretch(x) if _varies(x) else np.asarray(x, order="C") for x in inputs]
        read = {0, *(k + 1 for k in varying)} if has_gradient else range(len(shapes))
        places = [self.new(shape if k in read else (0,)) for k, shape in enumerate(shapes)]
        results = [self.stretch(x) if k in read else None for k, x in enumerate(places)]
        first = self.stretch(places[0]).start
        self.calls.append(Call(op.routine, arguments, results, len(self.rows)))
        self.rows.append((code.PYTHON, 0, first, 0, 0, 0, 0, 0, 0))
        for x, gradient in zip(inputs, places[1:] if has_gradient else (), strict=False):
            if _varies(x):
                self.rows.append(
                    (code.CHAIN, x.size, first, self.stretch(x).start, 1, self.stretch(gradient).start, 1, 0, 0)
                )
        return places

    def emit(self, op: int, *operands: np.ndarray | float) -> Places:
        """Apply `op` to each element of `operands`, which broadcast."""
        arrays = [self.place(x) for x in operands]
        shape = np.broadcast(*arrays).shape
        count, read = math.prod(shape), []
        for x in arrays:
            whole = x if x.size in (1, count) else np.broadcast_to(x, shape, subok=True)
            read += [self.stretch(whole).start, int(x.size > 1)]
        return self.write(shape, op, *read, *read[:2] * (3 - len(arrays)))

    def write(self, shape: tuple[int, ...], op: int, *operands: int) -> Places:
        """Add an instruction, unless the tape has it already. Return the places of its result."""
        key = op, math.prod(shape), *operands
        if key not in self.written:
            self.written[key] = self.reserve(key[1])
            self.rows.append((*key[:2], self.written[key], *operands))
        return self.span(self.written[key], shape)

    def stretch(self, array: np.ndarray) -> Stretch:
        """Return where `array` lies in one piece, after copying it there if need be."""
        places = np.asarray(self.place(array)).ravel()
        start = places.item(0) if places.size else 0
        if places.size > 1 and (listed := places.tobytes()) != np.arange(start, start + places.size).tobytes():
            if (listed,) not in self.written:
                self.written[listed,] = self.write(places.shape, code.GATHER, self.listed, 0, 0, 0, 0, 0).item(0)
                self.words.append(places)
                self.listed += len(places)
            start = self.written[listed,]
        return Stretch(start, np.shape(array))

    def place(self, array: np.ndarray | float) -> Places:
        """Return the places of `array`, which may be a constant that has none yet."""
        if isinstance(array, Places):
            return array
        numbers = np.asarray(array, float).tobytes()
        if numbers not in self.constants:
            self.constants[numbers] = self.reserve(len(numbers) // 8)
        return self.span(self.constants[numbers], np.shape(array))

    def new(self, shape: tuple[int, ...]) -> Places:
        return self.span(self.reserve(math.prod(shape)), shape)

    def reserve(self, count: int) -> int:
        self.size += count
        if self.size > _LARGEST:
            raise NotImplementedError("a large graph")
        return self.size - count

    @staticmethod
    def span(start: int, shape: tuple[int, ...]) -> Places:
        return np.arange(start, start + math.prod(shape)).reshape(shape).view(Places)


def record(inputs: Mapping[Variable, tuple[int, ...]], outputs: Sequence[Variable]) -> Tape | None:
    """Return `outputs` as a function of one vector, which lists the entries of `inputs`, given with their shapes.

    ``pm.Data`` counts as constant. The result is None if the graph is large, or holds an Op that is more than
    arithmetic, indexing or a routine.
    """
    recorder = _Recorder()
    try:
        with np.errstate(all="ignore"):
            given = {variable: recorder.new(shape) for variable, shape in inputs.items()}
            results = [recorder.stretch(x) for x in recorder.graph(outputs, given)]
    except NotImplementedError:
        return None
    memory = np.zeros(recorder.size)
    for numbers, start in recorder.constants.items():
        memory[start : start + len(numbers) // 8] = np.frombuffer(numbers)
    rows = np.array(recorder.rows, np.int64).reshape(-1, 9)
    return Tape(rows, np.concatenate(recorder.words), memory, recorder.calls, results)
