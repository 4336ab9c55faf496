"""The baseline that every policy should beat."""

import numpy as np

from tidyrl.core.seeding import stream
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.actions import HUGE


class RandomPolicy:
    """Acts uniformly over the legal choices and within the bounds, and normally where there are
    none.
    """

    memory_size = 0

    def __init__(self, spec: ActionSpec, seed: int | np.random.Generator = 0) -> None:
        self.spec = spec
        self.rng = seed if isinstance(seed, np.random.Generator) else stream(seed, "random policy")

    def act(
        self,
        observation: Observation,
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None = None,
    ) -> tuple[Action, Array]:
        rng = rng or self.rng
        draws = np.where(mask, rng.random(mask.shape), -1)
        discrete = np.empty((len(mask), len(self.spec.branches)), np.int64)
        for branch, columns in enumerate(self.spec.slices):
            discrete[:, branch] = draws[:, columns].argmax(axis=1)
        low, high = np.array(self.spec.low), np.array(self.spec.high)
        shape = (len(mask), len(low))
        uniform, normal = low + (high - low) * rng.random(shape), rng.normal(size=shape)
        continuous = np.where(high - low < HUGE, uniform, normal.clip(low, high))
        return Action(discrete, continuous.astype(np.float32)), memory
