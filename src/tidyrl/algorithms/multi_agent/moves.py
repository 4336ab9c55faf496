"""The moves of one group's agents, each from when it is made until that agent's next.

A stream is one agent in one row. Its latest move stays open, and gathers all reward, until the
agent is to act again or the game ends. So an agent that has left still earns what the game gives it
later. A move that is still open at an update waits for the next.
"""

from typing import Any

import numpy as np

from tidyrl.algorithms.common.acting import Sampler
from tidyrl.core.protocols import State
from tidyrl.core.spec import ArraySpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.models.heads import Noise

_NONE = -1


class Moves:
    def __init__(
        self, sampler: Sampler, arrays: dict[str, ArraySpec], streams: int, steps: int
    ) -> None:
        """`arrays` has the spec of all that the model reads."""
        self.sampler, action = sampler, sampler.model.spec.action
        width, size = sampler.model.joint_memory_size, streams * (steps + 1)

        def column(*shape: int, dtype: Any = np.float32) -> Array:
            return np.zeros((size, *shape), dtype)

        self.observation = {
            k: column(*array.shape, dtype=array.dtype) for k, array in arrays.items()
        }
        self.columns = {
            "stream": column(dtype=np.int64),
            "action_mask": column(action.choices, dtype=bool),
            "discrete": column(len(action.branches), dtype=np.int64),
            "continuous": column(len(action.low)),
            "memory": column(width),  # before the move
            # Whether it is the agent's first since it came, and its last.
            **{name: column(dtype=bool) for name in ("first", "ended")},
            **{name: column() for name in ("log_prob", "value", "reward", "next_value")},
        }
        self.count, self.open = 0, np.full(streams, _NONE)
        self.memory = np.zeros((streams, width), np.float32)

    def make(self, streams: Array, seen: Observation, mask: Array, noise: Noise) -> Action:
        """Choose these agents' moves, which closes their last ones."""
        first = ~self.in_play()[streams]
        memory = np.where(first[:, None], np.float32(0), self.memory[streams])
        action, log_prob, value, self.memory[streams] = self.sampler.decide(
            seen, mask, memory, noise
        )
        self.columns["next_value"][self.open[streams[~first]]] = value[~first]

        new = slice(self.count, self.count + len(streams))
        self.open[streams], self.count = np.arange(new.start, new.stop), new.stop
        for name, column in self.observation.items():
            column[new] = seen[name]
        values = (streams, mask, *action, memory, first, False, log_prob, value, 0, 0)
        for column, given in zip(self.columns.values(), values, strict=True):
            column[new] = given
        return action

    def earn(self, rewards: Array) -> None:
        """Add each stream's reward to its open move.

        A reward before an agent's first move is dropped.
        """
        has_moved = self.open != _NONE
        self.columns["reward"][self.open[has_moved]] += rewards[has_moved]

    def have_moved(self) -> Array:
        return self.open != _NONE

    def in_play(self) -> Array:
        """The streams whose agents have moved, and have not left since."""
        return self.have_moved() & ~self.columns["ended"][self.open]

    def leave(self, streams: Array, seen: Observation | None = None) -> None:
        """Note that these agents leave.

        After a time limit, what they have `seen` last is still valued.
        """
        at = self.open[streams]
        if seen is not None:
            mask = np.ones_like(self.columns["action_mask"][at])
            self.columns["next_value"][at] = self.sampler.value(seen, mask, self.memory[streams])
        self.columns["ended"][at] = True

    def close(self, streams: Array) -> None:
        """End the games of the streams that this mask marks.

        If an agent is still in play, its game was restarted, and its move's outcome is unknown.
        """
        at = self.open[streams & self.in_play()]
        self.columns["next_value"][at], self.columns["ended"][at] = self.columns["value"][at], True
        self.open[streams] = _NONE

    def take_closed(self) -> tuple[Observation, dict[str, Array]]:
        """Take the closed moves: one stream after another, each in the order of time."""
        closed = np.setdiff1d(np.arange(self.count), self.open)
        taken = self._at(closed[np.argsort(self.columns["stream"][closed], kind="stable")])
        self.load_state_dict(self.state_dict())
        return taken

    def _at(self, at: Array) -> tuple[Observation, dict[str, Array]]:
        return {k: v[at] for k, v in self.observation.items()}, {
            k: v[at] for k, v in self.columns.items()
        }

    def state_dict(self) -> State:
        """The open moves."""
        observation, columns = self._at(self.open[self.have_moved()])
        return {"observation": observation, "columns": columns, "memory": self.memory.copy()}

    def load_state_dict(self, state: State) -> None:
        streams = state["columns"]["stream"]
        self.count, self.memory = len(streams), state["memory"].copy()
        for name in ("observation", "columns"):
            for key, column in getattr(self, name).items():
                column[: self.count] = state[name][key]
        self.open[:] = _NONE
        self.open[streams] = np.arange(self.count)
