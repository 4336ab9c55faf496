"""Choosing env.workers, from what a step costs and from the cores at hand."""

from contextlib import closing
from dataclasses import replace

from tidyrl.envs.gym.task import GymTask
from tidyrl.envs.probe import leaving_bad_values, play_at_random, trace
from tidyrl.support.console import say

# In seconds: what the adapter adds to a step of one row, a message to a worker and its answer, and
# what workers must save over a run to make up for starting them.
ADAPTER, MESSAGE, START = 15e-6, 250e-6, 3.0
_TRIAL_SECONDS, _TRIAL_STEPS = 0.2, 200


def workers_for(step: float, rows: int, total_steps: int, cores: int) -> int:
    """Beside a trainer that steps a share too. `step` is the seconds of one row's."""

    def seconds(workers: int) -> float:
        each = -(-rows // (workers + 1)) * step + workers * MESSAGE
        return total_steps / rows * each + START * bool(workers)

    return min(range(min(cores, rows)), key=seconds)


def choose_workers(task: GymTask, total_steps: int, cores: int) -> int:
    """Only for a well-behaved env, and only if a worker is seen to play it as this process does."""
    habits, rows = task.habits, task.config.num_envs
    has_own_way = habits.shares_state or habits.starts_processes or task.is_batched
    if min(cores, rows) < 2 or has_own_way or habits.not_replayable:
        return 0
    workers = 0
    with closing(task.bare("train", 1)) as env, leaving_bad_values():
        played = play_at_random(env, _TRIAL_SECONDS, _TRIAL_STEPS, _TRIAL_STEPS)
        step = played.seconds / max(len(played.rewards), 1) - ADAPTER
        workers = workers_for(step, rows, total_steps, cores)
        seen = trace(env) if workers else None
    if workers and (trouble := _trouble_in_worker(task, seen)):
        say(f"The envs stay in this process. In a worker, {trouble}.")
        return 0
    return workers


def _trouble_in_worker(task: GymTask, seen: list[int] | None) -> str | None:
    """A worker imports the env afresh, and so misses what a script has registered or changed."""
    apart = replace(task, config=replace(task.config, workers=1, trainer_share=False))
    try:
        with closing(apart.bare("train", 1)) as env:
            return None if trace(env) == seen else "they would play other episodes"
    except Exception as error:
        return f"they cannot be made: {str(error).splitlines()[0]}"
