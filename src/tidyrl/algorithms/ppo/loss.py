"""PPO's objective (Schulman et al., 2017). compiled_loss.py is its twin."""

from typing import NamedTuple

import torch
from torch import Tensor

from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.models.heads import Distribution


class Loss(NamedTuple):
    total: Tensor
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    approx_kl: Tensor
    clip_fraction: Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """E[min(r A, clip(r, 1 - e, 1 + e) A)]: no credit for moving a probability too far."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def standardised(values: Tensor, ignored: Tensor | None = None) -> Tensor:
    """Those that are `ignored` take no part, and stay 0. A single value is left as it is."""
    if ignored is not None:
        return torch.zeros_like(values).masked_scatter(~ignored, standardised(values[~ignored]))
    return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values


def ppo_loss(
    batch: Batch, distribution: Distribution, value: Tensor, clip: float, config: PPOConfig
) -> Loss:
    log_ratio = distribution.log_prob(batch.discrete, batch.continuous) - batch.log_prob
    ratio = log_ratio.exp()
    advantage = batch.advantage
    if config.normalise_advantages:
        advantage = standardised(advantage, batch.ignored)
    policy_loss = -clipped_surrogate(ratio, advantage, clip)
    value_loss = torch.nn.functional.mse_loss(value, batch.target)
    with torch.set_grad_enabled(config.entropy_coef > 0):
        entropy = distribution.entropy()
    total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
    with torch.no_grad():
        # (r - 1) - log r estimates KL(old, new) without bias, and is never negative.
        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = ((ratio - 1).abs() > clip).float().mean()
    return Loss(total, policy_loss, value_loss, entropy, approx_kl, clip_fraction)
