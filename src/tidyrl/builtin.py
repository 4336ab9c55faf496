"""The plug-ins that come with tidyrl. No other generic file names them.

They are named and not imported, so that none is part of a run that does not use it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Builtin(NamedTuple):
    name: str
    # Its `Config`, which can be checked without the seconds that importing torch or numba takes.
    config: str
    # The preset that chooses it, if that has another name.
    preset: str = ""


# By `env.kind`.
TASKS = {
    "vacuum": Builtin(
        "tidyrl.envs.vacuum.task:VacuumTask", "tidyrl.envs.vacuum.config:VacuumConfig"
    ),
    "gym": Builtin("tidyrl.envs.gym.task:GymTask", "tidyrl.envs.gym.config:GymConfig"),
    "atari": Builtin("tidyrl.envs.atari:AtariTask", "tidyrl.envs.gym.config:AtariConfig"),
    "pettingzoo": Builtin(
        "tidyrl.envs.pettingzoo.task:PettingZooTask",
        "tidyrl.envs.pettingzoo.config:PettingZooConfig",
    ),
}
# By config section.
ALGORITHMS = {
    "ppo": Builtin("tidyrl.algorithms.ppo.ppo:PPO", "tidyrl.algorithms.ppo.config:PPOConfig"),
    "search": Builtin(
        "tidyrl.algorithms.search.search:Search",
        "tidyrl.algorithms.search.config:SearchConfig",
        "pgpe",
    ),
    "dqn": Builtin("tidyrl.algorithms.dqn.dqn:DQN", "tidyrl.algorithms.dqn.config:DQNConfig"),
    "sac": Builtin("tidyrl.algorithms.sac.sac:SAC", "tidyrl.algorithms.sac.config:SACConfig"),
    "bc": Builtin("tidyrl.algorithms.bc.bc:BC", "tidyrl.algorithms.bc.config:BCConfig"),
}
# By `env.kind`: the only algorithms that such a task has, in place of their namesakes.
OF_TASK = {
    "pettingzoo": {
        "ppo": Builtin(
            "tidyrl.algorithms.multi_agent.ppo:MultiAgentPPO",
            "tidyrl.algorithms.multi_agent.config:MultiAgentConfig",
        )
    }
}
# The sections that every config has. Each of the others comes with its preset, which sets `algo`
# to its name. So a user's own algorithm may go by that name too.
ALWAYS_THERE = ("ppo", "search")
# The keys of theirs whose values are paths.
PATH_KEYS = ("bc.demonstrations",)
# By `export.formats`.
EXPORTERS = {
    "onnx": "tidyrl.exporters.graphs:OnnxExporter",
    "unity": "tidyrl.exporters.graphs:UnityExporter",
    "kaiwu": "tidyrl.kaiwu.exporter:KaiwuExporter",
}
# How to tell a format's files where no listing does. checkpoints/unlisted.py has the others.
RECOGNISERS = {"kaiwu": "tidyrl.kaiwu.recognise:exported_files"}
# The module that train.clone runs.
CLONING = "tidyrl.algorithms.bc.from_rule"
ARENA = "tidyrl.kaiwu.arena:arena"

DEFAULT_TASK, DEFAULT_ALGO = "vacuum", "ppo"
# The modules of which a new project gets its own copies, for the default task's preset to name.
EDITABLE = {
    "vacuum_features": "tidyrl.envs.vacuum.features",
    "vacuum_reward": "tidyrl.envs.vacuum.masked_reward",
}


def algorithms_for(settings: Mapping[str, Any]) -> dict[str, Builtin]:
    env = settings.get("env")
    return OF_TASK.get(str(env.get("kind")) if isinstance(env, Mapping) else "", ALGORITHMS)


def section_chosen_by(settings: Mapping[str, Any]) -> str:
    """Which of ALGORITHMS a preset has chosen."""
    if (algo := str(settings.get("algo"))) in ALGORITHMS.keys() & settings.keys() - {*ALWAYS_THERE}:
        return algo
    search = settings.get("search")
    return "search" if isinstance(search, Mapping) and search.get("method") else "ppo"
