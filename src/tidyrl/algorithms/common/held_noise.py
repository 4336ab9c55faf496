"""Noise that stays the same for several steps, so that an untrained policy goes somewhere.

Each draw is held for n steps, with a chance in proportion to 1 / n^2 (Dabney et al., 2021). Every
single action is still distributed as the policy says. Once the policy learns, holding would only
make it shrink its spread, so it is for the start of a run, and for as long as no reward is found.
"""

from typing import Any

import numpy as np

from tidyrl.compiler.noise import RowNoise
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Array
from tidyrl.envs.runner import Runner
from tidyrl.models.heads import draw_noise
from tidyrl.support.stateful import Stateful

FIRST_STEPS = 10_000
# How far each episode moves the share of those that have found nothing.
_WEIGHT = 0.03


class HeldNoise(Stateful):
    """Repeats each row's exploration noise for several steps. Call `advance` before each step."""

    checkpointed = ("rng", "held", "left", "first_return", "episodes", "share_unrewarded")

    def __init__(
        self, rng: np.random.Generator, spec: ActionSpec, runner: Runner, longest: int, first: int
    ) -> None:
        """It holds for at most `longest` steps, and at least during the `first` ones."""
        self.rng, self.spec, self.runner, self.first_steps = rng, spec, runner, first
        steps = np.arange(1, longest + 1)
        self.cumulative = np.cumsum(1 / (steps * steps))
        # The steps for which each row keeps its draws after this one.
        self.left = np.zeros(len(runner.lengths), np.int64)
        self.held = list(draw_noise(RowNoise(rng, len(self.left)), spec, len(self.left)))
        self.first_return: float | None = None
        self.episodes, self.share_unrewarded = 0, 0.0

    @property
    def is_due(self) -> bool:
        """Most episodes find nothing while they return just what the first one did."""
        return self.runner.steps < self.first_steps or self.share_unrewarded > 0.5

    def note_returns(self, returns: Array) -> None:
        for value in returns.tolist():
            if self.first_return is None:
                self.first_return = value
            self.episodes += 1
            weight = max(_WEIGHT, 1 / self.episodes)
            self.share_unrewarded += weight * ((value == self.first_return) - self.share_unrewarded)

    def advance(self, noise: RowNoise) -> "HeldNoise":
        is_over, fresh = self.left == 0, draw_noise(noise, self.spec, len(self.left))
        pairs = zip(fresh, self.held, strict=True)
        self.held = [np.where(is_over[:, None], new, old) for new, old in pairs]
        drawn = self.cumulative.searchsorted(self.rng.random(len(is_over)) * self.cumulative[-1])
        self.left = np.where(is_over, drawn, self.left - 1)
        return self

    def gumbel(self, *, size: tuple[int, ...]) -> Array:
        return self.held[0]

    def standard_normal(self, size: tuple[int, ...], dtype: Any = None) -> Array:
        return self.held[1]
