"""The latest steps of all rows, for off-policy algorithms to draw transitions from.

It is a log of numbered slots, kept in a ring. A slot holds one observation, the step that led to
it, and the number of the slot before it in its episode. An episode's first slot is its own
`previous`. So each observation is stored once, the last one of an episode too, and of a stack of
frames only the newest.

A slot never changes. The log is cut into blocks by number, and a full block is one Piece.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tidyrl.algorithms.common.lagrangian import Costs
from tidyrl.core.protocols import State
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.filters.observations import frames_axis
from tidyrl.envs.in_place import StepArrays
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import copying, scattering
from tidyrl.native.counters import is_any
from tidyrl.native.routine import Stage, When
from tidyrl.support.state import BufferChunk

# The ring has about this many blocks, of at least this many slots.
BLOCKS, SMALLEST_BLOCK = 256, 256
# The `following` of a slot that no step has left yet.
NO_SLOT = -1


class Transitions(NamedTuple):
    """A batch of steps.

    A target is `reward` + `discount` times the value of `next_observation`.

    These are arrays, which a compiled function gets as tensors.
    """

    observation: dict[str, Any]
    discrete: Any
    continuous: Any
    reward: Any  # the discounted sum over up to n steps
    discount: Any  # 0 after a termination, but not after a time limit
    next_observation: dict[str, Any]
    next_mask: Any


class ReplayBuffer:
    def __init__(
        self, spec: EnvSpec, size: int, num_envs: int, frames: int = 1, costs: int = 0
    ) -> None:
        """`frames` is how many of the env's observations are stacked in each of `spec`.

        A step may have `costs`, which are taken off its reward at the `prices` of the moment.
        """
        self.spec, self.size, self.frames = spec, size, frames
        self.block = max(size // BLOCKS, SMALLEST_BLOCK)
        # How far back a slot's frames can lie. Each step takes at most two slots for a row.
        self.reach = 3 * num_envs * frames
        self.capacity = (-(-(size + 2 * self.reach) // self.block) + 1) * self.block

        def column(dtype: type | str, *shape: int) -> Array:
            return np.zeros((self.capacity, *shape), dtype)

        self.axes = {name: frames_axis(array) for name, array in spec.observations.items()}
        self.observation = {}
        for name, array in spec.observations.items():
            frame = self.split(name, np.empty((0, *array.shape)))[-1]
            self.observation[name] = column(array.dtype, *frame.shape[1:])
        self.action_mask = column(bool, spec.action.choices)
        self.discrete = column(np.int64, len(spec.action.branches))
        self.continuous = column(np.float32, len(spec.action.low))
        self.reward, self.terminated = column(np.float32), column(bool)
        self.costs, self.prices = column(np.float32, len(Costs._fields), costs), np.zeros(costs)
        # What each step is charged: its own costs, and once its episode has ended, those of that.
        self.charged = column(np.float32, costs)
        self.previous, self.following = column(np.int64), column(np.int64)
        # How many slots there have been, and each row's latest.
        self.slots, self.latest = np.zeros(1, np.int64), np.zeros(num_envs, np.int64)
        self.chunks: dict[int, BufferChunk] = {}  # of the full blocks, by their first slot

    @property
    def count(self) -> int:
        return self.slots.item()

    def beginning(self, now: StepArrays) -> list[Stage]:
        """Stages that give a slot to each row that is about to start an episode."""
        nothing = StepArrays(self.spec, len(now.first))
        places, stages = self._appending(now, now.first, nothing, is_first=True)
        no_costs = np.zeros((len(places), *self.costs.shape[1:]), np.float32)
        return [When(Call(is_any, now.first), stages + scattering(self.costs, places, no_costs))]

    def adding(self, now: StepArrays) -> list[Stage]:
        """Stages that store a step. A row that only restarted has taken none, and begins again."""
        return self._appending(now, now.restarting, now, is_first=False)[1]

    def _appending(
        self, now: StepArrays, flags: Array, step: StepArrays, is_first: bool
    ) -> tuple[Array, list[Stage]]:
        """Where the rows' new slots lie in the ring, and the stages that fill those."""
        places = np.zeros(len(flags), np.int64)
        links = (self.slots, self.latest, self.previous, self.following)
        outcome = (step.reward, step.terminated, step.life_lost)
        stages: list[Stage] = [
            Call(_link, places, flags, is_first, *links),
            Call(_store_outcome, self.reward, self.terminated, places, *outcome),
            *scattering(self.discrete, places, step.action.discrete),
            *scattering(self.continuous, places, step.action.continuous),
            *scattering(self.action_mask, places, now.action_mask),
        ]
        for name, column in self.observation.items():
            frame = newest = self.split(name, now.observation[name])[-1]
            if self.frames > 1:
                stages += copying(frame := newest.copy(), newest)
            stages += scattering(column, places, frame)
        return places, stages

    def add_costs(self, rows: Array, costs: Costs) -> None:
        """Store the costs of the step that these rows have just taken."""
        self.costs[self.latest[rows] % self.capacity] = np.stack(costs, axis=1)[rows]
        self._charge(self.latest[rows], self.count - self.capacity)

    def _charge(self, slots: Array, oldest: int) -> None:
        """Charge each step with its episode's costs, since no observation need show what led to
        them.
        """
        of_step, of_episode = self.costs[slots % self.capacity].swapaxes(0, 1)
        self.charged[slots % self.capacity] = of_step
        for index in np.flatnonzero(of_episode.any(axis=1)):
            slot = slots[index]
            while slot >= oldest and (before := self.previous[slot % self.capacity]) != slot:
                self.charged[slot % self.capacity] += of_episode[index]
                slot = before

    def split(self, name: str, stacks: Array) -> list[Array]:
        """Views of the frames in a batch of observations, oldest first."""
        return [stacks] if self.frames == 1 else np.split(stacks, self.frames, self.axes[name])

    def _columns(self) -> dict[str, Array]:
        """The columns to store: all but `following` and `charged`, which follow from the others."""
        names = ("action_mask", "discrete", "continuous", "reward", "terminated", "previous")
        observation = {f"observation.{name}": array for name, array in self.observation.items()}
        costs = {"costs": self.costs} if len(self.prices) else {}
        return observation | {name: getattr(self, name) for name in names} | costs

    def _block(self, first: int, end: int) -> dict[str, Array]:
        """Views of one block of the ring."""
        start = first % self.capacity
        return {
            name: column[start : start + end - first] for name, column in self._columns().items()
        }

    def _blocks(self) -> Iterator[tuple[int, int]]:
        """The first slot and the end of each block that the ring holds."""
        oldest = max(-(-self.count // self.block) * self.block - self.capacity, 0)
        for first in range(oldest, self.count, self.block):
            yield first, min(first + self.block, self.count)

    def state_dict(self) -> State:
        known, self.chunks, chunks = self.chunks, {}, []
        for first, end in self._blocks():
            chunks.append(known.get(first) or BufferChunk(self._block(first, end).copy))
            if end - first == self.block:
                self.chunks[first] = chunks[-1]
        return {"count": self.count, "latest": self.latest.copy(), "pieces": chunks}

    def load_state_dict(self, state: State) -> None:
        self.slots[0], self.latest[:], self.chunks = state["count"], state["latest"], {}
        self.following[: self.count] = NO_SLOT
        oldest = next(self._blocks(), (0, 0))[0]
        for (first, end), chunk in zip(self._blocks(), state["pieces"], strict=True):
            block, stored = self._block(first, end), chunk.read()
            for name, column in block.items():
                column[:] = stored[name]
            slots, previous = np.arange(first, end), block["previous"]
            linked = (oldest <= previous) & (previous < slots)
            self.following[previous[linked] % self.capacity] = slots[linked]
            if len(self.prices):
                self._charge(slots, oldest)
            if end - first == self.block:
                self.chunks[first] = BufferChunk(block.copy, chunk.sha256)


@compiled
def _link(
    places: Array,
    flags: Array,
    is_first: bool,
    count: Array,
    latest: Array,
    previous: Array,
    following: Array,
) -> None:
    """Give a new slot to each row whose flag is `is_first`. Any other row's place is -1."""
    for row in range(len(flags)):
        places[row] = -1
        if flags[row] == is_first:
            slot = count[0]
            at = places[row] = slot % len(previous)
            previous[at], following[at] = slot if is_first else latest[row], NO_SLOT
            if not is_first:
                following[latest[row] % len(previous)] = slot
            latest[row], count[0] = slot, slot + 1


@compiled
def _store_outcome(
    rewards: Array, ends: Array, places: Array, reward: Array, terminated: Array, lost: Array
) -> None:
    for row in range(len(places)):
        if places[row] >= 0:
            rewards[places[row]], ends[places[row]] = reward[row], terminated[row] or lost[row]
