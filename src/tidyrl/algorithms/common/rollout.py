"""The steps between two updates, and their division into minibatches."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.compiler.trees import map_tree
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array

ToDevice: TypeAlias = Callable[[Array], Tensor]


class Rollout:
    """Buffers of shape [T, N, ...]. Observations keep the env's dtype, so frames stay uint8."""

    def __init__(
        self, spec: EnvSpec, steps: int, num_envs: int, memory_size: int, to_device: ToDevice
    ) -> None:
        def buffer(*shape: int, dtype: type | str = np.float32) -> Array:
            return np.zeros((steps, num_envs, *shape), dtype)

        self.to_device = to_device
        self.observation, self.next_observation = (
            {
                name: buffer(*array.shape, dtype=array.dtype)
                for name, array in spec.observations.items()
            }
            for _ in range(2)
        )
        self.action_mask, self.next_mask = (
            buffer(spec.action.choices, dtype=bool) for _ in range(2)
        )
        self.memory = buffer(memory_size)  # before the step
        self.log_prob = buffer()
        self.discrete = buffer(len(spec.action.branches), dtype=np.int64)
        self.continuous = buffer(len(spec.action.low))
        self.reward = buffer()
        self.first = buffer(dtype=bool)  # the step starts an episode; kept only with memory
        self.terminated = buffer(dtype=bool)
        self.truncated = buffer(dtype=bool)
        self.restarting = buffer(dtype=bool)  # The env ignored the action.
        # The critic's view before and after each step. After a termination it is 0.
        self.value, self.next_value = buffer(), buffer()

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def batch(self, advantage: Array, extra: Array | None = None) -> "Batch":
        """All the rollout's samples. The critic's target is the advantage plus the old value.

        The policy's advantage also has any `extra`.
        """

        def counted(values: Array) -> Array:
            return np.where(self.restarting, np.float32(0), np.asarray(values, np.float32))

        advantage = counted(advantage)
        for_policy = advantage if extra is None else counted(advantage + extra)

        def flat(array: Array) -> Tensor:
            return self.to_device(_flat(array))

        return Batch(
            observation={name: flat(array) for name, array in self.observation.items()},
            action_mask=flat(self.action_mask),
            discrete=flat(self.discrete),
            continuous=flat(self.continuous),
            log_prob=flat(self.log_prob),
            advantage=flat(for_policy),
            target=flat(advantage + self.value),
            memory=flat(self.memory),
            first=flat(self.first),
            ignored=flat(self.restarting) if self.restarting.any() else None,
        )

    def transitions(self, gamma: float) -> Transitions:
        """The rollout's steps, flattened.

        Only a collector that `keeps_next` fills in what follows them.
        """
        discount = np.float32(gamma) * ~self.terminated
        steps = (self.discrete, self.continuous, self.reward, discount)
        return map_tree(
            _flat, Transitions(self.observation, *steps, self.next_observation, self.next_mask)
        )


def _flat(array: Array) -> Array:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


class Batch(NamedTuple):
    """Samples as [L * B, ...]: L consecutive steps of B sequences. Without memory, L is 1."""

    observation: dict[str, Tensor]
    action_mask: Tensor
    discrete: Tensor
    continuous: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor
    memory: Tensor
    first: Tensor
    # The steps whose action the env ignored, if there are any. Their advantage is 0.
    ignored: Tensor | None = None

    # Whether the advantages need no more standardising.
    is_standardised: bool = False

    def largest(self) -> int:
        """The position of the sample that is likeliest to have made a loss infinite."""
        return int((self.log_prob.abs() + self.advantage.abs()).argmax())

    def take(self, positions: Tensor) -> "Batch":
        return map_tree(
            lambda each: each.index_select(0, positions) if isinstance(each, Tensor) else each, self
        )


def minibatches(
    shape: tuple[int, int],
    length: int,
    size: int,
    epochs: int,
    rng: np.random.Generator,
    to_device: ToDevice,
) -> Sequence[Tensor]:
    """Shuffled passes over a [T, N] rollout, as [length, B] positions in its flattened form.

    Where `length` does not divide T, each row's last sequence overlaps the one before it.
    """
    steps, num_envs = shape
    times = np.arange(0, steps, length).clip(max=steps - length)[:, None] + np.arange(length)
    positions = times[:, :, None] * num_envs + np.arange(num_envs)
    sequences = positions.transpose(1, 0, 2).reshape(length, -1)
    count, width = sequences.shape[1], max(size // length, 1)
    # Order means nothing where one minibatch takes all.
    orders = [rng.permutation(count) if count > width else np.arange(count) for _ in range(epochs)]
    shuffled = to_device(sequences.T.take(np.concatenate(orders), axis=0)).T
    sizes = [min(width, count - start) for start in range(0, count, width)]
    return shuffled.split(sizes * epochs, dim=1)
