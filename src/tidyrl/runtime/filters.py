"""The filters that a graph cannot hold, for one agent."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidyrl.runtime.appliers import Decision


class AgentFilters:
    def __init__(self, described: Sequence[Mapping[str, Any]]) -> None:
        self.stacks = [
            (filter_["axes"], deque[dict[str, np.ndarray]](maxlen=filter_["frames"]))
            for filter_ in described
            if filter_["name"] == "frame_stack"
        ]
        repeats = [filter_["probability"] for filter_ in described if filter_["name"] == "sticky"]
        self.stickiness = 1 - float(np.prod([1 - chance for chance in repeats]))
        self.last: list[np.ndarray | None] | None = None

    def observe(self, observation: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Stack frames, on a batch of one."""
        for axes, frames in self.stacks:
            newest = {name: array.copy() for name, array in observation.items()}
            frames.extend([newest] * (1 if frames else frames.maxlen or 1))
            observation = {
                name: np.stack([frame[name] for frame in frames], axis=1)
                if axis is None
                else np.concatenate([frame[name] for frame in frames], axis)
                for name, axis in axes.items()
            }
        return observation

    def stick(self, decision: Decision, row: int, rng: np.random.Generator) -> None:
        """Sometimes repeat the agent's last action, if that is still legal."""
        if not self.stickiness:
            return
        arrays, interface = (decision.discrete, decision.continuous), decision.interface
        if self.last and rng.random() < self.stickiness:
            choices = [] if self.last[0] is None else self.last[0] - interface.start
            pairs = zip(interface.slices, choices, strict=True)
            if all(decision.mask[row, columns][choice] for columns, choice in pairs):
                for array, earlier in zip(arrays, self.last, strict=True):
                    if array is not None:
                        array[row] = earlier
        self.last = [None if array is None else array[row].copy() for array in arrays]
