"""The lowest and the highest value of each input that training has seen, for exports to check."""

from collections.abc import Iterable

import numpy as np

from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array, Observation

_BATCH = 256


class Ranges:
    """Tracks the range of each observation that is plain numbers, not an image or a category."""

    def __init__(self, spec: EnvSpec) -> None:
        kinds = ("vector", "per_action")
        self.names = [name for name, array in spec.observations.items() if array.kind in kinds]
        self._waiting: list[Observation] = []
        # [2, ...] by name: the lowest values, and the highest.
        self._ends: dict[str, Array] = {}

    def add(self, observation: Observation) -> None:
        """Widen the ranges by one step's observations. For speed, steps are reduced in batches."""
        self._waiting.append({name: observation[name] for name in self.names})
        if len(self._waiting) == _BATCH:
            self.state_dict()

    def state_dict(self) -> dict[str, Array]:
        for name in self.names if self._waiting else ():
            earlier = [self._ends[name]] if name in self._ends else []
            self._ends[name] = ends_of([*earlier, *(each[name] for each in self._waiting)])
        self._waiting.clear()
        return dict(self._ends)

    def load_state_dict(self, state: dict[str, Array]) -> None:
        self._waiting, self._ends = [], dict(state)


def ends_of(batches: Iterable[Array]) -> Array:
    """Adding 0 turns -0 into 0, between which a minimum may choose by the CPU."""
    values = np.concatenate(list(batches))
    return np.stack([values.min(axis=0), values.max(axis=0)]) + 0
