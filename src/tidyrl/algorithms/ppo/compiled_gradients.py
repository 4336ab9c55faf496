"""The twin of gradients.py: compiled kernels, on the very memory of the model and its Adam."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np

from tidyrl.algorithms.common.adam import BETAS, EPSILON
from tidyrl.algorithms.common.compiled_backend import CompiledBackend
from tidyrl.algorithms.common.compiled_policy import join_memory
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.ppo import compiled_loss
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.gradients import TorchGradients
from tidyrl.core.step import Array
from tidyrl.kernels.optimising import adam_step
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.support.compiled import use_threads
from tidyrl.support.cores import ThreadChooser


class CompiledGradients(TorchGradients):
    backend: CompiledBackend

    def __init__(self, model: ActorCritic, config: PPOConfig, threads: int | None = None) -> None:
        super().__init__(model, config)
        self.backend = CompiledBackend(model)
        self.network = self.backend.network
        self.moments = [join_memory(tensors) for tensors in self.optimiser.state.values()]
        parts = compiled_loss.parts_of(max(config.minibatch_size, config.sequence_length))
        self.threads = ThreadChooser(min(2 * parts, numba.config.NUMBA_NUM_THREADS), threads)
        # The statistics are spaced out, so that no two threads write to one line of the cache.
        gradients = np.zeros((parts, len(self.network.weights)), np.float32)
        self.sums = compiled_loss.Sums(gradients, np.zeros((parts, 2, 32)))
        # Each kernel runs once now, so that compiling it does not count as time spent learning.
        with self.fitting(self.backend.blank_batch(), 1, np.random.default_rng(0)) as gradient:
            gradient(np.zeros((1, 1), np.int64))
        adam_step(*np.zeros((5, 1), np.float32), 1.0, BETAS, EPSILON)  # type: ignore[call-arg]

    @contextmanager
    def fitting(
        self, samples: Batch, clip: float, rng: np.random.Generator
    ) -> Iterator[Callable[[Array], Array]]:
        config = self.config
        others = (getattr(samples, name) for name in compiled_loss.Samples._fields[1:])
        arrays = compiled_loss.Samples(self.backend.flat(samples.observation), *others)
        weights = map(float, (clip, config.value_coef, config.entropy_coef))
        objective, standardise = compiled_loss.Objective(*weights), config.normalise_advantages

        threads, summed = self.threads.choose(), []

        def gradient(positions: Array) -> Array:
            rows = np.ascontiguousarray(positions)
            advantages = _advantages(samples, rows, standardise)
            work = (self.network, arrays, objective, self.sums, rows, advantages)
            if threads > 1:
                compiled_loss.sum_shares(*work, threads)
            else:
                compiled_loss.sum_share(*work, 1, 0)
            summed.append(rows.size)
            return compiled_loss.average(self.sums, rows.size, float(config.max_grad_norm))

        if threads > 1:
            use_threads(threads)
        yield gradient
        self.threads.done(sum(summed))

    def step(self, lr: float) -> None:
        mean, mean_square, steps = self.moments
        weights, gradient = self.network.weights, self.sums.gradients[0]
        adam_step(weights, gradient, mean, mean_square, steps, float(lr), BETAS, EPSILON)


def _advantages(samples: Any, positions: Array, standardise: bool) -> Array:
    """The twin of `loss.standardised`, for a minibatch's positions."""
    if samples.ignored is None:
        return compiled_loss.advantages_of(samples.advantage, positions, standardise)
    taken, advantages = ~samples.ignored[positions], np.zeros(positions.shape)
    rows = positions[taken][None]
    advantages[taken] = compiled_loss.advantages_of(samples.advantage, rows, standardise)[0]
    return advantages
