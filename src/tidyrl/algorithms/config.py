"""What an algorithm's settings can tell the config's checks."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig


class AlgorithmConfig:
    """An algorithm's `Config` is a dataclass. It derives from this only if it has more to say."""

    # The keys that an extension must share with the run that it extends.
    fixed_on_resume: ClassVar[tuple[str, ...]] = ()
    # Whether its algorithm trains towards train.require.
    has_multipliers: ClassVar[bool] = False
    # Whether it learns by acting, and not from logs.
    needs_simulator: ClassVar[bool] = True
    # Whether it can go on from the policy of train.clone.
    takes_a_clone: ClassVar[bool] = False
    # The dotted keys that matter only with that, or with train.init_from.
    for_warm_start: ClassVar[tuple[str, ...]] = ()

    def check(self, num_envs: int, model: ModelConfig) -> None:
        """Refuse other sections' settings that it cannot work with."""

    def check_task(self, env: EnvConfig) -> None:
        """Refuse a task that it cannot work with."""

    def misfit(self, action: ActionSpec, model: ModelConfig) -> str | None:
        """Why it cannot learn these actions with this model, if it cannot."""
        return None

    def data(self) -> list[str]:
        """The files and folders that it learns from."""
        return []

    def check_data(self, env_spaces: Callable[[], Sequence[Any]]) -> None:
        """Refuse that data if it is of another env. `env_spaces` gives `Task.spaces`."""

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        """The dotted keys that have no effect with these settings, each with the reason."""
        return model.unused_keys(spec)

    def remedies(self, model: ModelConfig) -> dict[str, str]:
        """The overrides to try, by the symptoms of evaluation/diagnosis.py."""
        return {}

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        """Lower bounds in bytes, by the key to lower."""
        return model.memory_needs()

    def buffer_needs(self, step_bytes: int) -> dict[str, int]:
        """The same for what it keeps of past steps, each of which brings this many new bytes."""
        return {}


def has_memory(name: str, model: ModelConfig) -> str | None:
    """A `misfit` of the algorithms that learn from steps drawn one by one."""
    if model.memory == "none":
        return None
    return (
        f"{name} learns from single steps, so it cannot train model.memory={model.memory}. "
        "Set that to none, and add frame_stack to env.filters."
    )
