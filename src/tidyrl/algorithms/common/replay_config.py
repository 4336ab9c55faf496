"""The settings that off-policy algorithms share."""

from dataclasses import dataclass
from typing import ClassVar

from tidyrl.algorithms.common.schedules import check_schedule_name
from tidyrl.algorithms.config import AlgorithmConfig
from tidyrl.core.keys import Role, setting
from tidyrl.models.config import ModelConfig
from tidyrl.user_code.plugins import Named

# What a slot of the buffer holds beside its observation and mask, at the least.
_SLOT_BYTES = 25


@dataclass(frozen=True)
class ReplayConfig(AlgorithmConfig):
    # Adam's learning rate, and its schedule: `constant`, `linear`, `cosine` or `module:function`.
    lr: float = setting(3e-4, gt=0)
    lr_schedule: Named = "constant"
    # The discount, and how many sampled rewards a target has before its estimate of the rest.
    # With None, that number goes by whether episodes terminate.
    gamma: float = setting(0.99, ge=0, le=1)
    n_steps: int | None = setting(1, ge=1, le=1000)
    # The latest observations to keep and to learn from.
    buffer_size: int = setting(100_000, Role.FIXED_ON_RESUME, ge=1)
    # Env steps to take at random before the first update.
    learning_starts: int = setting(1000, ge=0)
    # Steps that each env takes between updates, and gradient steps for each env step.
    rollout_steps: int = setting(1, ge=1)
    updates_per_step: float = setting(1.0, gt=0, le=1000)
    # Transitions in each gradient step.
    minibatch_size: int = setting(256, ge=1)
    # The learner sees rewards clipped to this size. Reported returns never are.
    reward_clip: float | None = setting(None, gt=0)
    # Whether to compile its arithmetic. Otherwise torch runs the same code.
    fast_path: bool = True

    has_multipliers = True
    section: ClassVar[str] = "algo"

    def __post_init__(self) -> None:
        check_schedule_name(self.lr_schedule, f"{self.section}.lr_schedule")

    def remedies(self, model: ModelConfig) -> dict[str, str]:
        section, n_steps = self.section, self.n_steps or 1
        return {
            "no_reward": f"{section}.learning_starts={10 * max(self.learning_starts, 1000)}",
            "idle": f"{section}.n_steps={max(4 * n_steps, 8)}, in case rewards come late",
            "greedy": "frame_stack in env.filters",
        }

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        each = 2 * observation_bytes + 8 * sum(model.hidden)
        return model.memory_needs() | {f"{self.section}.minibatch_size": self.minibatch_size * each}

    def buffer_needs(self, step_bytes: int) -> dict[str, int]:
        return {f"{self.section}.buffer_size": self.buffer_size * (step_bytes + _SLOT_BYTES)}
