"""Soft actor-critic (Haarnoja et al., 2018). models/soft_actor_critic.py has its networks."""

import copy
from collections.abc import Iterable
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.acting import no_memory
from tidyrl.algorithms.common.advantages import RewardScaler, reward_unit
from tidyrl.algorithms.common.gradient_step import Metrics
from tidyrl.algorithms.common.held_noise import HeldNoise
from tidyrl.algorithms.common.optimisers import Adam, Optimiser, polyak_update
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.sac.config import SACConfig
from tidyrl.compiler.noise import FlatNoise, RowNoise
from tidyrl.compiler.scalars import log
from tidyrl.core.protocols import State
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.checks import check_finite
from tidyrl.models.actor import Actor
from tidyrl.models.config import ModelConfig
from tidyrl.models.encoders import Shapes
from tidyrl.models.soft_actor_critic import Bounds, Critic, SoftActorCritic


class SAC(Algorithm):
    """A subclass may override `objective`, `build_critic`, `bonus` or `make_optimiser`."""

    Config = SACConfig
    config: SACConfig
    section = preset = "sac"
    checkpointed: ClassVar[tuple[str, ...]] = (
        *("replay", "actor_optimiser", "critic_optimiser", "targets"),
        *("noise", "action_rng", "action_noise", "held_noise", "reward_scale", "updates"),
    )
    hooks = (*Algorithm.hooks, "objective", "build_critic", "bonus")
    shareable = True

    def __init__(self, config: SACConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        model, entropy = self.model, config.target_entropy
        by_size = config.entropy_per_value * len(model.spec.action.low)
        self.target_entropy = by_size if entropy is None else entropy
        self.targets, self.bounds = copy.deepcopy(model.critics), Bounds(model.spec.action)
        actor = [*model.actor.parameters(), *model.head.parameters(), model.log_temperature]
        self.actor_optimiser = setup.optimiser(self.make_optimiser(actor), self.actor_loss)
        critics = self.make_optimiser(model.critics.parameters())
        self.critic_optimiser = setup.optimiser(critics, self.critic_loss)
        self.update_targets = setup.compile(polyak_update)
        self.noise, self.action_rng = FlatNoise(setup.rng("updates")), setup.rng("actions")
        self.action_noise = RowNoise(self.action_rng, self.collector.num_envs)
        self.held_noise = HeldNoise(setup, self.action_noise, config.noise_repeat)
        self.reward_scale, self.updates = RewardScaler(self.collector.num_envs), 0
        observing, now = [*self.held_noise.noting], self.collector.runner.now
        if config.scale_rewards:
            limit = config.reward_clip or np.inf
            observing.append(self.reward_scale.noting(now.reward, now.done, config.gamma, limit))
        self.replay = ReplayCollector(setup, config, observing)
        self.lr_factor = load_schedule(config.lr_schedule, "sac.lr_schedule")

    def learn(self) -> dict[str, Any]:
        """For each minibatch the critics step, then the policy, and last the targets."""
        config = self.config
        lr = config.lr * self.lr_factor(self.progress)
        for batch in self.replay.minibatches(self.explore):
            z = self.noise.standard_normal((2, *batch.continuous.shape), np.float32)
            scale = float(reward_unit(self.reward_scale.moments))
            unit = self.bounds.unit(batch.continuous)
            self.critic_optimiser(batch, unit, z[0], scale, float(self.steps), lr=lr)
            self.updates += 1
            if self.updates % config.policy_every == 0:
                self.actor_optimiser(batch.observation, z[1], lr=lr)
            self.update_targets(self.targets, self.model.critics, config.tau)
        return self.replay.metrics | {"sac/lr": lr}

    def critic_loss(
        self, batch: Transitions, unit: Tensor, z: Tensor, scale: float, steps: float
    ) -> Tensor:
        """Half the squared error of each Q(s, a), from y = R / scale + discount V(s').

        V(s') = the lowest Q_target(s', a') - temperature log pi(a'), for an a' that is drawn.
        """
        model = self.model
        with torch.no_grad():
            following = model.inputs(batch.next_observation)
            drawn, log_prob = model.sample(following, z)
            value = (
                lowest_q(self.targets, following, drawn) - model.log_temperature.exp() * log_prob
            )
            y = (batch.reward + self.bonus(batch)) / scale + batch.discount * value
        inputs = model.inputs(batch.observation)
        errors = torch.stack([critic(inputs, unit) - y for critic in model.critics])
        loss = 0.5 * errors.square().mean(dim=1).sum()
        if weight := self.config.group_lasso:
            ours = [critic for critic in model.critics.modules() if isinstance(critic, Critic)]
            for norms in (critic.input_norms() for critic in ours):
                loss = loss + weight * len(norms) / steps * norms.sum()
        return loss

    def actor_loss(self, observation: dict[str, Tensor], z: Tensor) -> tuple[Tensor, Metrics]:
        """The policy's, and the temperature's, which falls while there is too much entropy."""
        model, inputs = self.model, self.model.inputs(observation)
        drawn, log_prob = model.sample(inputs, z)
        temperature, entropy = model.log_temperature.detach().exp(), -log_prob.detach().mean()
        q = lowest_q(model.critics, inputs, drawn)
        policy_loss = -self.objective(q, log_prob, temperature).mean()
        tuning = model.log_temperature[0] * (entropy - self.target_entropy)
        metrics = {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}
        return policy_loss + tuning, metrics

    def objective(self, q: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
        """What the policy maximises, for each action that it has drawn."""
        return q - temperature * log_prob

    def bonus(self, batch: Transitions) -> Tensor | float:
        """What the learner gets for each transition, beside its reward."""
        return 0.0

    def explore(self, observation: Observation, action_mask: Array) -> Action:
        """At first at random within the bounds, and then as the policy draws."""
        noise: Any = self.held_noise
        if self.replay.acts_at_random and not noise.is_due:
            return self.bounds.action(2 * self.action_rng.random(noise.draws[1].shape) - 1)
        noise.draw()
        if self.replay.acts_at_random:
            return self.bounds.action(noise.draws[1].clip(-1, 1))
        action, _ = self.policy.act(observation, action_mask, no_memory(action_mask), noise)
        check_finite({"action": action.continuous}, "sac.lr may be too high: the policy's {}")
        return action

    def adaptations(self) -> dict[str, str]:
        return self.held_noise.adaptations("sac.noise_repeat") | self.replay.adaptations()

    def make_optimiser(self, parameters: Iterable[Tensor]) -> Optimiser:
        return Adam(parameters, eps=self.config.adam_epsilon)

    @classmethod
    def build_critic(cls, shapes: Shapes, actions: int, settings: ModelConfig) -> nn.Module:
        """It is called with the inputs and an action from -1 to 1, and gives Q as [N]."""
        return Critic(shapes, actions, settings)

    @classmethod
    def build_model(
        cls, config: SACConfig, spec: EnvSpec, settings: ModelConfig, seed: int
    ) -> Actor:
        log_temperature = log(float(config.temperature))
        return SoftActorCritic(spec, settings, log_temperature, config.critics, cls.build_critic)

    @classmethod
    def prepare(cls, config: SACConfig) -> None:
        load_schedule(config.lr_schedule, "sac.lr_schedule")

    def load_state_dict(self, state: State) -> None:
        if earlier := state.get("updater"):
            # Earlier releases kept some of it there, with the critics' odd-sized moments last.
            is_odd = [each.numel() % 16 > 0 for each in self.critic_optimiser.parameters]
            places = np.argsort(np.argsort(is_odd, kind="stable"))
            moments = {k: [v[i] for i in places] for k, v in earlier["critic_optimiser"].items()}
            state = state | earlier | {"critic_optimiser": moments}
        lacking = {
            name: getattr(self, name).state_dict() for name in ("held_noise", "reward_scale")
        }
        super().load_state_dict(lacking | {"updates": 0} | state)


def lowest_q(critics: Iterable[nn.Module], inputs: dict[str, Tensor], unit: Tensor) -> Tensor:
    return reduce(torch.minimum, (critic(inputs, unit) for critic in critics))
