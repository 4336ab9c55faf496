"""Some logged episodes, as the standardised numbers that the estimators read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidyrl.core.seeding import stream
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.logs.episodes import Logs

# Of larger logs, episodes are drawn at random until they have this many steps.
MOST_STEPS = 200_000


class Values(NamedTuple):
    """States or actions, one for each row."""

    numbers: Array  # float32, standardised
    categories: Array  # each counted from 0


class Coding:
    """How such values are standardised, and laid out for a network."""

    def __init__(self, numbers: Array, classes: Sequence[int]) -> None:
        self.classes, self.mean = tuple(classes), numbers.mean(axis=0, dtype=float)
        self.varies = np.ptp(numbers, axis=0) > 0
        self.std = np.where(self.varies, numbers.std(axis=0, dtype=float), 1)

    def values(self, numbers: Array, categories: Array) -> Values:
        return Values(((numbers - self.mean) / self.std).astype(np.float32), categories)

    def features(self, values: Values) -> Array:
        one_hot = (values.categories[:, [n]] == np.arange(c) for n, c in enumerate(self.classes))
        return np.hstack([values.numbers, *one_hot], dtype=np.float32)


class Experience:
    """Logged steps for estimators. Its arrays have a row for each step."""

    def __init__(self, logs: Logs, episodes: Array) -> None:
        drawn = stream(0, "estimated episodes").permutation(episodes)
        steps_before = logs.lengths[drawn].cumsum() - logs.lengths[drawn]
        episodes = np.sort(drawn[steps_before < MOST_STEPS])
        self.logs, self.rows, lengths = logs, logs.rows_of(episodes), logs.lengths[episodes]
        self.first = lengths.cumsum() - lengths
        self.episode = np.repeat(np.arange(len(episodes)), lengths)
        self.reward = logs.reward[self.rows].astype(np.float32)

        # An episode has at most as many steps as the longest. Those as long met a time limit.
        self.horizon = int(logs.lengths.max())
        self.left = self.horizon - (np.arange(len(self.rows)) - self.first[self.episode])
        self.ended = logs.last_rows(logs.terminated & (logs.lengths < self.horizon))[self.rows]
        self.has_next = ~logs.last_rows(logs.terminated | ~logs.has_next)[self.rows]
        self.next_rows = self.rows + self.has_next
        # Where all have one length, what happens may depend on the time.
        self.is_timed = bool(np.ptp(logs.lengths) == 0) and not logs.is_series

        seen, taken = logs.seen(self.rows), logs.taken(self.rows)
        classes = [count for array in logs.spec.observations.values() for count in array.classes]
        # A number that has only two values, such as a flag, is a category too.
        numbers = self._flat(seen)[0]
        self.low, self.high = numbers.min(axis=0), numbers.max(axis=0)
        self.is_flag = ((numbers == self.low) | (numbers == self.high)).all(axis=0)
        self.states = Coding(numbers[:, ~self.is_flag], [*classes, *[2] * self.is_flag.sum()])
        # So is whether a whole amount is its lowest, since an order of nothing pays no fee.
        action = logs.spec.action
        self.is_whole = np.array(action.whole or [False] * len(action.low), bool)
        self.actions = Coding(taken.continuous, [*action.branches, *[2] * self.is_whole.sum()])
        self.state, self.action = self.state_of(seen), self.action_of(taken)
        self.next_state = self.state_of(logs.seen(self.next_rows))

    def _flat(self, observation: Observation) -> tuple[Array, Array]:
        count = len(next(iter(observation.values())))
        numbers, categories = [np.zeros((count, 0))], [np.zeros((count, 0), np.int64)]
        for name, array in self.logs.spec.observations.items():
            values = observation[name].reshape(count, -1)
            if array.classes:
                categories.append(values - np.array(array.start))
            else:
                numbers.append(values)
        return np.hstack(numbers), np.hstack(categories)

    def state_of(self, observation: Observation) -> Values:
        numbers, categories = self._flat(observation)
        flags = (numbers > self.low)[:, self.is_flag]
        return self.states.values(numbers[:, ~self.is_flag], np.hstack([categories, flags]))

    def action_of(self, action: Action) -> Values:
        is_lowest = action.continuous <= np.array(self.logs.spec.action.low) + 1e-6
        categories = np.hstack([action.discrete, is_lowest[:, self.is_whole]])
        return self.actions.values(action.continuous, categories)

    def observation_of(self, state: Values) -> Observation:
        categories, flags = np.hsplit(
            state.categories, [len(self.states.classes) - self.is_flag.sum()]
        )
        numbers = np.zeros((len(flags), len(self.is_flag)))
        numbers[:, ~self.is_flag] = state.numbers * self.states.std + self.states.mean
        numbers[:, self.is_flag] = np.where(flags, self.high[self.is_flag], self.low[self.is_flag])
        observation = {}
        for name, array in self.logs.spec.observations.items():
            if array.classes:
                own, categories = np.hsplit(categories, [array.size])
                own = own + np.array(array.start)
            else:
                own, numbers = np.hsplit(numbers, [array.size])
            observation[name] = own.reshape(-1, *array.shape).astype(array.dtype)
        return observation

    def features(self, state: Values, action: Values) -> Array:
        return np.hstack([self.states.features(state), self.actions.features(action)])

    def resampled(self, rng: np.random.Generator, count: int) -> list[Array]:
        """For each of `count` bootstrap samples of whole episodes, its steps."""
        samples, episodes = [], len(self.first)
        for _ in range(count):
            times = np.bincount(rng.integers(episodes, size=episodes), minlength=episodes)
            samples.append(np.repeat(np.arange(len(self.rows)), times[self.episode]))
        return samples
