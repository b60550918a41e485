"""The training points as a graph sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.derived import derive
from pymc_mogp.backends.evaluate import is_constant
from pymc_mogp.structure.points import Points


@dataclass(frozen=True, eq=False)
class Layout:
    """Points that ``arrange(*data)`` makes from tensors, which may be ``pm.Data``."""

    arrange: Callable[..., Points]
    data: Sequence[Variable]
    points: Points
    """The points for the data as they are now."""
    noise_can_vanish: bool = False
    """Whether the noise may turn singular after the solver has been chosen."""

    @property
    def fixed(self) -> bool:
        """Whether the points, and with them the best routine, can never change."""
        return all(map(is_constant, self.data)) and not self.noise_can_vanish

    def derive(self, function: Callable[[Points], Sequence[np.ndarray]]) -> list[Variable]:
        """Return ``function(points)`` as tensors that follow the data."""
        arrange = self.arrange
        return derive(lambda *arrays: function(arrange(*arrays)), self.data, function(self.points))
