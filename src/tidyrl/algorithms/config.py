"""What an algorithm's settings can tell the config's checks."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig


class AlgorithmConfig:
    """An optional base for an algorithm's `Config`, with checks and advice."""

    # Whether its algorithm trains towards train.require.
    has_multipliers: ClassVar[bool] = False
    # Whether it learns by acting, and not from logs.
    needs_simulator: ClassVar[bool] = True
    # Whether it can go on from the policy of train.clone.
    takes_a_clone: ClassVar[bool] = False

    def check(self, num_envs: int, model: ModelConfig) -> None:
        """Refuse other sections' settings that it cannot work with."""

    def check_task(self, env: EnvConfig) -> None:
        """Refuse a task that it cannot work with."""

    def incompatibility(self, action: ActionSpec, model: ModelConfig) -> str | None:
        """Why it cannot learn these actions with this model, if it cannot."""
        return None

    def data(self) -> list[str]:
        """The files and folders that it learns from."""
        return []

    def check_data(self, env_spaces: Callable[[], Sequence[Any]]) -> None:
        """Refuse that data if it is of another env. `env_spaces` gives the Gymnasium spaces."""

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        """The dotted keys that have no effect with these settings, each with the reason."""
        return model.unused_keys(spec)

    def remedies(self, model: ModelConfig) -> dict[str, str]:
        """The overrides to try, by the symptoms of evaluation/diagnosis.py."""
        return {}

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        """Lower bounds on its memory in bytes, by the key to lower."""
        return model.memory_needs()

    def buffer_needs(self, step_bytes: int) -> dict[str, int]:
        """Lower bounds on the memory for past steps, each of which brings this many new bytes."""
        return {}


def refuse_recurrent(name: str, model: ModelConfig) -> str | None:
    """The `incompatibility` of a model with memory, for a learner of steps drawn one by one."""
    if model.memory == "none":
        return None
    return (
        f"{name} learns from single steps, so it cannot train model.memory={model.memory}. "
        "Set that to none, and add frame_stack to env.filters."
    )
