"""One gradient step of SAC: in torch, and its compiled twin on the very same memory."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.algorithms.common.adam import Adam
from tidyrl.algorithms.common.compiled_adam import CompiledAdam, PartThreads
from tidyrl.algorithms.common.compiled_inputs import CompiledInputs
from tidyrl.algorithms.common.compiled_policy import join_memory, layers_of
from tidyrl.algorithms.common.replay_buffer import Transitions, blank_transitions
from tidyrl.algorithms.common.updater import Updater, trainable, training
from tidyrl.algorithms.sac import compiled_loss
from tidyrl.algorithms.sac.compiled_loss import Networks, Samples
from tidyrl.algorithms.sac.config import SACConfig
from tidyrl.algorithms.sac.loss import actor_losses, critic_loss
from tidyrl.algorithms.sac.model import Bounds, SoftActorCritic
from tidyrl.core.step import Action, Array, Observation
from tidyrl.kernels.descent import follow
from tidyrl.kernels.maths import exp
from tidyrl.kernels.noise import FlatNoise


class TorchUpdater(Updater):
    """The critics step first, then the policy and the temperature, and last the targets."""

    section, statistics = "sac", ("critic_loss", "policy_loss", "entropy", "temperature")
    checkpointed = ("actor_optimiser", "critic_optimiser", "targets", "noise")

    def __init__(self, model: SoftActorCritic, config: SACConfig, noise: FlatNoise) -> None:
        super().__init__(model)
        self.config, self.noise, self.bounds = config, noise, Bounds(model.spec.action)
        self.targets = copy.deepcopy(model.critics)
        self.actor_optimiser = Adam([*trainable(model.actor, model.head), model.log_temperature])
        self.critic_optimiser = Adam(_aligned(model.critics))
        entropy = config.target_entropy
        self.target_entropy = float(-len(model.spec.action.low) if entropy is None else entropy)

    def draw_noise(self, batch: Transitions) -> Array:
        """For the actions at s', and for those at s."""
        return self.noise.standard_normal((2, *batch.continuous.shape), np.float32)

    def step(self, batch: Transitions, lr: float) -> Any:
        model, z = self.model, self.to_device(self.draw_noise(batch))
        batch = self.to_device(batch._replace(continuous=self.bounds.unit(batch.continuous)))
        temperature = model.log_temperature[0].exp()
        with training(model):
            loss = critic_loss(model, self.targets, batch, z[0])
            _descend(self.critic_optimiser, loss, lr)
            policy_loss, tuning, entropy = actor_losses(model, batch, z[1], self.target_entropy)
            _descend(self.actor_optimiser, policy_loss + tuning, lr)
        with torch.no_grad():
            for target, own in zip(
                self.targets.parameters(), model.critics.parameters(), strict=True
            ):
                target.lerp_(own, self.config.tau)
            for buffer, own in zip(self.targets.buffers(), model.critics.buffers(), strict=True):
                buffer.copy_(own)
        return torch.stack([loss, policy_loss, entropy, temperature]).detach()


def _descend(optimiser: Adam, loss: Tensor, lr: float) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.parameters)
    optimiser.step(lr)


def _aligned(critics: nn.Module) -> list[Tensor]:
    """Those of odd sizes go last, so that in one vector the others begin on lines of the cache."""
    return sorted(trainable(critics), key=lambda each: each.numel() % 16 > 0)


class CompiledUpdater(TorchUpdater):
    inputs: CompiledInputs

    def __init__(self, model: SoftActorCritic, config: SACConfig, noise: FlatNoise) -> None:
        super().__init__(model, config, noise)
        self.inputs, size = CompiledInputs(model.inputs), config.minibatch_size
        self.nets = nets = Networks(
            actor=join_memory(self.actor_optimiser.parameters),
            critics=join_memory(self.critic_optimiser.parameters),
            targets=join_memory(_aligned(self.targets)),
            actor_layers=layers_of(model.actor, model.head),
            critic_layers=np.stack([layers_of(critic) for critic in model.critics]),
            source=self.inputs.source,
            scaling=self.inputs.scaling,
            tanh=model.config.activation == "tanh",
        )
        self.policy, self.threads = (
            CompiledPolicy(nets, self.inputs, self.bounds),
            PartThreads(size),
        )
        self.actor = CompiledAdam(self.actor_optimiser, nets.actor, size)
        self.critics = CompiledAdam(self.critic_optimiser, nets.critics, size)
        blank = self._samples(blank_transitions(model.spec, size))
        compiled_loss.act(nets, blank.observations, blank.unit)
        follow(nets.targets, nets.targets, np.float32(0))
        compiled_loss.critic_gradient(nets, blank, blank.unit, self.critics.gradients)
        compiled_loss.actor_gradient(nets, blank, blank.unit, 0.0, self.actor.gradients)

    def step(self, batch: Transitions, lr: float) -> Any:
        nets, samples, z = self.nets, self._samples(batch), self.draw_noise(batch)
        temperature = exp(float(nets.actor[-1]))
        with self.threads:
            loss = compiled_loss.critic_gradient(nets, samples, z[0], self.critics.gradients)
            self.critics.step(lr)
            policy_loss, entropy = compiled_loss.actor_gradient(
                nets, samples, z[1], self.target_entropy, self.actor.gradients
            )
            self.actor.step(lr)
            follow(nets.targets, nets.critics, np.float32(self.config.tau))
        return loss, policy_loss, entropy, temperature

    def _samples(self, batch: Transitions) -> Samples:
        before, after = map(self.inputs.flat, (batch.observation, batch.next_observation))
        unit = self.bounds.unit(batch.continuous)
        return Samples(before, unit, batch.reward, batch.discount, after)


class CompiledPolicy:
    """The twin of a SoftActorCritic as a Policy."""

    memory_size = 0

    def __init__(self, nets: Networks, inputs: CompiledInputs, bounds: Bounds) -> None:
        self.nets, self.inputs, self.bounds = nets, inputs, bounds

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        shape = (len(mask), len(self.bounds.half))
        z = rng.standard_normal(shape, np.float32) if rng else np.zeros(shape, np.float32)
        unit = compiled_loss.act(self.nets, self.inputs.flat(observation), z)
        return self.bounds.action(unit), memory
