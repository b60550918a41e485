"""A recorded graph, ready to play."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_mogp.backends.ops import Routine
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.backends.tape.player import NATIVE, PYTHON, adapter, player


class Stretch(NamedTuple):
    """An array that lies in a tape's memory."""

    start: int
    shape: tuple[int, ...]

    def of(self, memory: np.ndarray) -> np.ndarray:
        """Return it as a view."""
        return memory[self.start : self.start + int(np.prod(self.shape))].reshape(self.shape)


class Call(NamedTuple):
    """A call of `routine`, which is instruction number `row`. A result that nothing reads is None."""

    routine: Routine
    arguments: Sequence[Stretch | np.ndarray]
    results: Sequence[Stretch | None]
    row: int


@dataclass
class Tape:
    """A function of one vector, which fills the start of `memory`. Threads can share it."""

    code: np.ndarray
    words: np.ndarray
    memory: np.ndarray
    """With the constants in their places."""
    calls: Sequence[Call]
    outputs: Sequence[Stretch]
    _idle: list[Run] = field(default_factory=list)
    """Not thread-local: nutpie's threads are new to Python at each call."""

    @property
    def is_native(self) -> bool:
        """Whether it plays to the end without Python."""
        return all(isinstance(call.routine, NumbaRoutine) for call in self.calls)

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        """Return the outputs."""
        run = self._play(x, -1)
        outputs = [output.copy() for output in run.outputs]
        self._idle.append(run)
        return outputs

    def with_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the first output, a scalar, and its gradient."""
        seed = self.outputs[0].start
        run = self._play(x, seed)
        found = run.memory.item(seed), run.adjoint[: len(x)].copy()
        self._idle.append(run)
        return found

    def _play(self, x: np.ndarray, seed: int) -> Run:
        try:
            run = self._idle.pop()
        except IndexError:
            run = Run(self)
        run.play(x, seed)
        return run


class Run:
    """The memory of one call at a time, and the instructions with the addresses that follow from it."""

    def __init__(self, tape: Tape) -> None:
        self.player, self.code = player()[1], tape.code.copy()
        self.memory, self.adjoint = tape.memory.copy(), np.empty_like(tape.memory)
        self.outputs = [output.of(self.memory) for output in tape.outputs]
        self.calls = {}
        words: list[int] = []
        for routine, arguments, results, row in tape.calls:
            given = [a.of(self.memory) if isinstance(a, Stretch) else a for a in arguments]
            taken = [result and result.of(self.memory) for result in results]
            if isinstance(routine, NumbaRoutine):
                function = adapter(routine, tuple((a.dtype, a.ndim) for a in given), len(taken))
                first = len(tape.words) + len(words)
                words += [function.address, *(0 if a is None else a.ctypes.data for a in [*given, *taken])]
                self.code[row, [0, 3, 5]] = NATIVE, first, len(tape.words) + len(words)
                words += [length for a in given for length in a.shape]
            else:
                self.code[row, 0], self.calls[row] = PYTHON, (routine, given, taken)
        self.words = np.concatenate([tape.words, np.array(words, np.int64)])

    def play(self, x: np.ndarray, seed: int) -> None:
        self.memory[: len(x)] = x
        row = -1
        while (row := self.player(self.code, self.words, self.memory, self.adjoint, row + 1, seed)) >= 0:
            routine, given, taken = self.calls[row]
            with np.errstate(all="ignore"):
                for target, value in zip(taken, routine(*given), strict=True):
                    if target is not None:
                        target[...] = value
