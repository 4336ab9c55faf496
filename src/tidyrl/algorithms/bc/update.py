"""One gradient step of cloning: in torch, and its compiled twin on the very same memory."""

from typing import Any

import torch
from torch import Tensor

from tidyrl.algorithms.bc.compiled_loss import Samples, loss_of
from tidyrl.algorithms.bc.demonstrations import Steps
from tidyrl.algorithms.common.adam import Adam
from tidyrl.algorithms.common.compiled_adam import CompiledAdam, PartThreads
from tidyrl.algorithms.common.compiled_inputs import CompiledInputs
from tidyrl.algorithms.common.compiled_policy import CompiledPolicy
from tidyrl.algorithms.common.updater import Updater, no_memory, trainable, training
from tidyrl.models.actor_critic import ActorCritic


class TorchUpdater(Updater):
    section, statistics = "bc", ("loss",)
    checkpointed = ("optimiser",)

    def __init__(self, model: ActorCritic) -> None:
        super().__init__(model)
        self.optimiser = Adam(trainable(model))

    def _loss(self, steps: Steps) -> Tensor:
        """-E[log pi(a | s)]. The spread of continuous actions is not learnt.

        A rule has none, and a policy without any could not explore when it trains on.
        """
        batch = self.to_device(steps)
        distribution, _ = self.model(batch.observation, batch.action_mask, torch.zeros(0))
        fixed = distribution._replace(log_std=distribution.log_std.detach())
        return -fixed.log_prob(batch.discrete, batch.continuous).mean()

    @torch.no_grad()
    def loss(self, steps: Steps) -> float:
        return float(self._loss(steps))

    def step(self, batch: Steps, lr: float) -> Any:
        with training(self.model):
            loss = self._loss(batch)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step(lr)
        return loss.detach()[None]


class CompiledUpdater(TorchUpdater):
    inputs: CompiledInputs

    def __init__(self, model: ActorCritic, example: Steps) -> None:
        """`example` is a minibatch. Running it compiles the kernels."""
        super().__init__(model)
        self.policy = policy = CompiledPolicy(model)
        self.network, self.inputs, size = policy.network, policy.inputs, len(example.discrete)
        self.threads = PartThreads(size)
        self.adam = CompiledAdam(self.optimiser, self.network.weights, size)
        self.loss(example)
        policy.act(example.observation, example.action_mask, no_memory(example.action_mask))

    def loss(self, steps: Steps, backward: bool = False) -> float:
        samples = Samples(self.inputs.flat(steps.observation), *steps[1:])
        return loss_of(self.network, samples, self.adam.gradients, backward)

    def step(self, batch: Steps, lr: float) -> Any:
        with self.threads:
            loss = self.loss(batch, backward=True)
            self.adam.step(lr)
        return (loss,)
