"""A minibatch's gradient and Adam's step, in torch. compiled_gradients.py is its twin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from tidyrl.algorithms.common.adam import Adam
from tidyrl.algorithms.common.backend import TorchBackend
from tidyrl.algorithms.common.rollout import Batch, DeviceArray
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.extra_losses import ExtraLosses
from tidyrl.algorithms.ppo.loss import Loss, ppo_loss
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.determinism import seeded_torch

STATISTICS = (*Loss._fields[1:], "grad_norm")


class TorchGradients:
    def __init__(self, model: ActorCritic, config: PPOConfig) -> None:
        self.model, self.config, self.backend = model, config, TorchBackend(model)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser, self.extra = Adam(self.parameters), ExtraLosses(config.extra_losses, model)
        self.optimisers = [self.optimiser, *self.extra.optimisers.values()]
        # The names of the numbers that each minibatch gives.
        self.statistics = [f"ppo/{name}" for name in STATISTICS]
        self.statistics += [f"loss/{name}" for name in self.extra.terms]

    @contextmanager
    def fitting(
        self, samples: Batch, clip: float, rng: np.random.Generator
    ) -> Iterator[Callable[[DeviceArray], DeviceArray]]:
        """Yields a function of a minibatch's positions [L, B].

        It leaves the clipped gradient for `step`, and returns the `statistics`.
        """
        self.model.train()
        with seeded_torch(rng):
            yield lambda positions: self._gradient(samples, positions, clip)
        self.model.eval()

    def _gradient(self, samples: Batch, positions: Tensor, clip: float) -> Tensor:
        numbers = self._backward(samples, positions, clip, self.config)
        grad_norm = torch.nn.utils.clip_grad_norm_(
            self.parameters + self.extra.parameters, self.config.max_grad_norm, foreach=True
        )
        numbers.insert(STATISTICS.index("grad_norm"), grad_norm)
        return torch.stack(numbers).detach()

    def _backward(
        self, samples: Batch, positions: Tensor, clip: float, config: PPOConfig
    ) -> list[Tensor]:
        """Leaves the gradient in the parameters. Returns the other `statistics`."""
        batch = samples.take(positions.flatten())
        first, memory = batch.first.view(positions.shape), batch.memory[: positions.shape[1]]
        outputs = self.model.evaluate(batch.observation, batch.action_mask, memory, first)
        loss = ppo_loss(batch, outputs.distribution, outputs.value, clip, config)
        extra = self.extra(batch, outputs)
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        sum(extra, loss.total).backward()
        return [*loss[1:], *extra]

    def step(self, lr: float) -> None:
        for optimiser in self.optimisers:
            optimiser.step(lr)
