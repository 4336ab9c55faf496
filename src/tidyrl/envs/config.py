"""The settings that all tasks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, is_within, keys_with, setting
from tidyrl.core.spec import EnvSpec
from tidyrl.user_code.plugins import Named


@dataclass(frozen=True)
class EnvConfig:
    """The config's `env` section. A task's `Config` derives from this."""

    # Which task this is: one of tidyrl's, or `module:Class`. The task's preset says.
    kind: str = setting("", Role.FIXED_IN_PHASES)
    # Episodes that run side by side in training.
    num_envs: int = setting(8, Role.FIXED_IN_PHASES | Role.METHOD, ge=1, le=2**20)
    # Filters between the env and the policy, the env's side first.
    filters: tuple[Named, ...] = setting((), Role.FIXED_IN_PHASES | Role.METHOD | Role.WITH_WEIGHTS)
    # Files and folders that the env reads, beside those that its other settings name.
    data: tuple[str, ...] = setting((), Role.FIXED_IN_PHASES | Role.METHOD)

    # Whether a policy can be played. Otherwise the task has only logs.
    has_simulator: ClassVar[bool] = True
    # Lower bounds, for refusing sizes that cannot fit in memory.
    bytes_per_env: ClassVar[int] = 5_000
    bytes_per_observation: ClassVar[int] = 4

    def check(self) -> None:
        """Refuse settings that cannot be trained on."""

    def check_playable(self) -> None:
        if not self.has_simulator:
            raise UserError("This task has only logs, so nothing can be played in it.")

    def results(self) -> tuple[str, ...]:
        """What an episode reports."""
        return ("return", "length")

    def reporting(self, names: Sequence[str]) -> "EnvConfig":
        """These settings with the named results among those reported, if the env can be asked for
        more.
        """
        return self

    def unused_keys(self, spec: EnvSpec) -> dict[str, str]:
        """The keys that have no effect, each with the reason."""
        return {}

    @classmethod
    def problem_settings(cls, settings: Mapping[str, Any], score: str) -> dict[str, Any]:
        """Of a run's env settings, by dotted key, the ones that bear on this score in its tests."""
        of_method = keys_with(cls, Role.METHOD)
        return {key: value for key, value in settings.items() if not is_within(key, of_method)}

    def modules_of_weights(self) -> dict[str, str]:
        """The modules that trained weights must stay with, by their key."""
        named = set(keys_with(self, Role.MODULE))
        return {
            key: getattr(self, key) for key in keys_with(self, Role.WITH_WEIGHTS) if key in named
        }

    def possible_paths(self) -> list[str]:
        """The texts in the settings that count as data, if they name a file or a folder."""
        return []

    def wrappers_to_apply(self) -> list[Named]:
        """The wrappers that no export holds, and that its caller must therefore apply."""
        return []

    def in_one_process(self) -> "EnvConfig":
        return self

    def with_whole_episodes(self) -> "EnvConfig":
        """These settings, without any that cuts training episodes short at random."""
        return self
