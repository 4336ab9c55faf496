"""SAC's networks: a squashed Gaussian policy, some critics, and the temperature."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError
from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.core.step import Action, Array
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import Tower
from tidyrl.models.config import ModelConfig
from tidyrl.models.critic import Critic
from tidyrl.models.encoders import Shapes, orthogonal
from tidyrl.models.heads import HALF_LOG_TAU, Distribution
from tidyrl.models.inputs import Inputs

LOWEST_LOG_STD, HIGHEST_LOG_STD = -20.0, 2.0
_NO_MEMORY = torch.zeros(0)


class Bounds:
    """Maps between an action within its bounds and the unit action in [-1, 1] that SAC
    learns with.
    """

    def __init__(self, spec: ActionSpec) -> None:
        low, high = np.array(spec.low), np.array(spec.high)
        self.centre, self.half = np.array([(high + low) / 2, (high - low) / 2], np.float32)
        self.divisor = np.where(self.half > 0, self.half, np.float32(1))

    def action(self, unit: Array) -> Action:
        values = (self.centre + self.half * unit).astype(np.float32, copy=False)
        return Action(np.empty((len(unit), 0), np.int64), values)

    def unit(self, continuous: Array) -> Array:
        return (continuous - self.centre) / self.divisor


def log_tanh_slope(u: Tensor) -> Tensor:
    """log(1 - tanh(u)^2), as 2 (log 2 - |u| - log(1 + exp(-2 |u|))), which is finite for any u."""
    return 2 * (math.log(2) - u.abs() - nn.functional.softplus(-2 * u.abs()))


class Squashed(Distribution):
    """A Gaussian whose values go through tanh, and are then stretched to the bounds."""

    def clip(self, values: Tensor) -> Tensor:
        bounds = Bounds(self.spec)
        return values.new_tensor(bounds.centre) + values.new_tensor(bounds.half) * values.tanh()

    def log_prob(self, discrete: Tensor, continuous: Tensor) -> Tensor:
        """The density of an action within the bounds, by a change of variables from u."""
        bounds, inside = Bounds(self.spec), 1 - 1e-6
        half = continuous.new_tensor(bounds.divisor)
        u = (
            ((continuous - continuous.new_tensor(bounds.centre)) / half)
            .clamp(-inside, inside)
            .atanh()
        )
        return super().log_prob(discrete, u) - (log_tanh_slope(u) + half.log()).sum(dim=1)

    def entropy(self) -> Tensor:
        """The mean entropy over the batch: the Gaussian's, plus the expected log of the map's
        slope.

        That expectation has no closed form, and is a sum over an even grid of the noise.
        """
        z = torch.linspace(-6, 6, 257, device=self.mean.device)
        u = self.mean[..., None] + self.log_std.exp()[..., None] * z
        slope = (log_tanh_slope(u) * (-0.5 * z**2).softmax(dim=0)).sum(dim=2)
        gaussian = self.log_std + 0.5 * math.log(math.tau * math.e)
        half = self.mean.new_tensor(Bounds(self.spec).divisor)
        return (gaussian + slope + half.log()).sum(dim=1).mean()

    def draw(self, gumbel: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        discrete, values = super().draw(gumbel, normal)
        return discrete, self.clip(values)


class SoftActorCritic(Actor):
    def __init__(
        self,
        spec: EnvSpec,
        config: ModelConfig,
        log_temperature: float,
        critics: int = 2,
        build_critic: Callable[[Shapes, int, ModelConfig], nn.Module] = Critic,
    ) -> None:
        super().__init__(spec)
        self.config, actions = config, len(spec.action.low)
        self.inputs = Inputs(spec.observations, config)
        self.actor = Tower(self.inputs.shapes, config, for_actor=True)
        self.head = orthogonal(nn.Linear(self.actor.width, 2 * actions), gain=0.01)
        self.critics = nn.ModuleList(
            build_critic(self.inputs.shapes, actions, config) for _ in range(critics)
        )
        self.log_temperature = nn.Parameter(torch.tensor([log_temperature]))

    def gaussian(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The mean and the log standard deviation, before the squashing."""
        outputs = self.head(self.actor(inputs, _NO_MEMORY, None).common)
        mean, log_std = outputs.split(len(self.spec.action.low), dim=1)
        return mean, log_std.clamp(LOWEST_LOG_STD, HIGHEST_LOG_STD)

    def sample(self, inputs: dict[str, Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
        """a = tanh(u) for u = mean + std z. log pi(a) = log N(u) - sum of log(1 - tanh(u)^2)."""
        mean, log_std = self.gaussian(inputs)
        u = mean + log_std.exp() * z
        return u.tanh(), (-0.5 * z**2 - log_std - HALF_LOG_TAU - log_tanh_slope(u)).sum(dim=1)

    def forward(
        self, observation: dict[str, Tensor], action_mask: Tensor, memory: Tensor
    ) -> tuple[Distribution, Tensor]:
        mean, log_std = self.gaussian(self.inputs(observation))
        return Squashed(self.spec.action, mean[:, :0], mean, log_std), memory

    def start_from(self, weights: dict[str, Any]) -> None:
        if "log_temperature" not in weights:
            raise UserError("train.init_from: SAC's policy is of its own kind. Name a run of SAC.")
        super().start_from(weights)
