"""The settings of task=logs."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.results import UPDATES
from tidyrl.envs.config import EnvConfig

# What a validation on logs reports.
HELD_OUT_LOSS = "held_out_loss"


@dataclass(frozen=True)
class ColumnsConfig:
    # What was known before the action was chosen, what was done, and what that earned.
    observation: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str = ""
    # Rows with the same value are one episode.
    episode: str | None = None
    # Numbers or ISO 8601 dates, by which order and gaps are checked.
    time: str | None = None
    # True where an episode really ended. Without it, each one does at its last row.
    terminated: str | None = None
    # Columns of numbers that are codes, and action columns of few whole numbers that are amounts.
    categories: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        others = (self.reward, self.episode, self.time, self.terminated)
        return list(dict.fromkeys([*self.observation, *self.action, *filter(None, others)]))

    def check(self) -> None:
        for role in ("observation", "action", "reward"):
            if not getattr(self, role):
                raise UserError(
                    f"env.columns.{role} is not set. Name the table's columns, as in "
                    "'env.columns={observation:[stock,price],action:[order],reward:profit}'."
                )
        others = filter(None, (self.reward, self.episode, self.terminated))
        named = [name.casefold() for name in (*self.observation, *self.action, *others)]
        for name in named:
            if named.count(name) > 1:
                raise UserError(f"env.columns names {name!r} twice. Only `time` may be seen too.")
        for name in set(self.categories) - {*self.observation, *self.action}:
            raise UserError(f"env.columns.categories: {name!r} is no observation or action.")
        for name in set(self.amounts) - (set(self.action) - set(self.categories)):
            raise UserError(f"env.columns.amounts: {name!r} is no action, or is a category too.")


@dataclass(frozen=True)
class LogsConfig(EnvConfig):
    kind: str = "logs"
    # A CSV or Parquet file, or a Minari dataset's folder or id.
    logs: str = setting("", Role.PATH)
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    # Whether held-out episodes are drawn at random, or are the latest. A series is split by time.
    split: Literal["episodes", "time"] = "episodes"
    # The shares of the episodes that are held out.
    validation_share: float = setting(0.1, gt=0, lt=1)
    test_share: float = setting(0.25, gt=0, lt=1)
    # One long series is cut into episodes of this many steps.
    horizon: int = setting(100, ge=1)

    has_simulator: ClassVar[bool] = False
    bytes_per_env: ClassVar[int] = 0

    def check(self) -> None:
        if not self.logs:
            raise UserError("env.logs is not set. Name a CSV or Parquet file, or a Minari dataset.")
        if self.validation_share + self.test_share >= 1:
            raise UserError("env.validation_share and env.test_share leave nothing to train on.")
        if minari_folder(self.logs):
            if self.columns != ColumnsConfig():
                raise UserError("env.columns: a Minari dataset has no columns. Leave them out.")
        elif Path(self.logs).expanduser().is_file():
            self.columns.check()
        else:
            raise UserError(
                f"env.logs: there is no file or Minari dataset at {self.logs}. "
                "`dvc pull` may fetch it."
            )

    def results(self) -> tuple[str, ...]:
        return (HELD_OUT_LOSS, UPDATES)

    def possible_paths(self) -> list[str]:
        return [minari_folder(self.logs) or self.logs]


def minari_folder(name: str) -> str | None:
    """Find a Minari dataset on this machine, by its folder or its id.

    Nothing is ever downloaded.
    """
    root = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
    for folder in (Path(name), Path(root, name)):
        place = Path(os.path.expanduser(folder))
        if any((place / part / "metadata.json").is_file() for part in ("data", "")):
            return folder.as_posix()
    return None
