"""The base class of a user's own batch env."""

from abc import ABC, abstractmethod
from typing import Any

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
