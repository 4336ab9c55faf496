"""SAC's settings."""

from dataclasses import dataclass

from tidyrl.algorithms.common.replay_config import ReplayConfig
from tidyrl.algorithms.config import refuse_recurrent
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.filters.actions import HUGE
from tidyrl.models.config import ModelConfig

FEW_VALUES = 4


@dataclass(frozen=True)
class SACConfig(ReplayConfig):
    critics: int = setting(2, Role.FIXED_ON_RESUME, ge=1, le=100)
    # Whether the lowest of their values counts, and not the mean. With None, it does for actions
    # of more than FEW_VALUES values, where the policy has more ways to exploit a critic's errors.
    clipped_double_q: bool | None = True
    # The share of the way to the critics that their targets move after each update.
    tau: float = setting(0.005, gt=0, le=1)
    # The weight of the entropy bonus at the start. It is then tuned to hold the entropy at its
    # target, which by default is `entropy_per_value` times the number of values in an action.
    temperature: float = setting(1.0, gt=0)
    target_entropy: float | None = None
    entropy_per_value: float = -1.0
    # Steps of the critics for each one of the policy.
    policy_every: int = setting(1, ge=1)
    # Whether to divide rewards by the standard deviation of the discounted return.
    scale_rewards: bool = False
    # The most steps for which a draw of the noise is held, at first and while no reward is found.
    noise_repeat: int = setting(1, ge=1, le=10_000)
    # What Adam adds to its divisor. Scaled rewards give small gradients, and need a small one.
    adam_epsilon: float = setting(1e-5, gt=0)
    # The weight of a penalty that makes the critics drop the inputs that they can do without.
    # It is multiplied by the number of inputs, and divided by the steps taken so far.
    group_lasso: float = setting(0.0, ge=0)

    section = "sac"

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if model.critic != "separate":
            raise UserError(f"model.critic={model.critic}: SAC has its own. Use separate.")

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        of_critics = ("model.hidden", "model.activation")
        unused = {key: why for key, why in unused.items() if key not in of_critics}
        return unused | {"model.log_std": "with algo=sac, whose policy gives its own spread"}

    def incompatibility(self, action: ActionSpec, model: ModelConfig) -> str | None:
        if action.branches:
            return "SAC takes continuous actions only, and this env has discrete ones."
        if max(map(abs, (*action.low, *action.high))) >= HUGE:
            return (
                "SAC squashes actions into their bounds, and this env's have none. "
                "Give them some, as in 'env.filters=[{name:clip,low:-1,high:1}]'."
            )
        return refuse_recurrent("SAC", model)
