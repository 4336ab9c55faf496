"""gradients.py for several ranks, each of which takes a share of every minibatch."""

from dataclasses import replace

import torch
from torch import Tensor

from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.gradients import TorchGradients
from tidyrl.algorithms.ppo.loss import standardised
from tidyrl.core.group import Group, share_of
from tidyrl.core.seeding import stream
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.determinism import seeded_torch


class SharedGradients(TorchGradients):
    def __init__(self, model: ActorCritic, config: PPOConfig, group: Group) -> None:
        super().__init__(model, config)
        self.group, self.of_share = group, replace(config, normalise_advantages=False)
        self.trained = self.parameters + self.extra.parameters

    def _backward(
        self, samples: Batch, positions: Tensor, clip: float, config: PPOConfig
    ) -> list[Tensor]:
        """The mean over the shares, weighted by their sizes, is the whole minibatch's."""
        if config.normalise_advantages:
            rows, advantage = positions.flatten(), torch.empty_like(samples.advantage)
            ignored = None if samples.ignored is None else samples.ignored[rows]
            advantage[rows] = standardised(samples.advantage[rows], ignored)
            samples = samples._replace(advantage=advantage)
        sizes = [each.numel() for each in self.trained] + [len(self.statistics) - 1]
        seed, before, after = int(torch.randint(2**62, ())), self._buffer_values(), []
        backward = super()._backward

        def term(rank: int) -> Tensor:
            share = positions[:, share_of(positions.shape[1], rank, self.group.terms)]
            if not share.numel():
                return samples.advantage.new_zeros(sum(sizes))
            self._set_buffers(before)
            with seeded_torch(stream(seed, "share", rank)):
                numbers = backward(samples, share.contiguous(), clip, self.of_share)
            after.append(self._buffer_values())
            parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.trained]
            vector = torch.cat([each.detach().flatten() for each in (*parts, *numbers)]).float()
            return vector * (share.numel() / positions.numel())

        *gradients, numbers = self.group.sum(term).split(sizes)
        for parameter, gradient in zip(self.trained, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient.view(parameter.shape))
        if before:
            self._set_buffers(self.group.broadcast(after and after[0], "buffers"))
        return list(numbers)

    def _buffers(self) -> list[Tensor]:
        """Those that a forward pass may change, as batch norm does. Rank 0's values are kept."""
        fixed, modules = (
            set(self.model.inputs.buffers()),
            [self.model, *self.extra.modules.values()],
        )
        return [each for module in modules for each in module.buffers() if each not in fixed]

    def _buffer_values(self) -> list[Tensor]:
        return [each.detach().cpu().clone() for each in self._buffers()]

    @torch.no_grad()
    def _set_buffers(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self._buffers(), values, strict=True):
            buffer.copy_(value)
