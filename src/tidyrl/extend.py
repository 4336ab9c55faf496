"""All that a plug-in of your own needs. docs/extending.md shows each at work."""

from dataclasses import dataclass

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.advantages import estimate_advantages
from tidyrl.algorithms.common.optimisers import Adam, AdamW, Muon, Optimiser, polyak_update
from tidyrl.algorithms.common.replay_buffer import Transitions
from tidyrl.algorithms.common.replay_collector import ReplayCollector
from tidyrl.algorithms.common.replay_config import ReplayConfig
from tidyrl.algorithms.common.rollout_collector import RolloutCollector
from tidyrl.algorithms.dqn.dqn import DQN
from tidyrl.algorithms.iql.iql import IQL
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.algorithms.sac.sac import SAC
from tidyrl.core.step import Action
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.gym.task import GymTask
from tidyrl.models.actor import Actor
from tidyrl.models.actor_critic import Tower
from tidyrl.models.critic import Critic
from tidyrl.models.heads import Distribution
from tidyrl.models.inputs import Inputs
from tidyrl.models.soft_actor_critic import Bounds, Squashed
from tidyrl.training.callbacks import Callback, RunView
from tidyrl.user_code.plugins import Named

__all__ = [
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "Action",
    "Actor",
    "Adam",
    "AdamW",
    "Algorithm",
    "Bounds",
    "Callback",
    "Critic",
    "Distribution",
    "Inputs",
    "Muon",
    "Optimiser",
    "ReplayCollector",
    "ReplayConfig",
    "RolloutCollector",
    "RunView",
    "Setup",
    "Squashed",
    "Task",
    "Tower",
    "Transitions",
    "estimate_advantages",
    "polyak_update",
]


class Task(GymTask):
    """The base class of a user's task.

    Override `make_env` and `baselines`, and set `Config`, `score` and `rates`.
    """

    @dataclass(frozen=True)
    class Config(GymConfig):
        filters: tuple[Named, ...] = ("rescale",)
