"""The whole configuration: a run's, and what commands add to it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from tidyrl import builtin
from tidyrl.config.run import check_run
from tidyrl.evaluation.config import EvalConfig, RecordConfig
from tidyrl.exporters.config import ExportConfig
from tidyrl.training.config import RunConfig


@dataclass(frozen=True)
class Config(RunConfig):
    eval: EvalConfig = field(default_factory=EvalConfig)
    export: ExportConfig = field(default_factory=ExportConfig)
    record: RecordConfig = field(default_factory=RecordConfig)

    # The folder for the command's files; by default a fresh one below outputs/.
    out: str | None = None
    # For train: the env folder that build-env wrote. By default it is built anew.
    env_dir: str | None = None
    # For evaluate, export and record: a train folder, a checkpoint folder or an MLflow run id.
    checkpoint: str | None = None
    # For evaluate and record: `random` or `module:function`, in place of the checkpoint's policy.
    policy: str | None = None
    # Whether a checkpoint's recorded source may run where it differs from the code at hand.
    trust: bool = False


def check(values: Mapping[str, Any], plugins: Collection[str] = ("task", "algo")) -> Config:
    return cast(Config, check_run(values, plugins, Config))


def defaults() -> dict[str, Any]:
    """Those of every key that does not depend on the task."""
    values = check({section: {} for section in builtin.ALWAYS_THERE}, plugins=()).plain()
    return {key: value for key, value in values.items() if key not in ("task", "algo", "env")}
