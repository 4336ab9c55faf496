"""PPO's gradient step in torch on several ranks, each of which takes a share of every minibatch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tidyrl.algorithms.common.advantages import standardised
from tidyrl.algorithms.common.gradient_step import GradientStep, Metrics
from tidyrl.algorithms.common.optimisers import Optimiser
from tidyrl.core.group import share_of
from tidyrl.core.seeding import stream
from tidyrl.models.determinism import seeded_torch


class SharedStep(GradientStep):
    def __init__(self, ppo: Any, optimisers: Sequence[Optimiser]) -> None:
        super().__init__(
            ppo.setup.compiler, ppo.model, optimisers, ppo.loss, ppo.config.max_grad_norm
        )
        self.group, self.standardises = ppo.setup.group, ppo.config.normalise_advantages
        self.modules = [ppo.model, *ppo.extra_losses.modules.values()]

    def gradients(self, *arguments: Any) -> tuple[list[Tensor], Metrics]:
        """The whole minibatch's gradients: the mean over the ranks' shares, weighted by their
        sizes.
        """
        samples, positions, clip = arguments
        if self.standardises:
            rows, advantage = positions.flatten(), torch.empty_like(samples.advantage)
            ignored = None if samples.ignored is None else samples.ignored[rows]
            advantage[rows] = standardised(samples.advantage[rows], ignored)
            samples = samples._replace(advantage=advantage, is_standardised=True)
        seed, before, after = int(torch.randint(2**62, ())), self._buffer_values(), []
        of_share, names = super().gradients, list[str]()

        def term(rank: int) -> Tensor:
            share = positions[:, share_of(positions.shape[1], rank, self.group.logical_world_size)]
            self._set_buffers(before)
            with seeded_torch(
                stream(seed, "share", rank)
            ):  # With no share, it only learns the names.
                gradients, metrics = of_share(samples, share if share.numel() else positions, clip)
            after.append(self._buffer_values())
            names[:] = metrics
            numbers = [torch.as_tensor(metric).float().mean() for metric in metrics.values()]
            vector = torch.cat([tensor.flatten() for tensor in (*gradients, *numbers)]).float()
            return vector * (share.numel() / positions.numel())

        total = self.group.sum(term)
        *parts, numbers = total.split(
            [*(parameter.numel() for parameter in self.parameters), len(names)]
        )
        if before:
            self._set_buffers(self.group.broadcast(after[0], "buffers"))
        gradients = [
            part.view(p.shape).to(p.dtype).clone()
            for part, p in zip(parts, self.parameters, strict=True)
        ]
        return gradients, dict(zip(names, numbers, strict=True))

    def _buffers(self) -> list[Tensor]:
        """The buffers that a forward pass may change, as batch norm does.

        Rank 0's values are kept.
        """
        fixed = set(self.modules[0].inputs.buffers())
        return [
            buffer for module in self.modules for buffer in module.buffers() if buffer not in fixed
        ]

    def _buffer_values(self) -> list[Tensor]:
        return [buffer.detach().cpu().clone() for buffer in self._buffers()]

    def _set_buffers(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self._buffers(), values, strict=True):
            buffer.copy_(value)
