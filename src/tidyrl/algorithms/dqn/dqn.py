"""Deep Q-learning (Mnih et al., 2015), with a double Q target (van Hasselt et al., 2016)."""

import copy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.acting import choosing
from tidyrl.algorithms.common.gradient_step import Metrics
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.dqn.config import DQNConfig
from tidyrl.core.step import Array
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import ILLEGAL
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.generators import addresses_of, uniform
from tidyrl.native.routine import Stage, When


class DQN(Algorithm):
    """Deep Q-learning.

    Its model is the usual one, whose logits are Q. So the greedy policy needs nothing more.

    A subclass may override `objective`, `q_values`, `bonus` or `make_optimiser`.
    """

    Config = DQNConfig
    config: DQNConfig
    section = preset = "dqn"
    checkpointed: ClassVar[tuple[str, ...]] = (
        "replay",
        "optimiser",
        "target",
        "action_rng",
        "target_copies",
    )
    hooks = (*Algorithm.hooks, "objective", "q_values", "bonus")
    shareable = True

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.target, self.target_copies = copy.deepcopy(self.model), 0
        optimiser = self.make_optimiser(self.model.parameters())
        self.optimiser = setup.optimiser(optimiser, self.loss, config.max_grad_norm)
        self.replay, self.action_rng = ReplayCollector(setup, config), setup.rng("actions")
        self.lr_factor = load_schedule(config.lr_schedule, "dqn.lr_schedule")
        runner, now = self.collector.runner, self.collector.runner.now
        chances = (addresses_of(self.action_rng), self._schedule())
        exploring: list[Stage] = [
            choosing(setup.compiler, self.model, now),
            Call(_explore, now.action.discrete, now.action_mask, *chances),
        ]
        is_new_period = Call(_is_new_period, np.full(1, -1), runner.step_count, config.target_every)
        updating: list[Stage] = [
            When(is_new_period, [self._catch_up]),
            self.optimiser.in_place(self.replay.batch, lr=self.replay.lr),
        ]
        self._iteration = self.replay.iteration(exploring, updating)

    def learn(self) -> dict[str, Any]:
        """Collect, draw from the buffer, and update. Now and then the target network catches up."""
        self.replay.lr[...] = lr = self.config.lr * self.lr_factor(self.progress)
        epsilon = self.epsilon
        self._iteration.run()
        return self.replay.metrics | {"dqn/lr": lr, "dqn/epsilon": epsilon}

    def _catch_up(self) -> None:
        if (due := self.steps // self.config.target_every) != self.target_copies:
            self.target_copies = due
            self.target.load_state_dict(self.model.state_dict())

    def loss(self, batch: Transitions) -> tuple[Tensor, Metrics]:
        """The loss against double Q-learning's target.

        y = R + discount Q_target(s', the legal a' with the highest Q(s', a'))
        """
        model = self.model
        with torch.no_grad():
            following = model.inputs(batch.next_observation)
            legal = torch.where(batch.next_mask, self.q_values(model, following), ILLEGAL)
            value = self.q_values(self.target, following).gather(
                1, legal.argmax(dim=1, keepdim=True)
            )
            y = batch.reward + self.bonus(batch) + batch.discount * value[:, 0]
        q = self.q_values(model, model.inputs(batch.observation)).gather(1, batch.discrete)[:, 0]
        loss = self.objective(q, y).mean()
        return loss, {"loss": loss, "q": q.mean()}

    def objective(self, q: Tensor, target: Tensor) -> Tensor:
        """The loss of each transition."""
        return torch.nn.functional.huber_loss(q, target, reduction="none")

    def q_values(self, model: ActorCritic, inputs: dict[str, Tensor]) -> Tensor:
        """Duelling (Wang et al., 2016): Q(s, a) = V(s) + A(s, a) - mean over b of A(s, b)."""
        features = model.actor(inputs, torch.zeros(0), None)
        logits, _ = model.heads.outputs(features.common, features.per_action)
        if self.config.duelling:
            return model.value(features.common) + logits - logits.mean(dim=1, keepdim=True)
        return logits

    def bonus(self, batch: Transitions) -> Tensor | float:
        """What the learner gets for each transition, beside its reward."""
        return 0.0

    @property
    def epsilon(self) -> float:
        return _epsilon(*self._schedule())

    def _schedule(self) -> tuple[Any, ...]:
        config, steps = self.config, self.collector.runner.step_count
        line = (config.exploration_share, config.epsilon_start, config.epsilon_end)
        return steps, self.replay.random_steps, self.setup.total_steps, *map(float, line)

    def adaptations(self) -> dict[str, str]:
        return self.replay.adaptations()

    @classmethod
    def prepare(cls, config: DQNConfig) -> None:
        load_schedule(config.lr_schedule, "dqn.lr_schedule")


@compiled
def _epsilon(
    steps: Array, random_steps: int, total_steps: int, share: float, start: float, end: float
) -> float:
    """The chance of a random action, which falls in a line over a share of the run."""
    if steps[0] < random_steps:
        return 1.0
    return start + min(min(steps[0] / total_steps, 1) / share, 1) * (end - start)


@compiled
def _explore(actions: Array, mask: Array, rng: tuple[int, ...], schedule: tuple[Any, ...]) -> None:
    """Replace the best action by any legal one, with the chance epsilon."""
    epsilon = _epsilon(*schedule)
    for row in range(len(actions)):
        explores, highest = uniform(rng) < epsilon, -1.0
        for choice in range(mask.shape[1]):
            draw = uniform(rng)
            if explores and mask[row, choice] and draw > highest:
                actions[row, 0], highest = choice, draw


@compiled
def _is_new_period(last: Array, steps: Array, length: int) -> bool:
    before, last[0] = last[0], steps[0] // length
    return last[0] != before
