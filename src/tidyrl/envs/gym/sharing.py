"""Choosing env.workers, from what a step costs and from the cores at hand."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.seeding import stream
from tidyrl.envs.probe import leaving_bad_values, trace
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import PolicyAgent, Runner
from tidyrl.support.console import say

if TYPE_CHECKING:
    from tidyrl.envs.gym.task import GymTask

# In seconds: a message to a worker and its answer, and what workers must save over a run to make
# up for starting them.
MESSAGE, START = 250e-6, 3.0
# A step as quick as this is timed again in more rows, which share the adapter's own time.
_QUICK, _MORE_ROWS = 200e-6, 32
_TRIAL_SECONDS, _TRIAL_STEPS = 0.2, 50


def workers_for(step: float, rows: int, total_steps: int, cores: int) -> int:
    """How many workers pay, beside a trainer that steps a share too.

    `step` is one row's seconds.
    """

    def seconds(workers: int) -> float:
        each = -(-rows // (workers + 1)) * step + workers * MESSAGE
        return total_steps / rows * each + (START if workers else 0)

    return min(range(min(cores, rows)), key=seconds)


def choose_workers(task: "GymTask", total_steps: int, cores: int) -> int:
    """Choose a number of workers. Only a well-behaved env that a worker plays alike gets any."""
    traits, rows = task.traits, task.config.num_envs
    has_own_way = traits.shares_state or traits.starts_processes or task.is_batched
    if min(cores, rows) < 2 or has_own_way or traits.not_replayable:
        return 0
    with closing(task.make_unfiltered("train", 1)) as env:
        if not workers_for(step := _time_step(env), rows, total_steps, cores):
            return 0
        seen = trace(env)
    if step < _QUICK:
        with closing(task.make_unfiltered("train", min(rows, _MORE_ROWS))) as env:
            step = _time_step(env)
    workers = workers_for(step, rows, total_steps, cores)
    if workers and (trouble := _trouble_in_worker(task, seen)):
        say(f"The envs stay in this process. In a worker, {trouble}.")
        return 0
    return workers


def _time_step(env: Env) -> float:
    """Time one row's step in seconds, with its share of the resets."""
    runner, rows = Runner(env), np.arange(env.num_envs)
    agent = PolicyAgent(RandomPolicy(env.spec.action), len(rows), stream(0, "probe"))
    with leaving_bad_values():
        runner.start(rows >= 0, rows)
        runner.clock.start()
        for transition in islice(runner.play(agent), _TRIAL_STEPS):
            if transition.results:
                runner.start(transition.step.done, rows)
                runner.clock.lap("env")
            if runner.clock.seconds["env"] > _TRIAL_SECONDS:
                break
    return runner.clock.seconds.get("env", 0) / max(runner.steps, 1)


def _trouble_in_worker(task: "GymTask", seen: list[int]) -> str | None:
    """Say why a worker cannot play the env, if it cannot.

    A worker imports the env afresh, and so misses what a script has registered or changed.
    """
    apart = replace(task, config=replace(task.config, workers=1, trainer_share=False))
    try:
        with closing(apart.make_unfiltered("train", 1)) as env:
            return None if trace(env) == seen else "they would play other episodes"
    except Exception as error:
        return f"they cannot be made: {str(error).splitlines()[0]}"
