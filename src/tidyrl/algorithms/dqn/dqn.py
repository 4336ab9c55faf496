"""Deep Q-learning (Mnih et al., 2015). loss.py has its objective."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.common.updater import no_memory
from tidyrl.algorithms.dqn.config import DQNConfig
from tidyrl.algorithms.dqn.update import CompiledUpdater, TorchUpdater
from tidyrl.core.protocols import Policy
from tidyrl.core.step import Action, Array, Observation


class DQN(Algorithm):
    """Its model is the usual one, whose logits are Q. So the greedy policy needs nothing more."""

    Config = DQNConfig
    config: DQNConfig
    checkpointed = ("replay", "updater", "action_rng", "target_copies")
    shareable = True

    def __init__(self, config: DQNConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        compiled = config.takes_fast_path(self.model)
        self.updater = (CompiledUpdater if compiled else TorchUpdater)(self.model, config)
        self.replay = ReplayCollector(setup, config)
        self.action_rng, self.target_copies = setup.rng("actions"), 0
        self.lr_factor = load_schedule(config.lr_schedule, "dqn.lr_schedule")

    def learn(self) -> dict[str, Any]:
        lr, epsilon = self.config.lr * self.lr_factor(self.progress), self.epsilon
        metrics = self.updater.fit(self.minibatches(), lr)
        return metrics | self.replay.metrics | {"dqn/epsilon": epsilon}

    def minibatches(self) -> Iterator[Transitions]:
        """Collect, and draw from the buffer. Now and then the target network catches up."""
        for batch in self.replay.minibatches(self.explore):
            if (due := self.steps // self.config.target_every) != self.target_copies:
                self.target_copies = due
                self.updater.copy_to_target()
            yield batch

    @property
    def epsilon(self) -> float:
        config, share = self.config, min(self.progress / self.config.exploration_share, 1)
        falling = config.epsilon_start + share * (config.epsilon_end - config.epsilon_start)
        return 1.0 if self.replay.acts_at_random else falling

    def explore(self, observation: Observation, action_mask: Array) -> Action:
        """With the chance epsilon any legal action, and otherwise the best one."""
        draws = self.action_rng.random((len(action_mask), 1 + action_mask.shape[1]))
        action, _ = self.policy.act(observation, action_mask, no_memory(action_mask))
        if 1 in (exploring := draws[:, 0] < self.epsilon).tobytes():
            any_legal = np.where(action_mask, draws[:, 1:], -1).argmax(axis=1)
            action.discrete[exploring, 0] = any_legal[exploring]
        return action

    @classmethod
    def prepare(cls, config: DQNConfig) -> None:
        load_schedule(config.lr_schedule, "dqn.lr_schedule")

    @property
    def policy(self) -> Policy:
        return self.updater.policy
