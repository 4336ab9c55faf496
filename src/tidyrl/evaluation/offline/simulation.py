"""The second estimator: learn a simulator from the logs, and play the policy in that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tidyrl.core.step import Array
from tidyrl.evaluation.offline.experience import Coding, Experience, Values
from tidyrl.evaluation.offline.predictor import Predictor
from tidyrl.evaluation.offline.regression import MEMBERS

# A state has left the logs where a number is this many deviations beyond all of theirs.
MARGIN = 0.25
# The steps of each episode that are kept, for asking whether the logs cover them.
_KEPT = 20


class Played(NamedTuple):
    returns: Array  # [members, episodes]
    # The share of steps that left the logs' range, and of episodes that lasted to the horizon.
    strayed: float
    lasted: float
    # Some of the steps.
    states: Values
    actions: Values


class Simulator:
    """A learnt simulator.

    It predicts the change of each number, the reward, the categories and the end.
    """

    def __init__(self, experience: Experience, rng: np.random.Generator) -> None:
        self.experience, self.rng = experience, rng
        state, following, has_next = experience.state, experience.next_state, experience.has_next
        changes = np.column_stack([following.numbers - state.numbers, experience.reward])
        self.coding = Coding(changes, (*experience.states.classes, 2))
        targets = self.coding.values(
            changes, np.column_stack([following.categories, experience.ended])
        )
        is_known = Values(*(np.tile(has_next[:, None], target.shape[1]) for target in targets))
        is_known.numbers[:, -1] = is_known.categories[:, -1] = True
        inputs = self._inputs(state, experience.action, experience.left)
        samples = experience.resampled(rng, MEMBERS)
        self.predictor = Predictor(inputs, targets, self.coding.classes, samples, rng, is_known)
        # Noise is drawn from a member's errors on unseen steps, which keeps its shape.
        self.errors = []
        for member, unseen in enumerate(self.predictor.unseen):
            steps = unseen[has_next[unseen]]
            mean, std, _ = self.predictor(member, inputs[steps])
            errors = (targets.numbers[steps] - mean) / std
            self.errors.append(errors.clip(-5, 5) if len(steps) else np.zeros((1, mean.shape[1])))
        both = np.vstack([state.numbers, following.numbers])
        self.low, self.high = both.min(axis=0), both.max(axis=0)
        # An end on which many values sit is a real limit, such as a stock of 0.
        self.lowest = np.where((both == self.low).mean(axis=0) > 0.01, -np.inf, self.low - MARGIN)
        self.highest = np.where((both == self.high).mean(axis=0) > 0.01, np.inf, self.high + MARGIN)

    def _inputs(self, state: Values, action: Values, left: Array) -> Array:
        features = self.experience.features(state, action)
        if not self.experience.is_timed:
            return features
        time = np.column_stack([2 * left / self.experience.horizon - 1, left == 1])
        return np.hstack([features, time], dtype=np.float32)

    def play(self, policy: Callable[[Values], Values], first: Values) -> Played:
        """Play an episode from each of the first states, in each member."""
        count, horizon = len(first.numbers), self.experience.horizon
        state = Values(*(np.tile(array, (MEMBERS, 1)) for array in first))
        returns, running = np.zeros(MEMBERS * count), np.ones(MEMBERS * count, bool)
        steps, strayed, kept = 0, 0, []
        for left in range(horizon, 0, -1):
            action = policy(state)
            chosen = running & (self.rng.random(len(running)) < _KEPT / horizon)
            kept.append([array[chosen | (left == horizon)] for array in (*state, *action)])
            state, reward, ended = self._step(state, action, left)
            returns += running * reward
            steps += int(running.sum())
            if left > 1:
                running &= ~ended
                is_outside = (state.numbers < self.lowest) | (state.numbers > self.highest)
                strayed += int((running & is_outside.any(axis=1)).sum())
            state = state._replace(numbers=state.numbers.clip(self.low, self.high))
            if not running.any():
                break
        some = list(map(np.vstack, zip(*kept, strict=True)))
        return Played(
            returns.reshape(MEMBERS, count),
            strayed / steps,
            float(running.mean()),
            Values(*some[:2]),
            Values(*some[2:]),
        )

    def _step(self, state: Values, action: Values, left: int) -> tuple[Values, Array, Array]:
        inputs = self._inputs(state, action, np.full(len(state.numbers), left))
        drawn = [self._draw(n, own) for n, own in enumerate(np.split(inputs, MEMBERS))]
        changes, categories = map(np.vstack, zip(*drawn, strict=True))
        changes = changes * self.coding.std * self.coding.varies + self.coding.mean
        numbers = (state.numbers + changes[:, :-1]).astype(np.float32)
        return Values(numbers, categories[:, :-1]), changes[:, -1], categories[:, -1] == 1

    def _draw(self, member: int, inputs: Array) -> Values:
        mean, std, chances = self.predictor(member, inputs)
        noise = self.rng.choice(self.errors[member], len(inputs))
        noise[:, -1] = 0  # The mean reward is all that the mean return needs.
        chosen = [
            (probabilities.cumsum(axis=1)[:, :-1] < self.rng.random((len(inputs), 1))).sum(axis=1)
            for probabilities in chances
        ]
        return Values(mean + std * noise, np.column_stack(chosen))
