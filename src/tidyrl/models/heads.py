"""Action heads: a masked categorical for each branch, and a diagonal Gaussian."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Action, Array
from tidyrl.models.encoders import join, orthogonal

# An illegal action's logit. Its probability is exactly 0, and unlike with -inf, neither
# 0 * log 0 nor an empty mask gives NaN.
ILLEGAL = -1e30
# Greedy takes the lowest index this close to the best, so that rounding breaks no tie.
TIE = 1e-5

# log(2 pi) / 2, written out, since C libraries may round a logarithm differently.
HALF_LOG_TAU = 0.9189385332046728


class Noise(Protocol):
    """What sampling needs of a numpy Generator."""

    def gumbel(self, *, size: tuple[int, ...]) -> Array: ...

    def standard_normal(self, size: tuple[int, ...], dtype: Any = ...) -> Array: ...


def room_for_noise(spec: ActionSpec, rows: int) -> tuple[Array, Array]:
    """Arrays for what `Distribution.draw` takes. A hurdle is two more choices for each value."""
    choices, values = spec.choices + 2 * len(spec.whole), len(spec.low)
    return np.zeros((rows, choices)), np.zeros((rows, values), np.float32)


def draw_noise(rng: Noise, spec: ActionSpec, rows: int) -> tuple[Array, Array]:
    gumbel, normal = room_for_noise(spec, rows)
    return (
        rng.gumbel(size=gumbel.shape) if gumbel.size else gumbel,
        rng.standard_normal(normal.shape, np.float32) if normal.size else normal,
    )


class Distribution(NamedTuple):
    """The policy's distribution over actions, for a batch."""

    spec: ActionSpec
    log_probs: Tensor  # [N, choices], normalised within each branch
    mean: Tensor  # [N, values]
    log_std: Tensor  # [values]
    lowest_logit: Tensor | None = None  # [N, values], of a Hurdle

    def log_prob(self, discrete: Tensor, continuous: Tensor) -> Tensor:
        terms = [
            self.log_probs[:, columns].gather(1, discrete[:, branch : branch + 1])
            for branch, columns in enumerate(self.spec.slices)
        ]
        if self.spec.low:
            terms.append(self.log_density(continuous))
        return join(terms).sum(dim=1)

    def log_density(self, continuous: Tensor) -> Tensor:
        """The log density of each continuous value."""
        z = (continuous - self.mean) * (-self.log_std).exp()
        return -0.5 * z**2 - self.log_std - HALF_LOG_TAU

    def entropy(self) -> Tensor:
        """The mean entropy over the batch."""
        discrete = -(self.log_probs.exp() * self.log_probs).sum() / len(self.log_probs)
        return discrete + (self.log_std + HALF_LOG_TAU + 0.5).sum() if self.spec.low else discrete

    def action(self, rng: np.random.Generator | None) -> Action:
        """Choose actions: sampled with `rng`, and greedy without."""
        return self.sample(rng) if rng else Action(*(part.cpu().numpy() for part in self.greedy()))

    def sample(self, rng: Noise) -> Action:
        noise = draw_noise(rng, self.spec, len(self.mean))
        drawn = self.draw(*(torch.as_tensor(draws, device=self.mean.device) for draws in noise))
        return Action(*(part.detach().cpu().numpy() for part in drawn))

    def draw(self, gumbel: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        """Gumbel-max for each branch. Continuous values stay unclipped, as their log_prob needs."""
        noisy = self.log_probs + gumbel[:, : self.spec.choices]
        choices = [noisy[:, columns].argmax(dim=1, keepdim=True) for columns in self.spec.slices]
        discrete = join(choices) if choices else self.log_probs.long()
        return discrete, self.mean + self.log_std.exp() * normal if self.spec.low else self.mean

    def greedy(self) -> tuple[Tensor, Tensor]:
        """The likeliest choice in each branch, and the mean clipped to its bounds."""
        choices = []
        for columns in self.spec.slices:
            log_probs = self.log_probs[:, columns]
            near_best = log_probs >= log_probs.amax(dim=1, keepdim=True) - TIE
            choices.append(near_best.float().argmax(dim=1, keepdim=True))
        discrete = join(choices) if choices else self.log_probs.long()
        return discrete, self.clip(self.mean)

    def clip(self, values: Tensor) -> Tensor:
        if not self.spec.low:
            return values
        low, high = values.new_tensor(self.spec.low), values.new_tensor(self.spec.high)
        return torch.minimum(torch.maximum(values, low), high)


class Heads(nn.Module):
    distribution: type[Distribution] = Distribution

    def __init__(self, spec: ActionSpec, width: int, action_width: int, log_std: float) -> None:
        """With features per action, an action's logit is their product with a learnt query."""
        super().__init__()
        self.spec = spec
        self.split = action_width or spec.choices
        # A small gain starts the policy near uniform.
        self.linear = orthogonal(nn.Linear(width, self.split + len(spec.low)), gain=0.01)
        self.log_std = nn.Parameter(torch.full((len(spec.low),), log_std), bool(spec.low))

    def outputs(self, features: Tensor, per_action: Tensor | None) -> tuple[Tensor, Tensor]:
        """The logits, before any mask, and the means."""
        outputs = self.linear(features)
        logits, mean = outputs[:, : self.split], outputs[:, self.split :]
        if per_action is not None:
            logits = (per_action * logits[:, None]).sum(dim=2)
        return logits, mean

    def forward(self, features: Tensor, per_action: Tensor | None, mask: Tensor) -> Distribution:
        logits, mean = self.outputs(features, per_action)
        if self.spec.branches:
            logits = torch.where(mask, logits, ILLEGAL)
            logits = join([logits[:, columns].log_softmax(dim=1) for columns in self.spec.slices])
        return Distribution(self.spec, logits, mean, self.log_std)
