"""Cloning's settings."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidyrl.algorithms.common.schedules import check_schedule_name
from tidyrl.algorithms.config import AlgorithmConfig, has_memory
from tidyrl.core.errors import UserError
from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig
from tidyrl.support.plugins import Named
from tidyrl.support.settings import bounded


@dataclass(frozen=True)
class BCConfig(AlgorithmConfig):
    # The folder of a Minari dataset, or the id of one that Minari has on this machine.
    demonstrations: str = ""
    # The share of its episodes that is never trained on, and gives the held-out loss.
    held_out: float = bounded(0.1, ge=0, lt=1)
    # Whether to accept a dataset whose images are stored as JPEG, and so are not the env's.
    lossy_images: bool = False
    # Adam's learning rate, and its schedule: `constant`, `linear`, `cosine` or `module:function`.
    lr: float = bounded(3e-3, gt=0)
    lr_schedule: Named = "linear"
    # Demonstrated steps in each gradient step.
    minibatch_size: int = bounded(256, ge=1, le=2**20)
    # Whether to compile its arithmetic. Otherwise torch runs the same code.
    fast_path: bool = True

    fixed_on_resume = ("demonstrations", "held_out")

    def __post_init__(self) -> None:
        check_schedule_name(self.lr_schedule, "bc.lr_schedule")

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if model.critic != "none":
            raise UserError(f"model.critic={model.critic}: cloning trains no critic. Use none.")
        self.data()

    def misfit(self, action: ActionSpec, model: ModelConfig) -> str | None:
        return has_memory("Cloning", model)

    def data(self) -> list[str]:
        """The dataset's folder. Nothing is ever downloaded."""
        if not (name := self.demonstrations):
            raise UserError("bc.demonstrations is not set. Name a folder from `tidyrl record`.")
        minari = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
        for folder in (Path(name), Path(minari, name)):
            if any(
                (folder.expanduser() / each / "metadata.json").is_file() for each in ("data", "")
            ):
                return [folder.as_posix()]
        raise UserError(
            f"bc.demonstrations: there is no Minari dataset at {name}. `tidyrl record` makes one, "
            "and `dvc pull` or `minari download` may fetch it."
        )

    def check_data(self, env_spaces: Callable[[], Sequence[Any]]) -> None:
        from tidyrl.algorithms.bc.fit import check_fit

        check_fit(self.data()[0], env_spaces(), self.lossy_images)

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        return unused | {"train.phases": "with algo=bc, which plays no training episode"}
