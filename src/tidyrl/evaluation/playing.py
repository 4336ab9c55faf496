"""Playing a model, a baseline or a function on a split's episodes."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidyrl.config.schema import EvalConfig
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Policy
from tidyrl.core.results import with_flags_filled
from tidyrl.core.seeding import Split
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Array
from tidyrl.envs.config import EnvConfig
from tidyrl.envs.function_policy import load_function
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import Transition, play_steps
from tidyrl.envs.task import Task
from tidyrl.evaluation.constant import Constant, ConstantPolicy, best_constant
from tidyrl.evaluation.episodes import ROWS, counted, tabulate, warn_of_missing
from tidyrl.evaluation.logbook import Logbook
from tidyrl.evaluation.statistics import Clusters
from tidyrl.models.actor import Actor
from tidyrl.provenance.data import named_paths, still_read
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import data_of
from tidyrl.support.progress import Progress
from tidyrl.user_code.plugins import by_short_name

# What reports call other things.
_TAKEN = {"policy", "random", "episode", "episodes", "env", "candidate", "holder", "influence"}
ONE_PERIOD = (
    "These episodes are of one period of data. No interval covers how another period differs."
)


@dataclass(frozen=True)
class Episodes:
    """`count` episodes of a split, from number `first` on."""

    split: Split
    count: int
    first: int = 0
    # Of the random policy.
    seed: int = 0

    def play(
        self,
        task: Task,
        name: str,
        player: Any,
        rng: np.random.Generator | None = None,
        logbook: Logbook | None = None,
    ) -> Generator[Transition, None, None]:
        """Play the episodes, and yield each step.

        A function meets the bare env, because filters belong to a trained policy.
        """
        task.config.check_playable()
        task = task if hasattr(player, "act") else task.unfiltered()
        env = task.unfiltered().make(self.split, task.rows(min(self.count, ROWS)))
        with closing(task.filtered(logbook.around(env) if logbook else env, self.split)) as env:
            policy = as_policy(player, task, env.spec, name, self.seed)
            if logbook and isinstance(player, Actor):
                policy = logbook.watching(policy)
            with Progress(f"Playing {name}", self.count, "episodes") as progress:
                yield from counted(play_steps(env, policy, self.count, rng, self.first), progress)

    def results(
        self,
        task: Task,
        name: str,
        player: Any,
        warn: Callable[[str], None] = lambda _: None,
        logbook: Logbook | None = None,
    ) -> dict[str, Array]:
        table = tabulate(self.play(task, name, player, None, logbook), self.count, self.first)
        warn_of_missing(table, warn)
        return with_flags_filled(table)


def replays_data(env: EnvConfig, checkpoint: Checkpoint | None) -> bool:
    """Whether the env reads data, of which two episodes may then play the same stretch."""
    return bool(named_paths([env]) or (checkpoint and still_read(data_of(checkpoint), env)))


def clusters_of(table: Mapping[str, Array], logbook: Logbook, by: str | None) -> Clusters | None:
    return Clusters(table[by], by) if by else logbook.repeats()


def as_policy(player: Any, task: Task, spec: EnvSpec, name: str, seed: int) -> Policy:
    if isinstance(player, Actor):
        player.check_fit(spec)
    if player is RandomPolicy:
        return RandomPolicy(spec.action, seed)
    if isinstance(player, Constant):
        return ConstantPolicy(player)
    return player if hasattr(player, "act") else task.policy_of(player, spec, name)


class Baselines:
    """The players of eval.baselines.

    Build it before any recorded source is in force, so that they are today's.
    """

    def __init__(self, settings: EvalConfig) -> None:
        self.chosen = settings.baselines
        listed = () if isinstance(self.chosen, bool) else dict.fromkeys(self.chosen)
        self.functions = {}
        for short, entry in by_short_name(named for named in listed if ":" in named).items():
            name = str(entry).replace(":", "_") if short in _TAKEN or short in listed else short
            self.functions[str(entry)] = (name, load_function(str(entry), "eval.baselines"))

    def check(self, task: Task) -> None:
        """Refuse a wrong name, before any episode is played."""
        known_baselines(task)
        for name in () if isinstance(self.chosen, bool) else self.chosen:
            if name not in self.functions:
                _look_up(name, task, "eval.baselines")

    def of(self, task: Task, longest: float) -> dict[str, Any]:
        """The players, by name. `longest` is the longest episode of the policy that they meet."""
        if not isinstance(self.chosen, bool):
            return dict(
                self.functions.get(named) or (named, baseline(named, task, "eval.baselines"))
                for named in self.chosen
            )
        players = known_baselines(task) if self.chosen else {}
        if players.get("constant") is Constant:
            players["constant"] = best_constant(task, longest)
        return {name: player for name, player in players.items() if player is not None}

    def results(
        self, task: Task, episodes: Episodes, longest: float
    ) -> dict[str, dict[str, Array]]:
        players = self.of(task, longest).items()
        return {name: episodes.results(task, name, player) for name, player in players}


def known_baselines(task: Task) -> dict[str, Any]:
    """A task's baselines by name.

    Two are classes, which stand for a player that has yet to be made.
    """
    own = task.baselines()
    for name in own.keys() & _TAKEN:
        raise UserError(f"task: the report uses the name {name!r}. Give the baseline another.")
    constant = {"constant": Constant} if task.has_constant_baseline else {}
    return {"random": RandomPolicy, **constant, **own}


def baseline(name: str, task: Task, key: str) -> Any:
    player = _look_up(name, task, key)
    return best_constant(task) if player is Constant else player


def _look_up(name: str, task: Task, key: str) -> Any:
    if name not in (known := known_baselines(task)):
        raise UserError(f"{key}={name}: use {', '.join(known)} or my_module:function.")
    return known[name]
