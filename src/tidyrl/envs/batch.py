"""The base classes of a user's own batch env."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from tidyrl.core.step import Array


class BatchEnv(ABC):
    """Many episodes stepped in one call, which is far quicker than a Gymnasium env for each.

    It is built as `Class(num_envs, **env.kwargs)`. An episode must follow from its seed and its
    actions alone, whatever its row. tidyrl copies what is returned, so buffers can be reused.
    """

    # The Gymnasium spaces of one row.
    observation_space: Any
    action_space: Any
    # The time limit, unless env.max_episode_steps is set.
    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, rows: Array, seeds: Array) -> Any:
        """Start an episode from `seeds[i]` where `rows[i]`. Returns all rows' observations."""

    @abstractmethod
    def step(self, rows: Array, actions: Any) -> tuple[Any, Array, Array, dict[str, Array]]:
        """Advance the rows where `rows[i]`, and never reset.

        Returns the observations, rewards, terminations and info of all rows.
        """

    def action_masks(self) -> Array | None:
        """The legal actions now, as [num_envs, choices], or None if all are."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what the env holds."""


class CompiledEnv(BatchEnv):
    """A BatchEnv that is two numba functions, so that a rollout needs no Python at all.

    They are called as `reset(rows, seeds, *arguments)` and `step(rows, actions, *arguments)`. They
    return nothing, and write their answers into the other arrays, which must be among `arguments`.
    """

    def __init__(
        self,
        reset: Any,
        step: Any,
        arguments: tuple[Any, ...],
        *,
        observation: Any,
        reward: Array,
        terminated: Array,
        info: Mapping[str, Array] = MappingProxyType({}),
        mask: Array | None = None,
    ) -> None:
        """Give it the two functions, and `arguments` for them: arrays, numbers and
        tuples of those.
        """
        self.handed_over = HandedOver(
            reset, step, tuple(arguments), observation, reward, terminated, dict(info), mask
        )

    def reset(self, rows: Array, seeds: Array) -> Any:
        given = self.handed_over
        given.reset(rows, seeds, *given.arguments)
        return given.observation

    def step(self, rows: Array, actions: Any) -> tuple[Any, Array, Array, dict[str, Array]]:
        given = self.handed_over
        given.step(rows, as_tuples(actions), *given.arguments)
        return given.observation, given.reward, given.terminated, given.info

    def action_masks(self) -> Array | None:
        return self.handed_over.mask


class HandedOver(NamedTuple):
    reset: Any
    step: Any
    arguments: tuple[Any, ...]
    observation: Any
    reward: Array
    terminated: Array
    info: dict[str, Array]
    mask: Array | None


def as_tuples(actions: Any) -> Any:
    """Give a Dict space's actions as a tuple in the space's order, since numba takes no dict."""
    if isinstance(actions, dict | tuple):
        return tuple(map(as_tuples, actions.values() if isinstance(actions, dict) else actions))
    return actions
