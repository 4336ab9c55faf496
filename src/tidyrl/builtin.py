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
    "logs": Builtin("tidyrl.envs.logs.task:LogsTask", "tidyrl.envs.logs.config:LogsConfig"),
}
# By `env.kind`: what such a task does in place of a command's usual work.
COMMANDS_OF_TASK = {
    "logs": {
        "check": "tidyrl.offline.check:check",
        "evaluate": "tidyrl.offline.evaluate:evaluate",
        "card": "tidyrl.offline.evaluate:card_scores",
        "contest": "tidyrl.offline.contest:contest_of",
    }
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
    "iql": Builtin("tidyrl.algorithms.iql.iql:IQL", "tidyrl.algorithms.iql.config:IQLConfig"),
}
# Those that need no simulator. The first is the default of a task that has none.
OFFLINE = ("iql", "bc")
# By `env.kind`: the only algorithms that such a task has, in place of their namesakes.
OF_TASK = {
    "pettingzoo": {
        "ppo": Builtin(
            "tidyrl.algorithms.multi_agent.ppo:MultiAgentPPO",
            "tidyrl.algorithms.multi_agent.config:MultiAgentConfig",
        )
    }
}
# By `export.formats`.
EXPORTERS = {
    "onnx": "tidyrl.exporters.graphs:OnnxExporter",
    "unity": "tidyrl.exporters.graphs:UnityExporter",
    "kaiwu": "tidyrl.kaiwu.exporter:KaiwuExporter",
}
# How to tell a format's files where no listing does. runs/unlisted.py has the others.
RECOGNISERS = {"kaiwu": "tidyrl.kaiwu.recognise:exported_files"}
# The vacuum's rules for feature modules that have no plan.
OLDER_RULES = "tidyrl.runs.migrations:OLDER_VACUUM_RULES"
# The module that train.clone runs.
CLONING = "tidyrl.algorithms.bc.from_rule"
ARENA = "tidyrl.kaiwu.arena:arena"

DEFAULT_TASK, DEFAULT_ALGO = "vacuum", "ppo"
# By a task's preset, where that is another.
DEFAULT_ALGO_OF = {"logs": OFFLINE[0]}
# For those, the `env` section of a new project's params.yaml.
ENV_PARAMS_OF = {
    "logs": {
        "logs": None,
        "columns": dict.fromkeys(
            ("observation", "action", "reward", "episode", "time", "terminated")
        ),
    }
}
# The modules of which a new project gets its own copies, for the default task's preset to name.
EDITABLE = {
    "vacuum_features": "tidyrl.envs.vacuum.features",
    "vacuum_reward": "tidyrl.envs.vacuum.masked_reward",
}


def algorithms_for(settings: Mapping[str, Any]) -> dict[str, Builtin]:
    env = settings.get("env")
    return OF_TASK.get(str(env.get("kind")) if isinstance(env, Mapping) else "", ALGORITHMS)


def command_of(kind: str, command: str) -> str | None:
    return COMMANDS_OF_TASK.get(kind, {}).get(command)


def section_chosen_by(settings: Mapping[str, Any]) -> str:
    """Which of ALGORITHMS a preset has chosen: by `algo`, by `search.method`, or by default."""
    if (algo := str(settings.get("algo"))) in ALGORITHMS.keys() & settings.keys() - {DEFAULT_ALGO}:
        return algo
    search = settings.get("search")
    return "search" if isinstance(search, Mapping) and search.get("method") else "ppo"
