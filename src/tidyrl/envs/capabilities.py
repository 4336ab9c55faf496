"""What only some tasks have, each as a base class that such a task adds to `Task`.

The functions here take any task, and say what one without that capability does.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.logs.episodes import Logs
from tidyrl.envs.task import Task


class WithLogs(Task, ABC):
    """A task that has logs in place of a simulator."""

    @abstractmethod
    def logs(self) -> Logs:
        """The logs, with their splits."""


class WithSpaces(Task, ABC):
    """A task whose env has Gymnasium spaces."""

    @abstractmethod
    def spaces(self) -> Sequence[Any]:
        """The env's spaces of observations and of actions."""

    @abstractmethod
    def registration(self) -> str | None:
        """The JSON from which `gymnasium.make` gives its training env, if any does."""


class WithAgents(Task, ABC):
    """A task of several agents, who may have several policies and two sides."""

    @abstractmethod
    def by_policy(self, spec: EnvSpec) -> dict[str, EnvSpec]:
        """The spec that each policy meets, by the policy's name."""

    @abstractmethod
    def view_for_policy(self, policy: str) -> Task:
        """The task of one agent that this policy plays."""

    @abstractmethod
    def agents_in_words(self) -> list[str]:
        """Which policy plays which agents, for `tidyrl check`."""

    @property
    @abstractmethod
    def has_two_sides(self) -> bool: ...

    @abstractmethod
    def against(self, player: Any, name: str, opening_moves: int) -> "WithAgents":
        """The game with this player on the other side, or else its own, after some random moves."""

    @abstractmethod
    def other_side(self, results: dict[str, Array]) -> dict[str, Array]:
        """The results of such games, as that player had them."""


def logs_of(task: Task) -> Logs | None:
    return task.logs() if isinstance(task, WithLogs) else None


def spaces_of(task: Task) -> Sequence[Any]:
    return task.spaces() if isinstance(task, WithSpaces) else ()


def specs_by_policy(task: Task, spec: EnvSpec) -> dict[str, EnvSpec]:
    """The spec that each policy meets. The one policy of a single agent has no name."""
    return task.by_policy(spec) if isinstance(task, WithAgents) else {"": spec}


def view_for_policy(task: Task, policy: str) -> Task:
    return task.view_for_policy(policy) if isinstance(task, WithAgents) else task


def game_against(task: Task, player: Any, name: str, opening_moves: int) -> WithAgents:
    if not isinstance(task, WithAgents):
        raise UserError("eval.opponent and eval.opening_moves are for a game of two sides.")
    return task.against(player, name, opening_moves)


class WithMaps(Task, ABC):
    """A task that can play map files in place of its test split."""

    @abstractmethod
    def hash_maps(self) -> str:
        """A hash of the files in `maps`. It refuses one that is malformed."""


def hash_maps(task: Task) -> str:
    if not isinstance(task, WithMaps):
        raise UserError("eval.maps does not apply to this task. Remove it.")
    return task.hash_maps()
