"""Implicit Q-learning (Kostrikov et al., 2021). It never asks what an unlogged action is worth."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.advantages import discounted_sums
from tidyrl.algorithms.common.gradient_step import Metrics
from tidyrl.algorithms.common.optimisers import polyak_update
from tidyrl.algorithms.iql.config import IQLConfig
from tidyrl.algorithms.offline.learner import OfflineAlgorithm, log_likelihood
from tidyrl.algorithms.offline.logged_steps import LoggedSteps, Steps
from tidyrl.core import sums
from tidyrl.core.step import Array, Observation
from tidyrl.models.critic import Critic
from tidyrl.models.encoders import join

MINIBATCHES = 16  # in an iteration
LARGEST_WEIGHT = 100.0
# The steps that show the scale of the observations.
_SAMPLE = 2**14


class Outcome(NamedTuple):
    """What followed each step of a minibatch, in the critics' units."""

    reward: Array
    discount: Array
    next_observation: Observation
    # False where the logs stop without showing what followed.
    is_known: Array


class IQL(OfflineAlgorithm):
    Config = IQLConfig
    config: IQLConfig
    section = preset = "iql"
    checkpointed = ("optimiser", "critics", "targets", "value", "rng", "drawn")

    def __init__(self, config: IQLConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        model, action, logs = self.model, self.model.spec.action, self.data.logs
        shapes, width = model.inputs.shapes, action.choices + len(action.low)
        settings = replace(model.config, hidden=config.hidden, activation="relu", critic_norm=True)
        critics = nn.ModuleList(Critic(shapes, width, settings) for _ in range(2))
        self.critics = critics.to(model.device)
        self.targets = copy.deepcopy(self.critics)
        self.value = Critic(shapes, 0, settings).to(model.device)
        trained = [*model.parameters(), *self.critics.parameters(), *self.value.parameters()]
        self.optimiser = setup.optimiser(self.make_optimiser(trained), self.loss)
        self.move_targets = setup.compile(polyak_update)
        self.ends = logs.last_rows(logs.terminated)
        self.stops = logs.last_rows(~logs.terminated & ~logs.has_next)
        self.centre, self.unit = _scale_of_returns(self.data, config.gamma)

    def learn(self) -> dict[str, Any]:
        config, data = self.config, self.data
        if not (self.drawn or self.setup.warm_start):
            size = config.minibatch_size if data.logs.has_images else _SAMPLE
            self.setup.update_normaliser(data.logs.seen(data.draw(size, self.rng)))
        lr = config.lr * self.lr_factor(self.progress)
        for _ in range(MINIBATCHES):
            rows = data.draw(config.minibatch_size, self.rng)
            self.optimiser(data.take(rows), self.outcome(rows), lr=lr)
            self.move_targets(self.targets, self.critics, float(config.tau))
        self.drawn += MINIBATCHES * config.minibatch_size
        return {"iql/lr": lr}

    def outcome(self, rows: Array) -> Outcome:
        """The reward and the discount of these steps.

        The critics learn (Q - centre) / unit, for which the reward is shifted to suit.
        """
        logs, is_last = self.data.logs, self.ends[rows] | self.stops[rows]
        discount = np.where(is_last, 0, self.config.gamma)
        reward = (logs.reward[rows] - (1 - discount) * self.centre) / self.unit
        following = logs.seen(np.where(is_last, rows, rows + 1))
        return Outcome(
            reward.astype(np.float32), discount.astype(np.float32), following, ~self.stops[rows]
        )

    def loss(self, batch: Steps, outcome: Outcome) -> tuple[Tensor, Metrics]:
        """Three losses, which share no weights. With A = Q_target(s, a) - V(s):

        V minimises |expectile - 1(A < 0)| A^2, each Q minimises (r + gamma V(s') - Q(s, a))^2,
        and the policy minimises -weight(A) log pi(a | s).
        """
        inputs, action = self.model.inputs(batch.observation), self.encoded(batch)
        advantage, expectile = self.advantage(inputs, action), self.config.expectile
        value_loss = (torch.where(advantage > 0, expectile, 1 - expectile) * advantage**2).mean()

        with torch.no_grad():
            following = self.value(self.model.inputs(outcome.next_observation), action[:, :0])
            target = outcome.reward + outcome.discount * following
        td_errors = torch.stack([critic(inputs, action) - target for critic in self.critics])
        critic_loss = (td_errors**2 * outcome.is_known).mean(dim=1).sum()

        weight = self.weight_of(advantage.detach())
        policy_loss = -(weight * log_likelihood(self.model, batch)).sum() / weight.sum()
        metrics = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        return value_loss + critic_loss + policy_loss, metrics

    def advantage(self, inputs: dict[str, Tensor], action: Tensor) -> Tensor:
        with torch.no_grad():
            q = torch.minimum(*(target(inputs, action) for target in self.targets))
        return q - self.value(inputs, action[:, :0])

    def weight_of(self, advantage: Tensor) -> Tensor:
        """exp(beta A), with A in units of its own spread, so that beta suits any reward."""
        centred = advantage - advantage.mean()
        standardised = centred / (centred.square().mean().sqrt() + 1e-8)
        return (self.config.beta * standardised).exp().clamp(max=LARGEST_WEIGHT)

    def weight(self, batch: Steps) -> Tensor:
        inputs = self.model.inputs(batch.observation)
        return self.weight_of(self.advantage(inputs, self.encoded(batch)))

    def encoded(self, batch: Steps) -> Tensor:
        """The action as the critics read it: each choice one-hot, and then the amounts."""
        choices = [
            nn.functional.one_hot(batch.discrete[:, branch], size).float()
            for branch, size in enumerate(self.model.spec.action.branches)
        ]
        return join([*choices, batch.continuous] if self.model.spec.action.low else choices)


def _scale_of_returns(data: LoggedSteps, gamma: float) -> tuple[float, float]:
    """The mean and the spread of the discounted return from a step on, in the training logs."""
    logs, rows = data.logs, data.logs.rows_of(data.training_episodes)[::-1]
    is_last = logs.last_rows(~(logs.has_next & logs.is_series))[rows]
    carried = np.where(is_last, 0, gamma)[:, None]
    returns = discounted_sums(logs.reward[rows][:, None], carried, np.zeros(1))
    return sums.mean(returns), float(np.sqrt(sums.variance(returns))) or 1.0
