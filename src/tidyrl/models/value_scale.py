"""The units of a critic that learns standardised values (PopArt; van Hasselt et al., 2016).

With a discount near 1, a value is mostly a large offset that all states share. Taking that out
leaves the critic to learn what differs.
"""

import torch
from torch import Tensor, nn

# How far the targets of one rollout move the mean and the spread.
WEIGHT = 0.1


class ValueScale(nn.Module):
    """The units of a critic's output.

    value = mean + std * output. Until some targets have varied, std is 0.
    """

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros((), dtype=torch.float64))
        self.register_buffer("std", torch.zeros((), dtype=torch.float64))

    def update(self, targets: Tensor, head: nn.Linear) -> None:
        """Follow the targets, and change the critic's last layer so that its values stay."""
        is_known, shift = self.std > 0, targets.mean() - self.mean
        weight = torch.where(is_known, torch.full_like(self.std, WEIGHT), 1.0)
        mean = self.mean + weight * shift
        variance = (targets - targets.mean()).square().mean()
        variance = (1 - weight) * (self.std.square() + weight * shift.square()) + weight * variance
        std = torch.maximum(variance.sqrt(), 1e-4 * mean.abs())
        divisor = torch.where(is_known, std, 1.0)
        factor, offset = (
            torch.where(is_known, self.std / divisor, 1.0),
            (self.mean - mean) / divisor,
        )
        head.weight.mul_(factor.float())
        head.bias.copy_((head.bias * factor + offset * is_known).float())
        self.mean.copy_(mean)
        self.std.copy_(std)
