"""An encoder: tidyrl train task=cartpole 'model.encoder={name:residual:Residual,blocks:1}'"""

import math

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """Blocks that each add to the features, from a normalised copy of them."""

    def __init__(self, shapes: dict, width: int = 64, blocks: int = 2) -> None:
        super().__init__()
        self.first = nn.Linear(sum(map(math.prod, shapes.values())), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
            )
            for _ in range(blocks)
        )
        self.last = nn.LayerNorm(width)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        features = self.first(torch.cat([tensor.flatten(1) for tensor in inputs.values()], dim=1))
        for block in self.blocks:
            features = features + block(features)
        return self.last(features)
