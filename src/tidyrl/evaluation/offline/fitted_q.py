"""Fitted Q evaluation: Q_n(s, a) is fitted to r + Q_n-1(s', pi(s')), for n steps that are left.

A network's own error would add up over hundreds of such fits. So networks only learn features,
from discounted values, and each Q_n is then the exact least-squares fit on those.
"""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidyrl.algorithms.common.optimisers import polyak_update
from tidyrl.core.step import Array
from tidyrl.evaluation.offline.experience import Experience, Values
from tidyrl.evaluation.offline.regression import MEMBERS, MINIBATCH, Ensemble, least_squares

DISCOUNTS, TAU = (0.0, 0.8, 0.95, 0.98), 0.05
# Each step is drawn about this often, within these numbers of updates.
PASSES, FEWEST_UPDATES, MOST_UPDATES = 40, 500, 4000
RESAMPLES, RIDGE = 12, 1e-3


class FittedQ:
    def __init__(
        self, experience: Experience, next_action: Values, rng: np.random.Generator
    ) -> None:
        self.experience, self.rng = experience, rng
        self.now = experience.features(experience.state, experience.action)
        self.next = experience.features(experience.next_state, next_action)
        self.is_known = experience.has_next | experience.ended
        self.ensemble = Ensemble(self.now.shape[1], len(DISCOUNTS), rng)
        self.targets = copy.deepcopy(self.ensemble.members)

        reward = (experience.reward - experience.reward.mean()) / (experience.reward.std() or 1)
        # An end is worth no further rewards, which is this much in those units.
        self.end = float(-experience.reward.mean() / (experience.reward.std() or 1))
        arrays = (self.now, self.next, reward, experience.has_next, experience.ended)
        follow = self.ensemble.compiler.function(polyak_update)
        self.ensemble.fit(
            self._loss,
            lambda steps: [array.take(steps, axis=0) for array in arrays],
            experience.resampled(rng, MEMBERS),
            min(max(PASSES * len(reward) // MINIBATCH, FEWEST_UPDATES), MOST_UPDATES),
            partial(follow, self.targets, self.ensemble.members, TAU),
        )

    def _loss(
        self,
        member: int,
        now: Tensor,
        following: Tensor,
        reward: Tensor,
        has_next: Tensor,
        ended: Tensor,
    ) -> Tensor:
        """The loss of one member.

        Each output is (1 - gamma) Q, which has the size of one reward.
        """
        gamma = reward.new_tensor(DISCOUNTS)
        with torch.no_grad():
            later = torch.where(ended[:, None], self.end, self.targets[member](following))
        td_error = (
            self.ensemble.members[member](now) - (1 - gamma) * reward[:, None] - gamma * later
        )
        return (td_error**2 * (has_next | ended)[:, None]).mean()

    @torch.no_grad()
    def _features(self, inputs: Array) -> Array:
        """A constant, the inputs, and the last hidden layer of every member."""
        members: Any = self.ensemble.members
        hidden = [member[:-1](torch.from_numpy(inputs)).numpy() for member in members]
        return np.hstack([np.ones((len(inputs), 1)), inputs, *hidden])

    def returns(self, state: Values, action: Values) -> Array:
        """Estimate the returns from these first states and actions, as [resamples, episodes]."""
        experience, now = self.experience, self._features(self.now)
        following = self._features(self.next) * experience.has_next[:, None]
        first, results = self._features(experience.features(state, action)), []
        for steps in experience.resampled(self.rng, RESAMPLES):
            counts = np.bincount(steps, minlength=len(now))
            results.append(first @ self._weights(now, following, counts))
        return np.array(results)

    def _weights(self, now: Array, following: Array, counts: Array) -> Array:
        """The weights of Q at the horizon.

        Each fit is linear in the one before, so it is solved once.
        """
        experience = self.experience
        targets = np.column_stack([experience.reward, following])
        solved = least_squares(now, targets, counts * self.is_known, RIDGE)
        of_reward, carried = solved[:, 0], solved[:, 1:]
        weights = of_reward
        if experience.is_timed:  # The last step may have a reward of its own kind.
            last = experience.left == 1
            rest = experience.reward[last] - now[last] @ of_reward
            weights = weights + least_squares(now[last], rest, counts[last], RIDGE)
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(experience.horizon - 1):
                weights = of_reward + carried @ weights
        return weights
