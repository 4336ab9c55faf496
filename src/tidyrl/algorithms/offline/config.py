"""The settings that all learners from logs have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tidyrl.algorithms.common.schedules import check_schedule_name
from tidyrl.algorithms.config import AlgorithmConfig, refuse_recurrent
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.logs.config import minari_folder
from tidyrl.models.config import ModelConfig
from tidyrl.user_code.plugins import Named


@dataclass(frozen=True)
class OfflineConfig(AlgorithmConfig):
    # Beside an env: the folder of a Minari dataset, or the id of one that is on this machine.
    demonstrations: str = setting("", Role.FIXED_ON_RESUME | Role.PATH)
    # The share of its episodes that is never trained on, and gives the held-out loss.
    held_out: float = setting(0.1, Role.FIXED_ON_RESUME, ge=0, lt=1)
    # Whether to accept a dataset whose images are stored as JPEG, and so are not the env's.
    lossy_images: bool = False
    # Adam's learning rate, and its schedule: `constant`, `linear`, `cosine` or `module:function`.
    lr: float = setting(3e-3, gt=0)
    lr_schedule: Named = "linear"
    # Logged steps in each gradient step.
    minibatch_size: int = setting(256, ge=1, le=2**20)
    # Whether to compile its arithmetic. Otherwise torch runs the same code.
    fast_path: bool = True

    # Its section, and what messages call the algorithm.
    section: ClassVar[str]
    title: ClassVar[str]
    needs_simulator = False

    def __post_init__(self) -> None:
        check_schedule_name(self.lr_schedule, f"{self.section}.lr_schedule")

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if model.critic != "none":
            raise UserError(
                f"model.critic={model.critic}: {self.title} needs no critic there. Use none."
            )

    def check_task(self, env: EnvConfig) -> None:
        key = f"{self.section}.demonstrations"
        if env.has_simulator and not self.demonstrations:
            raise UserError(f"{key} is not set. Name a folder from `tidyrl record`.")
        if self.demonstrations and not env.has_simulator:
            raise UserError(f"{key}: this task brings its own logs. Leave it out.")
        self.data()

    def incompatibility(self, action: ActionSpec, model: ModelConfig) -> str | None:
        return refuse_recurrent(self.title[0].upper() + self.title[1:], model)

    def data(self) -> list[str]:
        if not self.demonstrations:
            return []
        if folder := minari_folder(self.demonstrations):
            return [folder]
        raise UserError(
            f"{self.section}.demonstrations: there is no Minari dataset at {self.demonstrations}. "
            "`tidyrl record` makes one, and `dvc pull` or `minari download` may fetch it."
        )

    def check_data(self, env_spaces: Callable[[], Sequence[Any]]) -> None:
        from tidyrl.algorithms.offline.fit import check_fit

        for folder in self.data():
            check_fit(self.section, folder, env_spaces(), self.lossy_images)

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        if not env.has_simulator:
            unused[f"{self.section}.held_out"] = "beside env.validation_share"
        reason = f"with algo={self.section}, which plays no training episode"
        return unused | {"train.phases": reason}
