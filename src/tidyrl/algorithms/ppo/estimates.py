"""Further ways to estimate advantages: in standardised units, and again during an update."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.advantages import advantage_change, estimate_advantages
from tidyrl.algorithms.common.rollout import Batch, Rollout
from tidyrl.algorithms.ppo.adaptations import Discount
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.core.step import Array


class StandardisedValues:
    """Estimates advantages for a critic whose outputs are standardised: model.normalise_values."""

    def __init__(self, config: PPOConfig, setup: Setup, discount: Discount) -> None:
        self.config, self.scale, self.head = config, setup.model.value_scale, setup.model.value
        self.discount = discount
        self.update_scale: Any = setup.compile(self._update_scale)

    def _update_scale(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        self.scale.update(targets, self.head)
        return self.scale.mean, self.scale.std

    def estimate(
        self, reward: Array, value: Array, next_value: Array, terminated: Array, ended: Array
    ) -> tuple[Array, Array]:
        """The advantages and the values, in the critic's units once those have followed them."""
        config, mean, std = self.config, float(self.scale.mean), float(self.scale.std)
        value = mean + std * value.astype(float)
        next_value = np.where(terminated, 0, mean + std * next_value.astype(float))
        advantage = estimate_advantages(
            reward, value, next_value, ended, self.discount.gamma, config.gae_lambda
        )
        mean, std = map(float, self.update_scale(advantage + value))
        return advantage / np.float32(std or 1), ((value - mean) / (std or 1)).astype(np.float32)


class Recompute:
    def __init__(self, config: PPOConfig, setup: Setup, discount: Discount) -> None:
        self.config, self.model, self.discount = config, setup.model, discount
        self.value_of: Any = setup.compile(self._value)

    def __call__(self, rollout: Rollout, samples: Batch, epoch: Sequence[Tensor]) -> Batch:
        """Estimate the `samples` again with today's critic. `epoch` has minibatches of them all."""
        value = np.empty_like(rollout.value)
        for positions in epoch:
            value.flat[positions.cpu().numpy().ravel()] = self.value_of(samples, positions)
        change, config = value - rollout.value, self.config
        gained = advantage_change(
            change, rollout.terminated, rollout.ended, self.discount.gamma, config.gae_lambda
        )
        gained[rollout.restarting] = 0
        return samples._replace(
            advantage=samples.advantage + self.model.tensor(gained.ravel()),
            target=samples.target + self.model.tensor((gained + change).ravel()),
        )

    def _value(self, samples: Batch, positions: Tensor) -> Tensor:
        batch = samples.take(positions.flatten())
        first, memory = batch.first.view(positions.shape), samples.memory[positions[0]]
        return self.model.evaluate(batch.observation, batch.action_mask, memory, first).value
