"""Proximal policy optimisation (Schulman et al., 2017). loss.py has its objective."""

from typing import Any

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.advantages import (
    RewardScaler,
    estimate_advantages,
    explained_variance,
)
from tidyrl.algorithms.common.lagrangian import priced
from tidyrl.algorithms.common.rollout_collector import RolloutCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.ppo.compiled_gradients import CompiledGradients
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.extra_losses import load_term
from tidyrl.algorithms.ppo.gradients import TorchGradients
from tidyrl.algorithms.ppo.shared_gradients import SharedGradients
from tidyrl.algorithms.ppo.update import update
from tidyrl.algorithms.ppo.warm_up import WarmUp
from tidyrl.core.protocols import Policy, State
from tidyrl.support.console import say


class PPO(Algorithm):
    Config = PPOConfig
    config: PPOConfig
    checkpointed = ("optimiser", "reward_scale", "update_rng")
    shareable = True

    def __init__(self, config: PPOConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.gradients = _gradients(config, setup)
        self.backend, self.optimiser = self.gradients.backend, self.gradients.optimiser
        self.rollouts = RolloutCollector(setup, config.rollout_steps, self.backend)
        self.reward_scale = RewardScaler(setup.collector.num_envs, config.gamma)
        self.update_rng, self.warm_up = setup.rng("updates"), WarmUp(config, setup)
        self.lr_factor = load_schedule(config.lr_schedule, "ppo.lr_schedule")
        self.clip_factor = load_schedule(config.clip_schedule, "ppo.clip_schedule")

    def learn(self) -> dict[str, Any]:
        config = self.config
        lr = config.lr * self.lr_factor(self.progress)
        clip = config.clip * self.clip_factor(self.progress)

        # Collect.
        rollout = self.rollouts.collect()
        reward, value, ended = rollout.reward, rollout.value, rollout.ended
        if config.reward_clip is not None:
            reward = reward.clip(-config.reward_clip, config.reward_clip)
        lagrangian, costs = self.rollouts.lagrangian, self.rollouts.costs
        metrics = lagrangian.update() if lagrangian else {}
        if lagrangian:
            reward = reward - priced(costs.of_step, lagrangian.prices)
        if config.scale_rewards:
            reward = self.reward_scale(reward, ended)

        # Estimate advantages.
        advantage = estimate_advantages(
            reward, value, rollout.next_value, ended, config.gamma, config.gae_lambda
        )
        extra = None
        if lagrangian:
            extra = lagrangian.episode_advantage(advantage, costs.of_episode, ended)
        samples = rollout.batch(advantage, extra)

        # Update. The normaliser moves first, so that the weights are fitted to what they will meet.
        if self.steps > self.warm_up.steps:
            self.backend.update_normaliser(samples.observation)
        with self.warm_up.damping(self.steps):
            metrics |= update(self.gradients, samples, lr, clip, self.update_rng, len(reward))
        return metrics | {"ppo/explained_variance": explained_variance(value, advantage + value)}

    @classmethod
    def prepare(cls, config: PPOConfig) -> None:
        for name in ("lr_schedule", "clip_schedule"):
            load_schedule(getattr(config, name), f"ppo.{name}")
        for entry in config.extra_losses:
            load_term(entry)
        if config.extra_losses:
            say("ppo.extra_losses needs torch's gradients, so this run takes the torch path.")

    @property
    def policy(self) -> Policy:
        return self.backend.policy

    def state_dict(self) -> State:
        extra = {"extra_losses": self.gradients.extra.state_dict()}
        return super().state_dict() | self.rollouts.state_dict() | extra

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.rollouts.load_state_dict(state)
        self.gradients.extra.load_state_dict(state.get("extra_losses", {}))


def _gradients(config: PPOConfig, setup: Setup) -> TorchGradients:
    """A compiled network is so small that each rank does the whole update."""
    model, group = setup.model, setup.group
    if config.takes_fast_path(model):
        return CompiledGradients(model, config)
    if group.terms > 1:
        return SharedGradients(model, config, group)
    return TorchGradients(model, config)
