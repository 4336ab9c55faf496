"""The twin of backend.py, on compiled kernels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tidyrl.algorithms.common.backend import Decision, TorchBackend
from tidyrl.algorithms.common.compiled_policy import CompiledPolicy
from tidyrl.algorithms.common.rollout import Rollout
from tidyrl.core.step import Action, Array, Observation
from tidyrl.kernels import acting
from tidyrl.kernels.noise import RowNoise
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.heads import Noise


class CompiledBackend(TorchBackend):
    policy: CompiledPolicy

    def __init__(self, model: ActorCritic) -> None:
        super().__init__(model)
        self.policy = CompiledPolicy(model)
        self.network, self.flat = self.policy.network, self.policy.inputs.flat
        self.continuous = len(model.spec.action.low)
        # Each kernel runs once now, so that compiling it does not count as time spent learning.
        blank, noise = self.blank_batch(), RowNoise(np.random.default_rng(0), 1)
        self.decide(blank.observation, blank.action_mask, blank.memory, noise)
        self.value(blank.observation, blank.action_mask, blank.memory)

    def blank_batch(self) -> Any:
        return Rollout(self.model.spec, 1, 1, self.model.joint_memory_size, self.to_device).batch(
            np.zeros((1, 1))
        )

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, rows: Iterable[Array]) -> Array:
        return np.array(rows)

    def update_normaliser(self, observation: Observation) -> None:
        self.policy.inputs.update(observation)

    def follow_normaliser(self) -> None:
        self.policy.inputs.follow_normaliser()

    def decide(
        self, observation: Observation, action_mask: Array, memory: Array, noise: Noise
    ) -> Decision:
        gumbel, shape = noise.gumbel(size=action_mask.shape), (len(action_mask), self.continuous)
        normal = noise.standard_normal(shape, np.float32) if shape[1] else np.empty(shape, "f4")
        memory = memory.copy()
        seen = (self.flat(observation), np.ascontiguousarray(action_mask), memory)
        discrete, continuous, log_prob, value = acting.decide(self.network, *seen, gumbel, normal)
        return Decision(
            Action(discrete, continuous), log_prob, value if len(value) else None, memory
        )

    def value(self, observation: Observation, action_mask: Array, memory: Array) -> Array:
        return acting.value(self.network, self.flat(observation), memory.copy())

    def fill_values(self, values: Array, observation: Observation) -> None:
        if not (self.network.shared or self.network.recurrent):
            steps = {name: array.reshape(values.size, -1) for name, array in observation.items()}
            memory = np.empty((values.size, 0), np.float32)
            values[:] = acting.value(self.network, self.flat(steps), memory).reshape(values.shape)
