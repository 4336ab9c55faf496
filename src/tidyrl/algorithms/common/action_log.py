"""Saving an env by remembering how to get back to where it is.

Many envs lose their state when pickled. But an episode follows from its number and its actions,
so those are all that a checkpoint needs. A running hash of what came back tells whether the
replay really arrived at the same place.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import State
from tidyrl.core.seeding import stream
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.runner import Runner
from tidyrl.support.compiled import compiled

_ODD_MULTIPLIER = 2654435761
# The rows whose last finished episode is kept.
WATCHED_ROWS = 8


class ActionLog:
    """The actions since the oldest running episode began, and a hash of what each row has seen."""

    def __init__(self, num_envs: int) -> None:
        self.hashes = np.zeros(num_envs, np.uint32)
        self.actions: deque[Action] = deque()
        self.all_rows = np.ones(num_envs, bool)
        # By row: its last finished episode's number and hash, and all rows' actions, latest first.
        self._finished: dict[int, tuple[int, int, list[Action]]] = {}

    def begin(self, rows: Array, runner: Runner) -> None:
        """The runner has just started these rows."""
        _mix(self.hashes, rows, 0, *_bytes_of(runner.action_mask, *runner.observation.values()))
        for _ in range(len(self.actions) - runner.lengths.max()):
            self.actions.popleft()

    def extend(self, step: Step) -> None:
        self.actions.append(step.action)
        seen = _bytes_of(step.reward, step.done, step.action_mask, *step.observation.values())
        _mix(self.hashes, self.all_rows, _ODD_MULTIPLIER, *seen)

    def finish(self, rows: Array, runner: Runner) -> None:
        """The episodes in these rows have just ended."""
        for row in rows[:WATCHED_ROWS].nonzero()[0].tolist():
            actions = list(islice(reversed(self.actions), int(runner.lengths[row])))
            self._finished[row] = (int(runner.episodes[row]), int(self.hashes[row]), actions)

    def finished(self) -> Iterator[State]:
        """Each episode that is kept, as a state of one row for `replay`."""
        for row, (episode, hash_, latest_first) in self._finished.items():
            actions = latest_first[::-1]
            yield {
                "episodes": np.array([episode]),
                "lengths": np.array([len(actions)]),
                "hashes": np.array([hash_], np.uint32),
                "discrete": np.array([each.discrete[row : row + 1] for each in actions], np.int32),
                "continuous": np.array([each.continuous[row : row + 1] for each in actions], "f4"),
            }

    def state_dict(self) -> State:
        return {
            "hashes": self.hashes.copy(),
            "discrete": np.array([action.discrete for action in self.actions], np.int32),
            "continuous": np.array([action.continuous for action in self.actions], np.float32),
        }

    def replay(self, runner: Runner, state: State, rows: Array) -> Array:
        """Bring these rows to a saved state, and return those that diverged.

        Each row starts as many steps before the end as its episode is long.
        """
        longest = len(state["discrete"])
        for time in range(longest + 1):
            if (starting := rows & (state["lengths"] == longest - time)).any():
                runner.start(starting, state["episodes"])
                self.begin(starting, runner)
            if time < longest:
                action = Action(state["discrete"][time].astype(np.int64), state["continuous"][time])
                for transition in islice(runner.play(_Repeating(action)), 1):
                    self.extend(transition.step)
        return rows & (self.hashes != state["hashes"])


class _Repeating(NamedTuple):
    action: Action

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        return self.action

    def observe(self, step: Step) -> None:
        pass


def _bytes_of(*arrays: Array) -> tuple[bytes, Array, Array]:
    """The arrays' bytes end to end, the width of each one's rows, and a weight for each column."""
    data = [array.tobytes() for array in arrays]
    return b"".join(data), *_columns(tuple(map(len, data)), len(arrays[0]))


@lru_cache
def _columns(sizes: tuple[int, ...], rows: int) -> tuple[Array, Array]:
    """A row is hashed as little-endian 32-bit words, each times a random odd number."""
    widths = np.array(sizes) // rows
    odd = stream(0, "row hash").integers(2**32, size=-(-widths.sum() // 4), dtype=np.uint32) | 1
    return widths, (odd[:, None] << np.array([0, 8, 16, 24], np.uint32)).ravel()


@compiled
def _mix(
    hashes: Array, rows: Array, carry: int, data: bytes, widths: Array, weights: Array
) -> None:
    """In the chosen rows: hash = hash * carry + the weighted sum of the row's bytes."""
    values = np.frombuffer(data, np.uint8)
    for row in range(len(hashes)):
        if rows[row]:
            total, column = np.uint32(hashes[row] * carry), 0
            for width in widths:
                start = np.uint64(column * len(hashes) + row * width)
                for i in range(np.uint64(width)):
                    weight = weights[np.uint64(column) + i]
                    total = np.uint32(total + np.uint32(values[start + i] * weight))
                column += width
            hashes[row] = total
