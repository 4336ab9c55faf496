"""Sparing a policy from train.init_from or train.clone while its new critic knows nothing.

That critic's advantages are noise, and PPO would follow them at full speed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.models.actor_critic import CRITIC
from tidyrl.support.console import say


class WarmUp:
    def __init__(self, config: PPOConfig, setup: Setup) -> None:
        self.model, iteration = setup.model, config.rollout_steps * setup.collector.num_envs
        self.steps = config.critic_warm_up * iteration * setup.model.has_new_critic
        if self.steps:
            say(f"The critic is new, so up to step {self.steps:,} it alone learns.")

    @contextmanager
    def damping(self, step: int) -> Iterator[None]:
        """The policy keeps none of this update, then a growing share, and at last all of it."""
        if step >= 2 * self.steps:
            yield
            return
        named = self.model.named_parameters()
        before = {
            each: each.detach().clone() for name, each in named if not name.startswith(CRITIC)
        }
        yield
        share = max(step / self.steps - 1, 0)
        with torch.no_grad():
            for parameter, old in before.items():
                parameter.copy_(old + (parameter - old) * share)
