"""What PPO adjusts for itself: its discount, its learning rate, and the warm-up of a new critic."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.core.step import Array
from tidyrl.models.actor_critic import CRITIC
from tidyrl.support.console import say
from tidyrl.support.stateful import Stateful

IF_SHORT, IF_LONG = 0.993, 0.999
# The most steps of an episode that is short.
SHORT = 500


class Discount(Stateful):
    checkpointed = ("is_short",)

    def __init__(self, given: float | None) -> None:
        self.given, self.is_short = given, False

    @property
    def gamma(self) -> float:
        if self.given is not None:
            return self.given
        return IF_SHORT if self.is_short else IF_LONG

    def note(self, ended: Array, steps: int) -> None:
        """Remember whether an episode ended within a row's first SHORT steps.

        `ended` is of a rollout, as [T, N]. With it, all rows together have taken `steps`.
        """
        before = steps // ended.shape[1] - len(ended)
        self.is_short |= bool(ended[: max(SHORT - before, 0)].any())

    def written_into(self, config: PPOConfig) -> PPOConfig:
        """The config with the discount now in force as its `gamma`, for subclasses to read."""
        return config if config.gamma == self.gamma else replace(config, gamma=self.gamma)

    def adaptations(self) -> dict[str, str]:
        if self.given is not None:
            return {}
        why = f"{'an' if self.is_short else 'no'} episode ended in the first {SHORT} steps"
        return {"ppo.gamma": f"the discount was {self.gamma}, since {why}"}


# What each update multiplies or divides the factor by, and how low that may go.
STEP, LOWEST = 1.15, 0.05


class AdaptiveLR(Stateful):
    checkpointed = ("factor", "lowest")

    def __init__(self, config: PPOConfig) -> None:
        self.limit = config.adaptive_kl if config.lr_schedule == "linear" else None
        self.factor = self.lowest = 1.0

    def note(self, kl: float) -> None:
        """Adapt the learning rate to the last epoch's KL divergence.

        The factor never rises above 1.
        """
        if self.limit is None:
            self.factor = 1.0
        elif kl > self.limit:
            self.factor = max(self.factor / STEP, LOWEST)
        else:
            self.factor = min(self.factor * STEP, 1.0)
        self.lowest = min(self.lowest, self.factor)

    def adaptations(self) -> dict[str, str]:
        what = f"the learning rate went down to {self.lowest:.0%} of its schedule"
        return {"ppo.adaptive_kl": what} if self.lowest < 1 else {}


class WarmUp:
    def __init__(self, config: PPOConfig, setup: Setup) -> None:
        self.model, iteration = setup.model, config.rollout_steps * setup.collector.num_envs
        self.steps = config.critic_warm_up * iteration if setup.model.has_new_critic else 0
        if self.steps:
            say(f"The critic is new, so up to step {self.steps:,} it alone learns.")

    @contextmanager
    def damping(self, step: int) -> Iterator[None]:
        """Damp the update in this block.

        The policy keeps none of this update, then a growing share, and at last all of it.
        """
        if step >= 2 * self.steps:
            yield
            return
        named = self.model.named_parameters()
        before = {
            parameter: parameter.detach().clone()
            for name, parameter in named
            if not name.startswith(CRITIC)
        }
        yield
        share = max(step / self.steps - 1, 0)
        with torch.no_grad():
            for parameter, old in before.items():
                parameter.copy_(old + (parameter - old) * share)
