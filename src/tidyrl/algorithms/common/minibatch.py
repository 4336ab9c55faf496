"""Drawing transitions from a replay buffer into arrays that stay in place."""

import numpy as np

from tidyrl.algorithms.common.replay_buffer import NO_SLOT, ReplayBuffer, Transitions
from tidyrl.core.step import Array, Observation
from tidyrl.envs.in_place import StepArrays
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import copying, gathering
from tidyrl.native.generators import addresses_of, below
from tidyrl.native.routine import Stage

# The most transitions whose slots are drawn together.
_DRAWN = 8192


class Minibatch:
    """A minibatch from the replay buffer.

    Each run of `drawing` fills `transitions` anew, evenly and with replacement.

    `later` says how many more minibatches will follow before the buffer changes.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        size: int,
        rng: np.random.Generator,
        gamma: float,
        reward_clip: float | None = None,
    ) -> None:
        self.buffer, self.rng = buffer, rng
        self.later, self.n_steps = np.zeros(1, np.int64), np.ones(1, np.int64)
        before, after = StepArrays(buffer.spec, size), StepArrays(buffer.spec, size)
        reward, discount = np.zeros((2, size), np.float32)
        self.transitions = Transitions(
            before.observation,
            *after.action,
            reward,
            discount,
            after.observation,
            after.action_mask,
        )
        # The places of the slots at which the transitions begin, take their first step, and end.
        start, first, last = np.zeros((3, size), np.int64)
        drawn, cursor = np.zeros(max(_DRAWN // size, 1) * size, np.int64), np.zeros(2, np.int64)
        among = (buffer.slots, max(buffer.size, buffer.reach), buffer.previous)
        steps = (buffer.following, buffer.terminated, buffer.reward, buffer.charged, buffer.prices)
        target = (np.float32(gamma), self.n_steps, np.float32(reward_clip or np.inf))
        self.drawing: list[Stage] = [
            Call(_draw, first, drawn, cursor, self.later, addresses_of(rng), *among),
            Call(_sum_rewards, first, last, reward, discount, *steps, *target),
            *gathering(after.action.discrete, first, buffer.discrete),
            *gathering(after.action.continuous, first, buffer.continuous),
            *gathering(after.action_mask, last, buffer.action_mask),
            Call(_step_back, start, first, buffer.previous),
            *self._seeing(before.observation, start),
            *self._seeing(after.observation, last),
        ]
        if branches := buffer.spec.action.branches:
            self.drawing.append(Call(_open_empty, after.action_mask, np.array(branches, np.int64)))

    def _seeing(self, observation: Observation, places: Array) -> list[Stage]:
        """Make the stages that read the observations at `places`.

        A stack's frames are those of its slot and of the ones before, to which `places` move.
        """
        buffer, stages = self.buffer, list[Stage]()
        for age in range(buffer.frames):
            if age:
                stages.append(Call(_step_back, places, places, buffer.previous))
            for name, column in buffer.observation.items():
                frame = buffer.split(name, observation[name])[-1 - age]
                whole = frame if frame.flags.c_contiguous else frame.copy()
                stages += gathering(whole, places, column)
                stages += copying(frame, whole) if whole is not frame else []
        return stages


@compiled
def _draw(
    places: Array,
    drawn: Array,
    cursor: Array,
    later: Array,
    rng: tuple[int, ...],
    count: Array,
    latest: int,
    previous: Array,
) -> None:
    """Draw, of the `latest` slots, ones that a step has led to.

    Any others are drawn again, in rounds.

    `drawn` holds those of several minibatches, and `cursor` how many are used, and how many in all.
    """
    if cursor[0] == cursor[1]:
        missing = min(len(drawn), (later[0] + 1) * len(places))
        cursor[0], cursor[1], oldest = 0, missing, max(count[0] - latest, 0)
        for i in range(cursor[1]):
            drawn[i] = -1
        while missing:
            for i in range(cursor[1]):
                if drawn[i] < 0:
                    slot = oldest + below(rng, count[0] - oldest)
                    if previous[slot % len(previous)] != slot:
                        drawn[i], missing = slot % len(previous), missing - 1
    for i in range(len(places)):
        places[i] = drawn[cursor[0] + i]
    cursor[0] += len(places)


@compiled
def _sum_rewards(
    first: Array,
    last: Array,
    reward: Array,
    discount: Array,
    following: Array,
    terminated: Array,
    rewards: Array,
    charged: Array,
    prices: Array,
    gamma: np.float32,
    n_steps: Array,
    limit: np.float32,
) -> None:
    """Sum the discounted rewards from `first` on, for n steps or to the episode's end."""
    for i in range(len(first)):
        last[i], reward[i], discount[i] = first[i], 0, 1
        for step in range(n_steps[0]):
            if step:
                if following[last[i]] == NO_SLOT or terminated[last[i]]:
                    break
                last[i] = following[last[i]] % len(following)
            cost = 0.0
            for k in range(len(prices)):
                cost += charged[last[i], k] * prices[k]
            reward[i] += discount[i] * min(max(rewards[last[i]], -limit), limit)
            reward[i] -= discount[i] * np.float32(cost)
            discount[i] *= gamma
        if terminated[last[i]]:
            discount[i] = 0


@compiled
def _step_back(earlier: Array, places: Array, previous: Array) -> None:
    for i in range(len(places)):
        earlier[i] = previous[places[i]] % len(previous)


@compiled
def _open_empty(mask: Array, branches: Array) -> None:
    """Allow every action in a branch that has none, as an episode's last mask may leave it."""
    for row in range(len(mask)):
        start, is_stuck = 0, False
        for size in branches:
            legal = 0
            for choice in range(start, start + size):
                legal += mask[row, choice]
            start, is_stuck = start + size, is_stuck or legal == 0
        for choice in range(start):
            mask[row, choice] |= is_stuck
