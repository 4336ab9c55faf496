"""One gradient step of DQN: in torch, and its compiled twin on the very same memory."""

import copy
from typing import Any

import numpy as np
import torch

from tidyrl.algorithms.common.adam import Adam
from tidyrl.algorithms.common.compiled_adam import CompiledAdam, PartThreads
from tidyrl.algorithms.common.compiled_inputs import CompiledInputs
from tidyrl.algorithms.common.compiled_policy import CompiledPolicy, join_memory
from tidyrl.algorithms.common.replay_buffer import Transitions, blank_transitions
from tidyrl.algorithms.common.updater import Updater, no_memory, trainable, training
from tidyrl.algorithms.dqn.compiled_loss import Samples, gradient_of
from tidyrl.algorithms.dqn.config import DQNConfig
from tidyrl.algorithms.dqn.loss import dqn_loss
from tidyrl.models.actor_critic import ActorCritic


class TorchUpdater(Updater):
    section, statistics = "dqn", ("loss", "q", "grad_norm")
    checkpointed = ("optimiser", "target")

    def __init__(self, model: ActorCritic, config: DQNConfig) -> None:
        super().__init__(model)
        self.config, self.target = config, copy.deepcopy(model)
        self.optimiser = Adam(trainable(model))

    def step(self, batch: Transitions, lr: float) -> Any:
        with training(self.model):
            loss, q = dqn_loss(self.model, self.target, self.to_device(batch), self.config.duelling)
        self.optimiser.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(
            self.optimiser.parameters, self.config.max_grad_norm, foreach=True
        )
        self.optimiser.step(lr)
        return torch.stack([loss, q, norm]).detach()

    def copy_to_target(self) -> None:
        self.target.load_state_dict(self.model.state_dict())


class CompiledUpdater(TorchUpdater):
    inputs: CompiledInputs

    def __init__(self, model: ActorCritic, config: DQNConfig) -> None:
        super().__init__(model, config)
        self.policy = policy = CompiledPolicy(model)
        self.network, self.inputs = policy.network, policy.inputs
        self.target_weights = join_memory(trainable(self.target))
        self.threads = PartThreads(config.minibatch_size)
        self.adam = CompiledAdam(self.optimiser, self.network.weights, config.minibatch_size)
        self._gradient(blank := blank_transitions(model.spec, config.minibatch_size))
        policy.act(blank.observation, blank.next_mask, no_memory(blank.next_mask))

    def step(self, batch: Transitions, lr: float) -> Any:
        with self.threads:
            return *self._gradient(batch), self.adam.step(lr, self.config.max_grad_norm)

    def _gradient(self, batch: Transitions) -> tuple[float, float]:
        before, after = map(self.inputs.flat, (batch.observation, batch.next_observation))
        samples = Samples(
            before, batch.discrete, batch.reward, batch.discount, after, batch.next_mask
        )
        return gradient_of(
            self.network, self.target_weights, samples, self.config.duelling, self.adam.gradients
        )

    def copy_to_target(self) -> None:
        np.copyto(self.target_weights, self.network.weights)
