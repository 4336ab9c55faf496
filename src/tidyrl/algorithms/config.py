"""What an algorithm's settings can tell the config's checks."""

from typing import ClassVar

from tidyrl.core.spec import EnvSpec
from tidyrl.models.config import ModelConfig

WIDEST_LAYER = 256  # Compiling saves overhead, which matters little beside a wide product.


class AlgorithmConfig:
    """An algorithm's `Config` is a dataclass. It derives from this only if it has more to say."""

    # The keys that an extension must share with the run that it extends.
    fixed_on_resume: ClassVar[tuple[str, ...]] = ()

    def check(self, num_envs: int, model: ModelConfig) -> None:
        """Refuse other sections' settings that it cannot work with."""

    def is_compiled(self, model: ModelConfig, spec: EnvSpec, device: str) -> bool:
        """Whether all of its arithmetic runs on the kernels, which round alike on every CPU."""
        return False

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        """Lower bounds in bytes, by the key to lower."""
        return model.memory_needs()


def can_compile(model: ModelConfig, spec: EnvSpec, device: str) -> bool:
    """The kernels know small MLPs and recurrent cells, on the CPU."""
    kinds = {array.kind for array in spec.observations.values()}
    mixed_actions = len(spec.action.branches) != 1 or bool(spec.action.low)
    return (
        device == "cpu"
        and model.encoder in ("auto", "mlp")
        and max(model.hidden, default=0) <= WIDEST_LAYER
        and (model.memory == "none" or model.memory_size <= WIDEST_LAYER)
        and "image" not in kinds
        and not ("per_action" in kinds and mixed_actions)
    )
