"""Soft actor-critic (Haarnoja et al., 2018). loss.py has its objectives."""

from typing import Any

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.compiled_policy import draw_weights
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.common.updater import no_memory
from tidyrl.algorithms.config import can_compile
from tidyrl.algorithms.sac.config import SACConfig
from tidyrl.algorithms.sac.model import SoftActorCritic
from tidyrl.algorithms.sac.update import CompiledUpdater, TorchUpdater
from tidyrl.core.protocols import Policy
from tidyrl.core.seeding import stream
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.checks import check_finite
from tidyrl.kernels.maths import log
from tidyrl.kernels.noise import FlatNoise, RowNoise
from tidyrl.models.actor import Actor
from tidyrl.models.config import ModelConfig


class SAC(Algorithm):
    Config = SACConfig
    config: SACConfig
    checkpointed = ("replay", "updater", "action_rng", "action_noise")
    shareable = True

    def __init__(self, config: SACConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        compiled = config.takes_fast_path(self.model)
        noise = FlatNoise(setup.rng("updates"))
        self.updater = (CompiledUpdater if compiled else TorchUpdater)(self.model, config, noise)
        self.replay = ReplayCollector(setup, config)
        self.action_rng = setup.rng("actions")
        self.action_noise: Any = RowNoise(self.action_rng, self.collector.num_envs)
        self.lr_factor = load_schedule(config.lr_schedule, "sac.lr_schedule")

    def learn(self) -> dict[str, Any]:
        """Collect, draw from the buffer, and update."""
        lr = self.config.lr * self.lr_factor(self.progress)
        return self.updater.fit(self.replay.minibatches(self.explore), lr) | self.replay.metrics

    def explore(self, observation: Observation, action_mask: Array) -> Action:
        """At first evenly within the bounds, and then as the policy draws."""
        if self.replay.acts_at_random:
            shape = (len(action_mask), len(self.model.spec.action.low))
            return self.updater.bounds.action(2 * self.action_rng.random(shape) - 1)
        memory = no_memory(action_mask)
        action, _ = self.policy.act(observation, action_mask, memory, self.action_noise)
        check_finite({"action": action.continuous}, "sac.lr may be too high: the policy's {}")
        return action

    @classmethod
    def build_model(
        cls, config: SACConfig, spec: EnvSpec, settings: ModelConfig, seed: int
    ) -> Actor:
        model = SoftActorCritic(spec, settings, log(float(config.temperature)))
        if can_compile(settings, spec, "cpu"):
            draw_weights(model, stream(seed, "initial weights"))
        return model

    @classmethod
    def prepare(cls, config: SACConfig) -> None:
        load_schedule(config.lr_schedule, "sac.lr_schedule")

    @property
    def policy(self) -> Policy:
        return self.updater.policy
