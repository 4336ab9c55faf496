"""The steps between two updates, and their division into minibatches."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array

# An array where the network reads it: a tensor on its device, or numpy's on the fast path.
DeviceArray: TypeAlias = Any
ToDevice: TypeAlias = Callable[[Array], DeviceArray]


class Rollout:
    """Buffers of shape [T, N, ...]. Observations keep the env's dtype, so frames stay uint8."""

    def __init__(
        self, spec: EnvSpec, steps: int, num_envs: int, memory_size: int, to_device: ToDevice
    ) -> None:
        def buffer(*shape: int, dtype: type | str = np.float32) -> Array:
            return np.zeros((steps, num_envs, *shape), dtype)

        # What the network reads and gives stays on its device.
        self.to_device = to_device
        self.observation = {
            name: to_device(buffer(*array.shape, dtype=array.dtype))
            for name, array in spec.observations.items()
        }
        self.action_mask = to_device(buffer(spec.action.choices, dtype=bool))
        self.memory = to_device(buffer(memory_size))  # before the step
        self.log_prob = to_device(buffer())
        # These few numbers are on the host.
        self.discrete = buffer(len(spec.action.branches), dtype=np.int64)
        self.continuous = buffer(len(spec.action.low))
        self.reward = buffer()
        self.first = buffer(dtype=bool)  # the step starts an episode; kept only with memory
        self.terminated = buffer(dtype=bool)
        self.truncated = buffer(dtype=bool)
        self.restarting = buffer(
            dtype=bool
        )  # The env ignored the action: there is nothing to learn.
        # The critic's view before and after each step. After a termination it is 0.
        self.value, self.next_value = buffer(), buffer()

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def batch(self, advantage: Array, extra: Array | None = None) -> "Batch":
        """All its samples. The critic's target is the advantage plus the old value.

        The policy's advantage also has any `extra`.
        """

        def counted(values: Array) -> Array:
            return np.where(self.restarting, np.float32(0), np.asarray(values, np.float32))

        advantage = counted(advantage)
        for_policy = advantage if extra is None else counted(advantage + extra)

        def flat(array: Any) -> Tensor:
            return array.reshape(advantage.size, *array.shape[2:])

        return Batch(
            observation={name: flat(array) for name, array in self.observation.items()},
            action_mask=flat(self.action_mask),
            discrete=flat(self.to_device(self.discrete)),
            continuous=flat(self.to_device(self.continuous)),
            log_prob=flat(self.log_prob),
            advantage=flat(self.to_device(for_policy)),
            target=flat(self.to_device(advantage + self.value)),
            memory=flat(self.memory),
            first=flat(self.to_device(self.first)),
            ignored=flat(self.to_device(self.restarting)) if self.restarting.any() else None,
        )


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

    def take(self, positions: Tensor) -> "Batch":
        observation, *others = self
        return Batch(
            {name: array.index_select(0, positions) for name, array in observation.items()},
            *(None if array is None else array.index_select(0, positions) for array in others),  # type: ignore[arg-type]
        )


def minibatches(
    shape: tuple[int, int],
    length: int,
    size: int,
    epochs: int,
    rng: np.random.Generator,
    to_device: ToDevice,
) -> Iterator[Any]:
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
    shuffled = to_device(sequences.take(np.concatenate(orders), axis=1))
    for epoch in range(0, epochs * count, count):
        for start in range(epoch, epoch + count, width):
            yield shuffled[:, start : min(start + width, epoch + count)]
