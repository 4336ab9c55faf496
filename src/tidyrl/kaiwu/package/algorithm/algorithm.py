"""PPO, one batch at a time, for the platform's learner."""

from collections.abc import Sequence
from typing import Any

import torch

from tidyrl.kaiwu.package.conf.conf import FEATURE_PARTS, PPO, SETTINGS
from tidyrl.models.actor_critic import ActorCritic, Outputs


def column(model: ActorCritic, records: Sequence[Any], name: str) -> torch.Tensor:
    """One field of each record, as [N, width]."""
    rows = [torch.as_tensor(getattr(sample, name), dtype=torch.float32) for sample in records]
    return torch.stack(rows).reshape(len(rows), -1).to(model.device)


def evaluate(model: ActorCritic, feature: torch.Tensor, legal: torch.Tensor) -> Outputs:
    moves, state, memory = feature.split(list(FEATURE_PARTS), dim=1)
    return model.evaluate({"moves": moves, "state": state}, legal > 0, memory)


class Algorithm:
    """PPO for the platform.

    The platform's learner goes over the same samples for as long as it gets no new ones.

    So a batch is passed over once the policy has moved `learn_kl` from the one that played it.
    """

    def __init__(self, model: ActorCritic) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), SETTINGS["learn_lr"], eps=1e-5)

    def learn(self, samples: Sequence[Any]) -> dict[str, float]:
        """Take one update. A sample's `prob` is that of its action, or those of all eight."""
        names = ("obs", "legal_action", "act", "prob", "advantage", "reward_sum")
        feature, legal, act, prob, advantage, target = (
            column(self.model, samples, name) for name in names
        )
        distribution, value, *_ = evaluate(self.model, feature, legal)
        taken = prob.gather(1, act.long()) if prob.shape[1] > 1 else prob
        log_prob = distribution.log_prob(act.long(), feature[:, :0])
        log_ratio, advantage = log_prob - taken[:, 0].clamp_min(1e-12).log(), advantage[:, 0]
        if PPO.normalise_advantages and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - PPO.clip, 1 + PPO.clip)
        terms = {
            "policy_loss": -torch.minimum(ratio * advantage, clipped * advantage).mean(),
            "value_loss": (value - target[:, 0]).square().mean(),
            "entropy": distribution.entropy(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).float().mean(),
        }
        total = terms["policy_loss"] + PPO.value_coef * terms["value_loss"]
        terms["total"] = total = total - PPO.entropy_coef * terms["entropy"]
        if terms["approx_kl"] <= SETTINGS["learn_kl"]:
            self.optimizer.zero_grad()
            total.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), PPO.max_grad_norm)
            self.optimizer.step()
        return {name: term.item() for name, term in terms.items()}
