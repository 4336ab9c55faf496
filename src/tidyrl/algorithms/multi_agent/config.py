"""What PPO's settings gain with several agents."""

from dataclasses import dataclass

from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.core.keys import Role, setting
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.config import EnvConfig
from tidyrl.models.config import ModelConfig


@dataclass(frozen=True)
class MultiAgentConfig(PPOConfig):
    gamma: float = setting(0.99, ge=0, le=1)  # never None
    # In self-play: how many earlier policies are kept, and the env steps between two of them.
    pool_size: int = setting(10, Role.FIXED_ON_RESUME, ge=1, le=1000)
    pool_every: int = setting(20_000, ge=1)
    # The share of games that are against one of those. In the others, both sides learn.
    pool_share: float = setting(0.5, ge=0, le=1)

    has_multipliers = takes_a_clone = False

    def unused_keys(self, env: EnvConfig, model: ModelConfig, spec: EnvSpec) -> dict[str, str]:
        unused = super().unused_keys(env, model, spec)
        of_one_agent = ("ppo.noise_repeat", "ppo.recompute_every", "ppo.stagger")
        unused |= dict.fromkeys(of_one_agent, "with several agents")
        if not getattr(env, "self_play", False):
            of_pool = ("ppo.pool_size", "ppo.pool_every", "ppo.pool_share")
            unused |= dict.fromkeys(of_pool, "without env.self_play")
        return unused
