"""DQN's settings."""

from dataclasses import dataclass

from tidyrl.algorithms.common.replay_config import ReplayConfig
from tidyrl.algorithms.config import refuse_recurrent
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import ActionSpec
from tidyrl.models.config import ModelConfig


@dataclass(frozen=True)
class DQNConfig(ReplayConfig):
    # Env steps between copies of the network to the target network.
    target_every: int = setting(250, ge=1)
    # The chance of a random legal action falls from the first to the second over this share of
    # the run.
    epsilon_start: float = setting(1.0, ge=0, le=1)
    epsilon_end: float = setting(0.05, ge=0, le=1)
    exploration_share: float = setting(0.15, gt=0, le=1)
    # Whether Q is a value for the state plus an advantage for each action.
    duelling: bool = setting(False, Role.FIXED_ON_RESUME)
    # Longer gradients are scaled down to this length.
    max_grad_norm: float = setting(10.0, gt=0)

    section = "dqn"

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if model.critic == "separate" or (self.duelling and model.critic == "none"):
            raise UserError(
                f"model.critic={model.critic}: DQN has one network, and a duelling head is its "
                "critic. Use shared."
            )

    def incompatibility(self, action: ActionSpec, model: ModelConfig) -> str | None:
        if action.low or len(action.branches) != 1:
            has = "continuous actions" if action.low else f"{len(action.branches)} choices a step"
            return f"DQN takes one choice among discrete actions, and this env has {has}."
        return refuse_recurrent("DQN", model)
