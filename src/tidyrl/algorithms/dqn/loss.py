"""Double Q-learning's objective (van Hasselt et al., 2016). compiled_loss.py is its twin."""

from typing import Any

import torch
from torch import Tensor

from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import ILLEGAL


def q_values(model: ActorCritic, inputs: dict[str, Tensor], duelling: bool) -> Tensor:
    """Duelling (Wang et al., 2016): Q(s, a) = V(s) + A(s, a) - mean over b of A(s, b)."""
    features = model.actor(inputs, torch.zeros(0), None)
    logits, _ = model.heads.outputs(features.common, features.per_action)
    if duelling:
        return model.value(features.common) + logits - logits.mean(dim=1, keepdim=True)
    return logits


def dqn_loss(
    model: ActorCritic, target: ActorCritic, batch: Any, duelling: bool
) -> tuple[Tensor, Tensor]:
    """The Huber loss between Q(s, a) and y, and the mean of Q(s, a).

    y = R + discount Q_target(s', the legal a' with the highest Q(s', a'))
    """
    with torch.no_grad():
        following = model.inputs(batch.next_observation)
        legal = torch.where(batch.next_mask, q_values(model, following, duelling), ILLEGAL)
        value = q_values(target, following, duelling).gather(1, legal.argmax(dim=1, keepdim=True))
        y = batch.reward + batch.discount * value[:, 0]
    q = q_values(model, model.inputs(batch.observation), duelling).gather(1, batch.discrete)[:, 0]
    return torch.nn.functional.huber_loss(q, y), q.mean()
