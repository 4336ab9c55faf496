"""A critic of states and actions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tidyrl.models.actor_critic import Tower
from tidyrl.models.config import ModelConfig
from tidyrl.models.encoders import Shapes, mlp, orthogonal

_NO_MEMORY = torch.zeros(0)


class Critic(nn.Module):
    """Q(s, a). The action joins the vectors, or what an encoder has made of an image."""

    def __init__(self, shapes: Shapes, actions: int, config: ModelConfig) -> None:
        super().__init__()
        self.tower = Tower(shapes, replace(config, hidden=()), for_actor=False)
        widths = [self.tower.width + actions, *config.hidden]
        self.mlp = mlp(widths, config.activation, config.critic_norm)
        self.head = orthogonal(nn.Linear(widths[-1], 1), gain=1.0)

    def forward(self, inputs: dict[str, Tensor], unit: Tensor) -> Tensor:
        features = self.tower(inputs, _NO_MEMORY, None).common
        return self.head(self.mlp(torch.cat([features, unit], dim=1)))[:, 0]

    def input_norms(self) -> Tensor:
        """For each feature of the observation, the norm of its weights in the first layer.

        Their sum is the group lasso's penalty. Without it, a critic with many noisy inputs
        explains its few samples by those, and never learns what the action does.
        """
        first: Any = self.mlp[0] if self.mlp else self.head
        return (first.weight[:, : self.tower.width].square().sum(dim=0) + 1e-12).sqrt()
