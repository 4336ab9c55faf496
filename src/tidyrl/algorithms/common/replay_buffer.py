"""The latest steps of all rows, for off-policy algorithms to draw transitions from.

It is a log of numbered slots, kept in a ring. A slot holds one observation, the step that led to
it, and the number of the slot before it in its episode. An episode's first slot is its own
`previous`. So each observation is stored once, the last one of an episode too, and of a stack of
frames only the newest.

A slot never changes. The log is cut into blocks by number, and a full block is one Piece.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tidyrl.algorithms.common.lagrangian import Costs, priced
from tidyrl.core.protocols import State
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import LIFE_LOST, RESTARTING, Array, Observation, Step
from tidyrl.envs.filters.observations import frames_axis
from tidyrl.support.pieces import Piece

# The ring has about this many blocks, of at least this many slots.
BLOCKS, SMALLEST_BLOCK = 256, 256
# Transitions that are drawn together.
_DRAWN = 8192
_NONE, _ALL = -1, slice(None)
_Rows: TypeAlias = Array | slice


class Transitions(NamedTuple):
    """A target is `reward` + `discount` times the value of `next_observation`.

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
            frame = self._newest(name, np.empty((0, *array.shape)))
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
        self.count, self.latest = 0, np.zeros(num_envs, np.int64)
        self.pieces: dict[int, Piece] = {}  # of the full blocks, by their first slot

    def begin(self, rows: Array, observation: Observation, action_mask: Array) -> None:
        """These rows start an episode."""
        at = self._append(rows, observation, action_mask)
        self.previous[at] = self.latest[rows]
        self.discrete[at] = self.continuous[at] = self.reward[at] = self.terminated[at] = 0
        self.costs[at] = 0

    def add(self, step: Step, costs: Costs | None = None) -> None:
        """A row that only restarted has taken no step, and will `begin` again."""
        info, (discrete, continuous) = step.info, step.action
        rows = ~info[RESTARTING] if RESTARTING in info else _ALL
        ended = step.terminated | info[LIFE_LOST] if LIFE_LOST in info else step.terminated
        previous = self.latest[rows].copy()
        at = self._append(rows, step.observation, step.action_mask)
        self.previous[at] = previous
        self.following.put(previous % self.capacity, self.latest[rows])
        self.discrete[at], self.continuous[at] = discrete[rows], continuous[rows]
        self.reward[at], self.terminated[at] = step.reward[rows], ended[rows]
        if costs is not None:
            self.costs[at] = np.stack(costs, axis=1)[rows]
            self._charge(self.latest[rows], self.count - self.capacity)

    def _charge(self, slots: Array, oldest: int) -> None:
        """Every step pays its episode's costs, since no observation need show what led to them."""
        of_step, of_episode = self.costs[slots % self.capacity].swapaxes(0, 1)
        self.charged[slots % self.capacity] = of_step
        for index in np.flatnonzero(of_episode.any(axis=1)):
            slot = slots[index]
            while slot >= oldest and (before := self.previous[slot % self.capacity]) != slot:
                self.charged[slot % self.capacity] += of_episode[index]
                slot = before

    def _append(self, rows: _Rows, observation: Observation, action_mask: Array) -> _Rows:
        """Gives these rows new slots, and returns their places in the ring."""
        masks, start = action_mask[rows], self.count % self.capacity
        self.latest[rows] = slots = np.arange(self.count, self.count + len(masks))
        self.count, end = self.count + len(masks), start + len(masks)
        at = slice(start, end) if end <= self.capacity else slots % self.capacity
        for name, column in self.observation.items():
            column[at] = self._newest(name, observation[name])[rows]
        self.action_mask[at], self.following[at] = masks, _NONE
        return at

    def _newest(self, name: str, stacks: Array) -> Array:
        return stacks if self.frames == 1 else np.split(stacks, self.frames, self.axes[name])[-1]

    def minibatches(
        self,
        count: int,
        size: int,
        rng: np.random.Generator,
        gamma: float,
        n_steps: int = 1,
        reward_clip: float | None = None,
    ) -> Iterator[Transitions]:
        """Drawn evenly, with replacement. Nothing may be added until the last has been taken."""
        together = max(_DRAWN // size, 1)
        for done in range(0, count, together):
            first = self._draw((min(together, count - done), size), rng)
            last, reward, discount = self._returns(first, gamma, n_steps, reward_clip)
            before, mask = self.previous[first] % self.capacity, self.action_mask[last]
            if self.spec.action.branches:  # The last mask of an episode may be empty.
                mask |= ~self.spec.action.has_choice(mask)[..., None]
            discrete, continuous = self.discrete[first], self.continuous[first]
            for i in range(len(first)):
                step = (discrete[i], continuous[i], reward[i], discount[i])
                yield Transitions(self._seen(before[i]), *step, self._seen(last[i]), mask[i])

    def _draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """The places of slots that a step has led to."""
        slots, unfit = np.empty(shape, np.int64), np.ones(shape, bool)
        oldest = max(self.count - max(self.size, self.reach), 0)
        while missing := np.count_nonzero(unfit):
            slots[unfit] = rng.integers(oldest, self.count, missing)
            unfit = self.previous[slots % self.capacity] == slots
        return slots % self.capacity

    def _returns(
        self, at: Array, gamma: float, n_steps: int, reward_clip: float | None
    ) -> tuple[Array, Array, Array]:
        """Go on for n steps, or as far as the episode has. Returns where, and what it earned."""
        reward, discount = np.zeros(at.shape, np.float32), np.ones(at.shape, np.float32)
        going, limit = np.ones(at.shape, bool), reward_clip or np.inf
        for step in range(n_steps):
            if step:
                going &= (self.following[at] != _NONE) & ~self.terminated[at]
                at = np.where(going, self.following[at] % self.capacity, at)
            reward += going * discount * self.reward[at].clip(-limit, limit)
            if len(self.prices):
                reward -= going * discount * priced(self.charged[at], self.prices)
            discount[going] *= np.float32(gamma)
        discount[self.terminated[at]] = 0
        return at, reward, discount

    def _seen(self, at: Array) -> Observation:
        if self.frames == 1:
            return {name: column.take(at, axis=0) for name, column in self.observation.items()}
        places = [at]
        while len(places) < self.frames:
            places.insert(0, self.previous[places[0]] % self.capacity)
        return {
            name: np.concatenate([column[each] for each in places], self.axes[name])
            for name, column in self.observation.items()
        }

    def _columns(self) -> dict[str, Array]:
        """All but `following` and `charged`, which change, and follow from the others."""
        names = ("action_mask", "discrete", "continuous", "reward", "terminated", "previous")
        observation = {f"observation.{name}": each for name, each in self.observation.items()}
        costs = {"costs": self.costs} if len(self.prices) else {}
        return observation | {name: getattr(self, name) for name in names} | costs

    def _block(self, first: int, end: int) -> dict[str, Array]:
        """Views of the ring."""
        start = first % self.capacity
        return {name: each[start : start + end - first] for name, each in self._columns().items()}

    def _blocks(self) -> Iterator[tuple[int, int]]:
        """The first slot and the end of each block that the ring holds."""
        oldest = max(-(-self.count // self.block) * self.block - self.capacity, 0)
        for first in range(oldest, self.count, self.block):
            yield first, min(first + self.block, self.count)

    def state_dict(self) -> State:
        known, self.pieces, pieces = self.pieces, {}, []
        for first, end in self._blocks():
            pieces.append(known.get(first) or Piece(self._block(first, end).copy))
            if end - first == self.block:
                self.pieces[first] = pieces[-1]
        return {"count": self.count, "latest": self.latest.copy(), "pieces": pieces}

    def load_state_dict(self, state: State) -> None:
        self.count, self.latest, self.pieces = state["count"], state["latest"].copy(), {}
        self.following[: self.count] = _NONE
        oldest = next(self._blocks(), (0, 0))[0]
        for (first, end), piece in zip(self._blocks(), state["pieces"], strict=True):
            block, stored = self._block(first, end), piece.read()
            for name, column in block.items():
                column[:] = stored[name]
            slots, previous = np.arange(first, end), block["previous"]
            linked = (oldest <= previous) & (previous < slots)
            self.following[previous[linked] % self.capacity] = slots[linked]
            if len(self.prices):
                self._charge(slots, oldest)
            if end - first == self.block:
                self.pieces[first] = Piece(block.copy, piece.sha256)
