"""The settings of black-box search."""

from dataclasses import dataclass
from typing import Literal

from tidyrl.algorithms.config import AlgorithmConfig
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig

# The keys that only some methods have.
_KEYS = {
    "pgpe": ("mean_lr", "std_lr"),
    "rwr": ("beta",),
    "reps": ("kl_bound",),
    "eppo": ("kl_bound", "eppo_lr", "epochs", "clip"),
}


@dataclass(frozen=True)
class SearchConfig(AlgorithmConfig):
    """Black-box search. The population has env.num_envs members."""

    # The optimiser, which `algo` chooses. Without one, PPO trains the policy.
    method: Literal["pgpe", "rwr", "reps", "eppo"] | None = setting(None, Role.FIXED_ON_RESUME)
    # Episodes that every member plays in a generation.
    episodes: int = setting(1, ge=1)
    # The spread of the first generation's weights: by default 0.5, or 0.02 with train.init_from.
    init_std: float | None = setting(None, gt=0)
    # The spread never falls below this.
    min_std: float = setting(0.005, gt=0)
    # pgpe: the step sizes of the mean and of the spread.
    mean_lr: float = setting(0.5, gt=0)
    std_lr: float = setting(0.1, ge=0)
    # rwr: how sharply better members are preferred, per standard deviation of fitness.
    beta: float = setting(1.0, gt=0)
    # reps and eppo: the largest KL divergence from one generation to the next.
    kl_bound: float = setting(1.0, gt=0)
    # eppo: Adam's learning rate, its steps in a generation, and the clip range.
    eppo_lr: float = setting(0.02, gt=0)
    epochs: int = setting(10, ge=1)
    clip: float = setting(0.4, gt=0)

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if self.method is None:
            raise UserError("search.method is not set. Choose pgpe, rwr, reps or eppo.")
        if num_envs % 2:
            raise UserError(
                "env.num_envs: a population is sampled in pairs. Make it an even number."
            )

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        others = {key for keys in _KEYS.values() for key in keys} - {*_KEYS[str(self.method)]}
        return unused | {f"search.{key}": f"with algo={self.method}" for key in sorted(others)}

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        return {key: size * num_envs for key, size in model.memory_needs().items()}
