"""PPO's settings."""

from dataclasses import dataclass
from typing import ClassVar

from tidyrl.algorithms.common.schedules import check_schedule_name
from tidyrl.algorithms.config import AlgorithmConfig
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig
from tidyrl.user_code.plugins import Named


@dataclass(frozen=True)
class PPOConfig(AlgorithmConfig):
    # Adam's learning rate.
    lr: float = setting(3e-4, gt=0)
    # A schedule is `constant`, `linear`, `cosine` or `module:function`, and gives a factor.
    lr_schedule: Named = "linear"
    # The discount, and how far GAE trusts sampled rewards over the critic. With None, the
    # discount goes by how long the first episodes last.
    gamma: float | None = setting(0.99, ge=0, le=1)
    gae_lambda: float = setting(0.95, ge=0, le=1)
    # How far an action's probability ratio may move from 1 before its gradient stops.
    clip: float = setting(0.2, gt=0)
    clip_schedule: Named = "constant"
    # Steps that each env takes between updates.
    rollout_steps: int = setting(128, ge=1)
    # Passes over each rollout, and samples in each gradient step.
    epochs: int = setting(4, ge=1, le=10_000)
    minibatch_size: int = setting(256, ge=1)
    # Epochs after which the advantages are estimated again, by the critic as it then is.
    recompute_every: int | None = setting(None, ge=1)
    # Whether to cut some rows' first episodes short, so that long episodes run out of step.
    stagger: bool = False
    # With memory: the run of steps that gradients flow back through.
    sequence_length: int = setting(16, ge=1)
    # The weights of the entropy bonus and of the critic's loss.
    entropy_coef: float = setting(0.0, ge=0)
    value_coef: float = setting(0.5, ge=0)
    # While no reward is found, and at first: the most steps for which a row's noise is held.
    noise_repeat: int = setting(1, ge=1, le=100_000)
    # Longer gradients are scaled down to this length.
    max_grad_norm: float = setting(0.5, gt=0)
    # An update stops once a minibatch's KL divergence passes 1.5 times this.
    target_kl: float | None = setting(None, gt=0)
    # A `linear` schedule's rate is lowered while an update's KL divergence ends above this.
    adaptive_kl: float | None = setting(None, gt=0)
    # Whether to standardise the advantages of each minibatch.
    normalise_advantages: bool = True
    # Whether to divide rewards by the standard deviation of the discounted return.
    scale_rewards: bool = True
    # The learner sees rewards clipped to this size. Reported returns never are.
    reward_clip: float | None = setting(None, gt=0)
    # When a run starts from a policy without a critic: iterations in which only the critic
    # learns. Over as many again, the policy's steps then grow to their full size.
    critic_warm_up: int = setting(10, Role.WARM_START, ge=0)
    # Further terms of the loss, each `module:function` or `module:Class`.
    extra_losses: tuple[Named, ...] = ()
    # Whether to compile its arithmetic. Otherwise torch runs the same code.
    fast_path: bool = True

    has_multipliers: ClassVar[bool] = True
    takes_a_clone: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("lr_schedule", "clip_schedule"):
            check_schedule_name(getattr(self, name), f"ppo.{name}")

    def check(self, num_envs: int, model: ModelConfig) -> None:
        if model.critic == "none":
            raise UserError("model.critic=none: PPO needs a critic. Use separate or shared.")

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        if model.memory == "none":
            unused["ppo.sequence_length"] = "without model.memory"
        if self.lr_schedule != "linear":
            unused["ppo.adaptive_kl"] = "unless ppo.lr_schedule is linear"
        if model.normalise_values:
            unused["ppo.scale_rewards"] = "beside model.normalise_values"
        return unused

    def remedies(self, model: ModelConfig) -> dict[str, str]:
        further = f"ppo.noise_repeat={max(4 * self.noise_repeat, 64)}"
        remedies = {
            "no_reward": further,
            "idle": f"{further}, in case rewards lie far off",
            "collapse": f"ppo.entropy_coef={max(4 * self.entropy_coef, 0.1):g}",
        }
        if (self.gamma or 0) < 0.999 or self.gae_lambda < 0.99:
            remedies["idle"] = f"ppo.gamma=0.999 ppo.gae_lambda=0.99 {remedies['idle']}"
        if model.memory == "none":
            remedies["critic"] = remedies["greedy"] = "model.memory=lstm"
        return remedies

    def memory_needs(
        self, num_envs: int, model: ModelConfig, observation_bytes: int
    ) -> dict[str, int]:
        samples = num_envs * self.rollout_steps
        cell = 0 if model.memory == "none" else model.memory_size
        return model.memory_needs() | {
            "env.num_envs or ppo.rollout_steps": samples * (observation_bytes + 64 + 4 * cell),
            "ppo.minibatch_size": min(self.minibatch_size, samples) * sum(model.hidden) * 8,
        }
