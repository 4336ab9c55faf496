"""Soft actor-critic (Haarnoja et al., 2018). models/soft_actor_critic.py has its networks."""

import copy
from collections.abc import Iterable
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.acting import choosing
from tidyrl.algorithms.common.advantages import RewardScaler
from tidyrl.algorithms.common.gradient_step import Metrics
from tidyrl.algorithms.common.held_noise import HeldNoise
from tidyrl.algorithms.common.optimisers import Adam, Optimiser, polyak_update
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.sac.config import FEW_VALUES, SACConfig
from tidyrl.compiler.in_place import InPlace
from tidyrl.compiler.noise import FlatNoise, RowNoise
from tidyrl.compiler.scalars import log
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.checks import checking_finite
from tidyrl.models.actor import Actor
from tidyrl.models.config import ModelConfig
from tidyrl.models.critic import Critic
from tidyrl.models.encoders import Shapes
from tidyrl.models.soft_actor_critic import Bounds, SoftActorCritic
from tidyrl.native.calls import Call
from tidyrl.native.copies import copying
from tidyrl.native.counters import is_below
from tidyrl.native.routine import Stage, When


class SAC(Algorithm):
    """Soft actor-critic.

    A subclass may override `objective`, `build_critic`, `bonus` or `make_optimiser`.
    """

    Config = SACConfig
    config: SACConfig
    section = preset = "sac"
    checkpointed: ClassVar[tuple[str, ...]] = (
        *("replay", "actor_optimiser", "critic_optimiser", "targets"),
        *("noise", "action_rng", "action_noise", "held_noise", "reward_scale"),
    )
    hooks = (*Algorithm.hooks, "objective", "build_critic", "bonus")
    shareable = True

    def __init__(self, config: SACConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        model, entropy, clipped = self.model, config.target_entropy, config.clipped_double_q
        values = len(model.spec.action.low)
        self.target_entropy = config.entropy_per_value * values if entropy is None else entropy
        self.is_clipped = values > FEW_VALUES if clipped is None else clipped
        self.targets, self.bounds = copy.deepcopy(model.critics), Bounds(model.spec.action)
        actor = [*model.actor.parameters(), *model.head.parameters(), model.log_temperature]
        self.actor_optimiser = setup.optimiser(self.make_optimiser(actor), self.actor_loss)
        critics = self.make_optimiser(model.critics.parameters())
        self.critic_optimiser = setup.optimiser(critics, self.critic_loss)
        self.replay, self.noise = ReplayCollector(setup, config), FlatNoise(setup.rng("updates"))
        self.action_rng = setup.rng("actions")
        self.action_noise = RowNoise(self.action_rng, self.collector.num_envs)
        self.held_noise = HeldNoise(setup, self.action_noise, config.noise_repeat)
        self.reward_scale = RewardScaler(self.collector.num_envs)
        self.lr_factor = load_schedule(config.lr_schedule, "sac.lr_schedule")
        self._iteration = self.replay.iteration(
            self._exploring(), self._updating(), self._observing()
        )

    def learn(self) -> dict[str, Any]:
        self.replay.lr[...] = lr = self.config.lr * self.lr_factor(self.progress)
        self._iteration.run()
        return self.replay.metrics | {"sac/lr": lr}

    def _updating(self) -> list[Stage]:
        """Make the stages of one update: the critics step, then the policy, and last
        the targets.
        """
        config, batch, lr = self.config, self.replay.batch, self.replay.lr
        z, scale, steps = (
            np.zeros((2, *batch.continuous.shape), np.float32),
            np.zeros(()),
            np.zeros(()),
        )
        is_policys_turn = self.replay.is_every(config.policy_every)
        both = (self.targets, self.model.critics)
        return [
            *self.noise.drawing(np.zeros(0), z.reshape(1, -1)),
            self.reward_scale.writing_unit(scale),
            *copying(steps, self.collector.runner.step_count.reshape(())),
            self.critic_optimiser.in_place(batch, z[0], scale, steps, lr=lr),
            When(is_policys_turn, [self.actor_optimiser.in_place(batch.observation, z[1], lr=lr)]),
            InPlace(self.setup.compile(polyak_update), (*both, np.array(float(config.tau)))),
        ]

    def critic_loss(self, batch: Transitions, z: Tensor, scale: float, steps: float) -> Tensor:
        """Half the squared error of each Q(s, a), from y = R / scale + discount V(s').

        V(s') = Q_target(s', a') - temperature log pi(a'), for an a' that is drawn.
        """
        model = self.model
        with torch.no_grad():
            following = model.inputs(batch.next_observation)
            drawn, log_prob = model.sample(following, z)
            value = (
                self.q_of(self.targets, following, drawn) - model.log_temperature.exp() * log_prob
            )
            y = (batch.reward + self.bonus(batch)) / scale + batch.discount * value
        inputs, taken = model.inputs(batch.observation), batch.continuous
        unit = (taken - taken.new_tensor(self.bounds.centre)) / taken.new_tensor(
            self.bounds.divisor
        )
        errors = torch.stack([critic(inputs, unit) - y for critic in model.critics])
        loss = 0.5 * errors.square().mean(dim=1).sum()
        if weight := self.config.group_lasso:
            ours = [critic for critic in model.critics.modules() if isinstance(critic, Critic)]
            for norms in (critic.input_norms() for critic in ours):
                loss = loss + weight * len(norms) / steps * norms.sum()
        return loss

    def actor_loss(self, observation: dict[str, Tensor], z: Tensor) -> tuple[Tensor, Metrics]:
        """The losses of the policy and of the temperature, which falls while there is too much
        entropy.
        """
        model, inputs = self.model, self.model.inputs(observation)
        drawn, log_prob = model.sample(inputs, z)
        temperature, entropy = model.log_temperature.detach().exp(), -log_prob.detach().mean()
        q = self.q_of(model.critics, inputs, drawn)
        policy_loss = -self.objective(q, log_prob, temperature).mean()
        tuning = model.log_temperature[0] * (entropy - self.target_entropy)
        metrics = {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}
        return policy_loss + tuning, metrics

    def q_of(self, critics: Iterable[nn.Module], inputs: dict[str, Tensor], unit: Tensor) -> Tensor:
        """The critics' lowest value, or their mean."""
        values = [critic(inputs, unit) for critic in critics]
        if self.is_clipped:
            return reduce(torch.minimum, values)
        return reduce(torch.add, values) / len(values)

    def objective(self, q: Tensor, log_prob: Tensor, temperature: Tensor) -> Tensor:
        """What the policy maximises, for each action that it has drawn."""
        return q - temperature * log_prob

    def bonus(self, batch: Transitions) -> Tensor | float:
        """What the learner gets for each transition, beside its reward."""
        return 0.0

    def _exploring(self) -> list[Stage]:
        """Make the stages that choose actions: at first at random, and then as the policy draws."""
        runner, noise, start = self.collector.runner, self.held_noise, self.replay.random_steps
        actions, blame = (
            {"action": runner.now.action.continuous},
            "sac.lr may be too high: the policy's {}",
        )
        by_policy = [
            *noise.drawing,
            choosing(self.setup.compiler, self.model, runner.now, *noise.draws),
            *checking_finite(actions, blame),
        ]
        return [
            When(Call(is_below, runner.step_count, np.array([start])), [self._choose_at_random]),
            When(Call(is_below, np.array([start - 1]), runner.step_count), by_policy),
        ]

    def _choose_at_random(self) -> None:
        noise = self.held_noise
        if noise.is_due:
            noise.draw()
            unit = noise.draws[1].clip(-1, 1)
        else:
            unit = 2 * self.action_rng.random(noise.draws[1].shape) - 1
        self.collector.runner.now.choose(self.bounds.action(unit))

    def _observing(self) -> list[Stage]:
        config, now, stages = self.config, self.collector.runner.now, [*self.held_noise.noting]
        if config.scale_rewards:
            limit = config.reward_clip or np.inf
            stages.append(self.reward_scale.noting(now.reward, now.done, config.gamma, limit))
        return stages

    def adaptations(self) -> dict[str, str]:
        made = self.held_noise.adaptations("sac.noise_repeat") | self.replay.adaptations()
        if self.config.clipped_double_q is None:
            which, size = ("lowest", "more than") if self.is_clipped else ("mean", "at most")
            made["sac.clipped_double_q"] = (
                f"the critics' {which} counted, since an action has {size} {FEW_VALUES} values"
            )
        return made

    def make_optimiser(self, parameters: Iterable[Tensor]) -> Optimiser:
        return Adam(parameters, eps=self.config.adam_epsilon)

    @classmethod
    def build_critic(cls, shapes: Shapes, actions: int, settings: ModelConfig) -> nn.Module:
        """Build one critic.

        It is called with the inputs and an action from -1 to 1, and gives Q as [N].
        """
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
