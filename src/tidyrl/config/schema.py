"""The whole config: a run's settings, and the sections of the commands that follow training."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from tidyrl import builtin
from tidyrl.config.checking import check_run
from tidyrl.config.run_config import RunConfig
from tidyrl.core.errors import UserError, suggest
from tidyrl.core.keys import Role, setting


@dataclass(frozen=True)
class EvalConfig:
    # Test episodes. More of them only adds to the same first ones.
    episodes: int = setting(100, ge=1, le=1_000_000)
    # Map files to play in turn, in place of the test split, for a task that has maps.
    maps: tuple[str, ...] = ()
    # Whether to take the likeliest action, or to sample one.
    greedy: bool = True
    # Who else plays the same episodes: `random`, a task's own, or `module:function`.
    # `true` is random and all of the task's.
    baselines: bool | tuple[str, ...] = setting(
        True, hint="true, false, or a list such as [random,my_module:rule]"
    )
    # In a game of two sides: `random`, `module:function` or a REF, in place of env.opponents.
    opponent: str | None = setting(None, Role.MAYBE_PATH)
    # Random moves that open each game: by default 2 against a REF, and otherwise none.
    opening_moves: int | None = setting(None, ge=0)
    # Whether a checkpoint plays in the env's code and data as recorded, or as they are today.
    env: Literal["recorded", "current"] = "recorded"
    # A metric whose values split the results. Intervals are then over its values.
    by: str | None = None
    # Whether to plot a few episodes step by step, and what the policy's actions depend on.
    explain: bool = True
    # Whether to write a GIF of the first episode.
    replay: bool = True
    # How many of the worst episodes get a GIF too.
    worst_replays: int = setting(0, ge=0, le=100)

    @property
    def opponent_ref(self) -> str | None:
        """`opponent`, if it is a checkpoint."""
        is_rule = re.fullmatch(r"random|[^\W\d][\w.]*:[^\W\d]\w*", self.opponent or "random")
        return None if is_rule else self.opponent

    def opening(self, between_checkpoints: bool) -> int:
        """How many random moves open a game.

        Two greedy policies would otherwise play the same two games over and over.
        """
        if self.opening_moves is not None:
            return self.opening_moves
        return 2 if between_checkpoints else 0


@dataclass(frozen=True)
class RecordConfig:
    # Training episodes to save.
    episodes: int = setting(100, ge=1, le=1_000_000)
    # Whether a checkpoint takes its likeliest action, or samples one.
    greedy: bool = True


@dataclass(frozen=True)
class ExportConfig:
    # What to write.
    formats: tuple[str, ...] = setting(("onnx",), min_length=1)
    # A name under which to put policy.onnx in MLflow's model registry.
    register: str | None = None

    def __post_init__(self) -> None:
        for name in set(self.formats) - builtin.EXPORTERS.keys():
            remedy = suggest(name, builtin.EXPORTERS)
            raise UserError(f"export.formats: there is no format {name!r}. {remedy}")


@dataclass(frozen=True)
class Config(RunConfig):
    eval: EvalConfig = field(default_factory=EvalConfig)
    export: ExportConfig = field(default_factory=ExportConfig)
    record: RecordConfig = field(default_factory=RecordConfig)

    # The folder for the command's files; by default a fresh one below outputs/.
    out: str | None = setting(None, Role.PATH)
    # For train: the env folder that build-env wrote. By default it is built anew.
    env_dir: str | None = setting(None, Role.PATH)
    # For evaluate, export and record: a train folder, a checkpoint folder or an MLflow run id.
    checkpoint: str | None = setting(None, Role.PATH)
    # For evaluate and record: `random` or `module:function`, in place of the checkpoint's policy.
    policy: str | None = None
    # Whether a checkpoint's recorded source may run where it differs from the code at hand.
    trust: bool = False


def check(values: Mapping[str, Any], plugins: Collection[str] = ("task", "algo")) -> Config:
    return cast(Config, check_run(values, plugins, Config))


def defaults() -> dict[str, Any]:
    """The default of every key that depends on neither the task nor the algorithm."""
    values = check({}, plugins=()).plain()
    return {key: value for key, value in values.items() if key not in ("task", "algo", "env")}
