"""What PPO's settings gain with several agents."""

from dataclasses import dataclass

from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.pettingzoo.layout import STATE, Layout
from tidyrl.models.config import ModelConfig
from tidyrl.support.settings import bounded


@dataclass(frozen=True)
class MultiAgentConfig(PPOConfig):
    # In self-play: how many earlier policies are kept, and the env steps between two of them.
    pool_size: int = bounded(10, ge=1, le=1000)
    pool_every: int = bounded(20_000, ge=1)
    # The share of games that are against one of those. In the others, both sides learn.
    pool_share: float = bounded(0.5, ge=0, le=1)

    fixed_on_resume, own_model = ("pool_size",), True

    def is_compiled(self, model: ModelConfig, spec: EnvSpec, device: str) -> bool:
        each = (
            PPOConfig.is_compiled(self, model, g.spec, device) for g in Layout(spec).groups.values()
        )
        return STATE not in spec.observations and all(each)
