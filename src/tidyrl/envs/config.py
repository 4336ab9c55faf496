"""The settings that all tasks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from tidyrl.core.errors import UserError
from tidyrl.core.spec import EnvSpec
from tidyrl.support.plugins import Named
from tidyrl.support.settings import bounded


@dataclass(frozen=True)
class EnvConfig:
    """A task's `Config` derives from this, and is the config's `env` section."""

    # Which task this is: one of tidyrl's, or `module:Class`. The task's preset says.
    kind: str = ""
    # Episodes that run side by side in training.
    num_envs: int = bounded(8, ge=1, le=2**20)
    # Filters between the env and the policy, the env's side first.
    filters: tuple[Named, ...] = ()
    # Files and folders that the env reads, beside those that its other settings name.
    data: tuple[str, ...] = ()

    # Whether a policy can be played. Otherwise the task has only logs.
    has_simulator: ClassVar[bool] = True
    # The keys whose value is the name of a module, and those of them that weights stay with.
    module_keys: ClassVar[tuple[str, ...]] = ()
    fixed_with_weights: ClassVar[tuple[str, ...]] = ()
    # The keys that decide the validation and test splits.
    split_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that train.phases may not change, and those that train.resume may.
    fixed_in_phases: ClassVar[tuple[str, ...]] = ("kind", "num_envs", "filters", "data")
    free_on_resume: ClassVar[tuple[str, ...]] = ()
    # The keys that belong to the method or to training, and leave the problem as it is.
    method_keys: ClassVar[tuple[str, ...]] = ("num_envs", "filters", "data")
    # What a key must be, where its type does not say that well.
    hints: ClassVar[Mapping[str, str]] = {}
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
        """With these among its results, if it can be asked for more."""
        return self

    def unused_keys(self, spec: EnvSpec) -> dict[str, str]:
        """Those of its keys that have no effect, each with the reason."""
        return {}

    @classmethod
    def problem_settings(cls, settings: Mapping[str, Any], score: str) -> dict[str, Any]:
        """Of a run's env settings, by dotted key: those that bear on this score in its tests."""
        return {k: v for k, v in settings.items() if k.partition(".")[0] not in cls.method_keys}

    def possible_paths(self) -> list[str]:
        """Each of these texts counts as data, if it names a file or a folder."""
        return []

    def wrappers_to_apply(self) -> list[Named]:
        """Those that no export holds, and that its caller must therefore apply."""
        return []

    def phase_keys(self) -> list[str]:
        return [each.name for each in fields(self) if each.name not in self.fixed_in_phases]

    def in_one_process(self) -> "EnvConfig":
        return self

    def with_whole_episodes(self) -> "EnvConfig":
        """Without any setting that cuts training episodes short at random."""
        return self
