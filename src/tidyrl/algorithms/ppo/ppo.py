"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.advantages import (
    RewardScaler,
    estimate_advantages,
    explained_variance,
    standardised,
)
from tidyrl.algorithms.common.gradient_step import Metrics
from tidyrl.algorithms.common.lagrangian import priced
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.rollout import Batch, minibatches
from tidyrl.algorithms.common.rollout_collector import RolloutCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.ppo.adaptations import AdaptiveLR, Discount, WarmUp
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.estimates import Recompute, StandardisedValues
from tidyrl.algorithms.ppo.extra_losses import ExtraLosses, load_term
from tidyrl.algorithms.ppo.shared_step import SharedStep
from tidyrl.core import sums
from tidyrl.core.step import Array
from tidyrl.models.hurdle import HurdleHeads


class PPO(Algorithm):
    """Proximal policy optimisation.

    A subclass may override `objective`, `bonus` or `make_optimiser`.
    """

    Config = PPOConfig
    config: PPOConfig
    section = preset = "ppo"
    checkpointed: ClassVar[tuple[str, ...]] = (
        "optimiser",
        "extra_losses",
        "reward_scale",
        "adaptive_lr",
        "discount",
        "update_rng",
        "rollouts",
    )
    hooks = (*Algorithm.hooks, "objective", "bonus")
    shareable = True

    def __init__(self, config: PPOConfig, setup: Setup) -> None:
        self.discount = Discount(config.gamma)
        super().__init__(self.discount.written_into(config), setup)
        self.extra_losses = ExtraLosses(config.extra_losses, self.model, self.make_optimiser)
        optimisers = [
            self.make_optimiser(self.model.parameters()),
            *self.extra_losses.optimisers.values(),
        ]
        if setup.group.logical_world_size > 1 and setup.compiler.mode == "torch":
            self.optimiser = setup.adopt(SharedStep(self, optimisers))
        else:  # Compiled, it is so quick that each rank does the whole of it.
            self.optimiser = setup.optimiser(optimisers, self.loss, config.max_grad_norm)
        self.has_bonus, self.bonus_of = type(self).bonus is not PPO.bonus, setup.compile(self.bonus)
        self.rollouts, self.reward_scale = self.make_rollouts()
        parts = (config, setup, self.discount)
        self.standardised = StandardisedValues(*parts) if self.model.value_scale else None
        self.recompute = Recompute(*parts)
        self.adaptive_lr = AdaptiveLR(config)
        self.update_rng, self.warm_up = setup.rng("updates"), WarmUp(config, setup)
        self.lr_factor = load_schedule(config.lr_schedule, "ppo.lr_schedule")
        self.clip_factor = load_schedule(config.clip_schedule, "ppo.clip_schedule")

    def learn(self) -> dict[str, Any]:
        config, progress = self.config, self.progress

        # Collect.
        rollout = self.rollouts.collect()
        self.discount.note(rollout.ended, self.steps)
        self.config, gamma = self.discount.written_into(config), self.discount.gamma
        reward, ended = self.clipped(rollout.reward), rollout.ended
        if self.has_bonus:
            reward = reward + self.bonus_of(rollout.transitions(gamma)).reshape(reward.shape)
        lagrangian, costs = self.rollouts.lagrangian, self.rollouts.costs
        metrics = lagrangian.update() if lagrangian else {}
        if lagrangian:
            reward = reward - priced(costs.of_step, lagrangian.prices)

        # Estimate advantages.
        advantage, value = self.estimate(
            reward, rollout.value, rollout.next_value, rollout.terminated, ended
        )
        rollout.value = value
        extra = None
        if lagrangian:
            extra = lagrangian.episode_advantage(advantage, costs.of_episode, ended)
        samples = rollout.batch(advantage, extra)

        # Update.
        recompute = partial(self.recompute, rollout, samples) if config.recompute_every else None
        metrics |= self.update(samples, len(reward), progress, self.update_rng, recompute)
        return metrics | critic_metrics(advantage, value)

    def clipped(self, reward: Array) -> Array:
        limit = self.config.reward_clip
        return reward if limit is None else reward.clip(-limit, limit)

    def estimate(
        self, reward: Array, value: Array, next_value: Array, terminated: Array, ended: Array
    ) -> tuple[Array, Array]:
        """The advantages and the values, in the units that the critic learns in."""
        config = self.config
        if self.standardised:
            return self.standardised.estimate(reward, value, next_value, terminated, ended)
        gamma, gae_lambda = self.discount.gamma, config.gae_lambda
        if config.scale_rewards:
            reward = self.reward_scale(reward, ended, gamma)
        return estimate_advantages(reward, value, next_value, ended, gamma, gae_lambda), value

    def update(
        self,
        samples: Batch,
        steps: int,
        progress: float,
        rng: np.random.Generator,
        recompute: Callable[[Sequence[Tensor]], Batch] | None = None,
    ) -> dict[str, Any]:
        """Fit the model to the samples, which are `steps` consecutive steps of several rows."""
        # The normaliser moves first, so that the weights are fitted to what they will meet.
        if self.steps > self.warm_up.steps:
            self.setup.update_normaliser(samples.observation)
        with self.warm_up.damping(self.steps):
            return self._run_epochs(samples, steps, progress, rng, recompute)

    def _run_epochs(
        self,
        samples: Batch,
        steps: int,
        progress: float,
        rng: np.random.Generator,
        recompute: Callable[[Sequence[Tensor]], Batch] | None,
    ) -> dict[str, Any]:
        config = self.config
        lr = config.lr * self.lr_factor(progress) * self.adaptive_lr.factor
        clip = config.clip * self.clip_factor(progress)
        shape = (steps, len(samples.target) // steps)
        length = min(config.sequence_length, steps) if self.model.memory_size else 1
        batches = minibatches(
            shape, length, config.minibatch_size, config.epochs, rng, self.model.tensor
        )
        taken, per_epoch = len(batches), len(batches) // config.epochs
        epochs_on_one_estimate = config.recompute_every if recompute else None
        stride = per_epoch * (epochs_on_one_estimate or config.epochs)
        for start in range(0, len(batches), stride):
            if recompute and start:
                samples = recompute(batches[:per_epoch])
            share = batches[start : start + stride]
            if config.target_kl is None:
                self.optimiser.for_each(samples, share, clip, lr=lr)
            elif stopped_after := self._descend_to_kl(samples, share, clip, lr, config.target_kl):
                taken = start + stopped_after
                break
        metrics = self.take_loss_metrics(
            lambda: f", most of all in env row {samples.largest() % shape[1]}"
        )
        self.adaptive_lr.note(sums.mean(metrics[self.in_section("approx_kl")][-per_epoch:]))
        return metrics | {"ppo/minibatches": taken, "ppo/lr": lr, "ppo/clip": clip}

    def _descend_to_kl(
        self, samples: Batch, batches: Sequence[Tensor], clip: float, lr: float, target: float
    ) -> int | None:
        """Take steps until the policy moves too far.

        If it does, return how many minibatches were seen.
        """
        for count, positions in enumerate(batches, 1):
            if self.optimiser.measure(samples, positions, clip)["approx_kl"] > 1.5 * target:
                return count
            self.optimiser.apply(lr)
        return None

    def loss(self, samples: Batch, positions: Tensor, clip: float) -> tuple[Tensor, Metrics]:
        """The loss of one minibatch.

        Its `positions` are [L, B]: L consecutive steps of B sequences.
        """
        config, batch = self.config, samples.take(positions.flatten())
        first, memory = batch.first.view(positions.shape), samples.memory[positions[0]]
        outputs = self.model.evaluate(batch.observation, batch.action_mask, memory, first)
        log_ratio = outputs.distribution.log_prob(batch.discrete, batch.continuous) - batch.log_prob
        ratio, advantage = log_ratio.exp(), batch.advantage
        if config.normalise_advantages and not samples.is_standardised:
            advantage = standardised(advantage, batch.ignored)

        policy_loss = -self.objective(ratio, advantage, clip).mean()
        value_loss = torch.nn.functional.mse_loss(outputs.value, batch.target)
        with torch.set_grad_enabled(config.entropy_coef > 0):
            entropy = outputs.distribution.entropy()
        extra = self.extra_losses(batch, outputs)
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        return sum(extra.values(), total), {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            # (r - 1) - log r estimates KL(old, new) without bias, and is never negative.
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
            **extra,
        }

    def objective(self, ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
        """min(r A, clip(r, 1 - e, 1 + e) A): no credit for moving a probability too far."""
        return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)

    def bonus(self, batch: Transitions) -> Tensor | float:
        """What the learner gets for each step, beside its reward."""
        return 0.0

    def adaptations(self) -> dict[str, str]:
        made = self.discount.adaptations() | self.adaptive_lr.adaptations()
        made |= self.rollouts.held.adaptations("ppo.noise_repeat")
        if isinstance(self.model.heads, HurdleHeads):
            made["model.hurdle"] = "each integer amount got a learnt chance of being its lowest"
        return made

    def make_rollouts(self) -> tuple[Any, RewardScaler]:
        config, keeps_next = self.config, self.has_bonus
        rollouts = RolloutCollector(
            self.setup, config.rollout_steps, keeps_next, config.noise_repeat, config.stagger
        )
        return rollouts, RewardScaler(self.collector.num_envs)

    @classmethod
    def prepare(cls, config: PPOConfig) -> None:
        for name in ("lr_schedule", "clip_schedule"):
            load_schedule(getattr(config, name), f"ppo.{name}")
        for entry in config.extra_losses:
            load_term(entry)


def critic_metrics(advantage: Array, value: Array) -> dict[str, Any]:
    return {"ppo/explained_variance": explained_variance(value, advantage + value)}
