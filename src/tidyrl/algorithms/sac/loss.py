"""SAC's objectives (Haarnoja et al., 2018). compiled_loss.py is its twin."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tidyrl.algorithms.sac.model import SoftActorCritic, log_tanh_slope


def sample(model: SoftActorCritic, inputs: dict[str, Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(u) for u = mean + std z, and log pi(a) = log N(u) - sum of log(1 - tanh(u)^2)."""
    mean, log_std = model.gaussian(inputs)
    u = mean + log_std.exp() * z
    squash = log_tanh_slope(u)
    return u.tanh(), (-0.5 * z**2 - log_std - 0.5 * math.log(math.tau) - squash).sum(dim=1)


def lower_q(critics: Iterable[nn.Module], inputs: dict[str, Tensor], unit: Tensor) -> Tensor:
    first, second = (critic(inputs, unit) for critic in critics)
    return torch.minimum(first, second)


def critic_loss(model: SoftActorCritic, targets: nn.ModuleList, batch: Any, z: Tensor) -> Tensor:
    """Half the squared error of each Q(s, a), from y = R + discount V(s').

    V(s') = the lower Q_target(s', a') - temperature log pi(a'), for an a' that the policy draws.
    """
    with torch.no_grad():
        following = model.inputs(batch.next_observation)
        unit, log_prob = sample(model, following, z)
        value = lower_q(targets, following, unit) - model.log_temperature.exp() * log_prob
        y = batch.reward + batch.discount * value
    inputs = model.inputs(batch.observation)
    errors = torch.stack([critic(inputs, batch.continuous) - y for critic in model.critics])
    return 0.5 * errors.square().mean(dim=1).sum()


def actor_losses(
    model: SoftActorCritic, batch: Any, z: Tensor, target_entropy: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The policy's loss, the temperature's, and the entropy.

    policy        temperature log pi(a) - the lower Q(s, a)
    temperature   log temperature (entropy - target), so that it falls while there is too much
    """
    inputs = model.inputs(batch.observation)
    unit, log_prob = sample(model, inputs, z)
    temperature, entropy = model.log_temperature.detach().exp(), -log_prob.detach().mean()
    policy_loss = (temperature * log_prob - lower_q(model.critics, inputs, unit)).mean()
    return policy_loss, model.log_temperature[0] * (entropy - target_entropy), entropy
