"""Saving an env by remembering how to get back to where it is.

Many envs lose their state when pickled. But an episode follows from its number and its actions,
so those are all that a checkpoint needs. A running hash of what came back tells whether the
replay really arrived at the same place.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tidyrl.core.protocols import State
from tidyrl.core.seeding import stream
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.runner import Runner
from tidyrl.native.calls import Call, bytes_of
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import Tape
from tidyrl.native.counters import add
from tidyrl.native.routine import Routine, Stage

_ODD_MULTIPLIER = 2654435761
# The rows whose last finished episode is kept.
WATCHED_ROWS = 8
_FINISHED = np.dtype([(name, np.int64) for name in ("episode", "hash", "length", "end")])


class ActionLog:
    """The actions since the oldest running episode began, and a hash of what each row has seen.

    Its stages follow the runner's: `extending` after a step, `finishing` where that ended any
    episodes, and `beginning` after a start.
    """

    def __init__(self, runner: Runner) -> None:
        now, rows = runner.now, runner.env.num_envs
        self.runner, self.hashes = runner, np.zeros(rows, np.uint32)
        # A time counts steps of all rows at once. No running episode began before `oldest`.
        self._time, self._oldest = np.zeros((2, 1), np.int64)
        # Each watched row's last finished episode. Its length is 0 while there is none.
        self._finished = np.zeros(min(rows, WATCHED_ROWS), _FINISHED)
        # The actions that the tape has handed over, in blocks, and the time of the first.
        self._blocks, self._first = list[dict[str, Array]](), 0
        all_rows = np.ones(rows, bool)
        self._tape = Tape(now.action._asdict(), all_rows, on_full=self._take_from_tape)

        view = (now.action_mask, *now.observation.values())
        self.beginning = self._mixing(now.starting, 0, view)
        self.beginning.append(Call(_note_oldest, self._oldest, self._time, runner.lengths))
        self.extending = [*self._tape.appending, Call(add, self._time, 1)]
        self.extending += self._mixing(all_rows, _ODD_MULTIPLIER, (now.reward, now.done, *view))
        ended = (now.done, runner.episodes, self.hashes, runner.lengths)
        self.finishing = [Call(_note_finished, self._finished, self._time, *ended)]

    def _mixing(self, rows: Array, carry: int, arrays: Sequence[Array]) -> list[Stage]:
        """Make the stages that hash each row, as little-endian 32-bit words times random odd
        numbers.
        """
        parts = [bytes_of(array) for array in arrays if array.size]
        words = -(-sum(part.shape[1] for part in parts) // 4)
        odd = stream(0, "row hash").integers(2**32, size=words, dtype=np.uint32) | 1
        weights = (odd[:, None] << np.array([0, 8, 16, 24], np.uint32)).ravel()
        stages: list[Stage] = []
        for part in parts:
            stages.append(Call(_mix, self.hashes, rows, 1 if stages else carry, part, weights))
            weights = weights[part.shape[1] :]
        return stages

    def _take_from_tape(self) -> None:
        """Move the new actions into the log, and drop the blocks that no running or kept episode
        needs.
        """
        self._blocks += self._tape.take()
        kept = self._finished[self._finished["length"] > 0]
        needed = min([*self._oldest, *(kept["end"] - kept["length"])])
        while self._blocks:
            steps = len(self._blocks[0]["discrete"]) // len(self.hashes)
            if self._first + steps > needed:
                break
            self._first += steps
            del self._blocks[0]

    def _actions(self, start: int, end: int, rows: slice) -> dict[str, Array]:
        """The actions between two times, as [T, N, ...]."""
        self._take_from_tape()
        count, actions = len(self.hashes), {}
        for name, like in self.runner.now.action._asdict().items():
            blocks = [like[:0], *(block[name] for block in self._blocks)]
            steps = [block.reshape(len(block) // count, *like.shape)[:, rows] for block in blocks]
            actions[name] = np.concatenate(steps)[start - self._first : end - self._first]
        return actions | {"discrete": actions["discrete"].astype(np.int32)}

    def finished(self) -> Iterator[State]:
        """Each episode that is kept, as a state of one row for `replay`."""
        for row, (episode, hash_, length, end) in enumerate(self._finished.tolist()):
            if length:
                yield {
                    "episodes": np.array([episode]),
                    "lengths": np.array([length]),
                    "hashes": np.array([hash_], np.uint32),
                    **self._actions(end - length, end, slice(row, row + 1)),
                }

    def state_dict(self) -> State:
        actions = self._actions(self._oldest.item(), self._time.item(), slice(None))
        return {"hashes": self.hashes.copy(), **actions}

    def replay(self, state: State, rows: Array) -> Array:
        """Bring these rows to a saved state, and return those that diverged.

        Each row starts as many steps before the end as its episode is long.
        """
        runner, longest = self.runner, len(state["discrete"])
        begin, extend = Routine(self.beginning), Routine(self.extending)
        self.hashes[:], self._oldest[:] = 0, self._time
        for time in range(longest + 1):
            if (starting := rows & (state["lengths"] == longest - time)).any():
                runner.start(starting, state["episodes"])
                begin.run()
            if time < longest:
                action = Action(state["discrete"][time], state["continuous"][time])
                for _ in islice(runner.play(_Repeating(action)), 1):
                    extend.run()
        return rows & (self.hashes != state["hashes"])


class _Repeating(NamedTuple):
    action: Action

    def choose(self, observation: Observation, action_mask: Array, first: Array) -> Action:
        return self.action

    def observe(self, step: Step) -> None:
        pass


@compiled
def _note_oldest(oldest: Array, time: Array, lengths: Array) -> None:
    longest = 0
    for row in range(len(lengths)):
        longest = max(longest, lengths[row])
    oldest[0] = max(oldest[0], time[0] - longest)


@compiled
def _note_finished(
    finished: Array, time: Array, done: Array, episodes: Array, hashes: Array, lengths: Array
) -> None:
    for row in range(len(finished)):
        if done[row]:
            kept = finished[row]
            kept.episode, kept.hash = episodes[row], hashes[row]
            kept.length, kept.end = lengths[row], time[0]


@compiled
def _mix(hashes: Array, rows: Array, carry: int, data: Array, weights: Array) -> None:
    """In the chosen rows: hash = hash * carry + the weighted sum of the row's bytes."""
    for row in range(len(hashes)):
        if rows[row]:
            total = np.uint32(hashes[row] * carry)
            for i in range(data.shape[1]):
                total = np.uint32(total + np.uint32(data[row, i] * weights[i]))
            hashes[row] = total
