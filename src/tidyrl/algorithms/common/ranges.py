"""The lowest and the highest value of each input that training has seen, for exports to check."""

from collections.abc import Iterable

import numpy as np

from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array, Observation
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.routine import Stage


class Ranges:
    """Tracks the range of each observation that is plain numbers, not an image or a category."""

    def __init__(self, spec: EnvSpec) -> None:
        # [2, ...] by name: the lowest values, and the highest.
        self._ends = {
            name: np.zeros((2, *array.shape), array.dtype)
            for name, array in spec.observations.items()
            if array.kind in ("vector", "per_action")
        }
        self.load_state_dict({})

    def adding(self, observation: Observation) -> list[Stage]:
        """Stages that widen the ranges by what these arrays then hold."""
        return [
            Call(_widen, ends.reshape(2, -1), observation[name].reshape(-1, ends[0].size))
            for name, ends in self._ends.items()
        ]

    def state_dict(self) -> dict[str, Array]:
        seen = {name: ends for name, ends in self._ends.items() if (ends[0] <= ends[1]).all()}
        return {name: ends_of([ends]) for name, ends in seen.items()}

    def load_state_dict(self, state: dict[str, Array]) -> None:
        for name, ends in self._ends.items():
            ends[0], ends[1] = state.get(name, (np.inf, -np.inf))


@compiled
def _widen(ends: Array, values: Array) -> None:
    for row in range(len(values)):
        for i in range(values.shape[1]):
            ends[0, i] = min(ends[0, i], values[row, i])
            ends[1, i] = max(ends[1, i], values[row, i])


def ends_of(batches: Iterable[Array]) -> Array:
    """The lowest and the highest value of each element.

    Adding 0 turns -0 into 0, between which a minimum may choose by the CPU.
    """
    values = np.concatenate(list(batches))
    return np.stack([values.min(axis=0), values.max(axis=0)]) + 0
