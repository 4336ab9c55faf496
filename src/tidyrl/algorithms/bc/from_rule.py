"""train.clone: a run's first policy is a clone of a rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.bc.bc import cloning_loss
from tidyrl.algorithms.bc.config import BCConfig
from tidyrl.algorithms.common.gradient_step import GradientStep
from tidyrl.algorithms.common.optimisers import Adam
from tidyrl.algorithms.offline.logged_steps import LoggedSteps
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import RESTARTING, Action
from tidyrl.envs.logs.episodes import Episode, Logs
from tidyrl.envs.runner import Transition, play_steps
from tidyrl.envs.task import Task, load_rule
from tidyrl.support.console import say

# The rule plays a tenth as many steps as the run, within these limits. Each is drawn this often.
FEWEST_STEPS, MOST_STEPS, PASSES = 1000, 100_000, 40


def _episodes(spec: EnvSpec, played: Iterable[Transition]) -> Iterator[Episode]:
    """What a rule has played. The last episode of each row may be unfinished."""
    by_episode = defaultdict[int, list[tuple[Transition, int]]](list)
    for transition in played:
        counted = transition.running & ~transition.step.info.get(RESTARTING, np.False_)
        for row in np.flatnonzero(counted).tolist():
            by_episode[int(transition.episodes[row])].append((transition, row))
    for steps in by_episode.values():
        observation = {
            name: np.array([transition.observation[name][row] for transition, row in steps])
            for name in spec.observations
        }
        mask = np.array([transition.action_mask[row] for transition, row in steps])
        discrete = np.array([transition.step.action.discrete[row] for transition, row in steps])
        continuous = np.array([transition.step.action.continuous[row] for transition, row in steps])
        reward = np.array([transition.step.reward[row] for transition, row in steps])
        yield Episode(observation, mask, Action(discrete, spec.action.as_taken(continuous)), reward)


def demonstrate(name: str, task: Task, seed: int, total_steps: int) -> LoggedSteps:
    """Play the rule on training episodes. A function meets the env without its filters."""
    rule: Any = load_rule(task, name, "train.clone")
    is_policy = hasattr(rule, "act")
    rows, steps = task.config.num_envs, min(max(total_steps // 10, FEWEST_STEPS), MOST_STEPS)
    say(f"Cloning {name}, from {steps:,} steps of its play.")
    playing = task if is_policy else task.unfiltered()
    with closing(playing.make("train", rows, seed)) as env:
        policy = rule if is_policy else task.policy_of(rule, env.spec, name)
        played = islice(play_steps(env, policy, max(steps, rows)), -(-steps // rows))
        logs = Logs.of_episodes(
            "train.clone: the rule's play", env.spec, _episodes(env.spec, played)
        )
    return LoggedSteps(logs, () if is_policy else task.config.filters)


def imitate(data: LoggedSteps, setup: Setup) -> None:
    """Fit the policy as algo=bc would. The critic stays as it is."""
    model, rng, size = setup.model, setup.rng("cloning"), BCConfig.minibatch_size
    step = GradientStep(setup.compiler, model, [Adam(model)], partial(cloning_loss, model))
    updates = -(-PASSES * len(data.training) // size)
    for _ in range(16):
        setup.update_normaliser(data.minibatch(size, rng).observation)
    for number in range(updates):
        step(data.minibatch(size, rng), lr=BCConfig.lr * (1 - number / updates))
