"""record: play training episodes with a checkpoint or a rule, and save them as a Minari dataset."""

import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tidyrl.config.schema import Config
from tidyrl.core.results import episode_record, means_of
from tidyrl.core.seeding import stream
from tidyrl.envs.capabilities import WithSpaces, spaces_of
from tidyrl.envs.filters.filtered_env import FilteredEnv
from tidyrl.envs.function_policy import load_function
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import Task, open_task
from tidyrl.evaluation.episodes import ROWS, counted
from tidyrl.evaluation.playing import as_policy, baseline
from tidyrl.evaluation.recording import TapedEnv, dataset_id, list_namespace, write_dataset
from tidyrl.loading.trained import open_trained, ready
from tidyrl.runs.output import Output
from tidyrl.support.console import readable, say
from tidyrl.support.progress import Progress
from tidyrl.support.project import out_folder


def record(config: Config, factory: Callable[..., Any] | None = None) -> Path:
    """Save training episodes as a dataset.

    The episodes are never those of validation or test, on which a clone is judged.
    """
    config.env.check_playable()
    name, out = config.policy or "policy", out_folder(config.out, "record")
    title = dataset_id(out)
    player = load_function(name, "policy") if ":" in name else None
    opened = open_trained(config, factory, same_data=True) if config.checkpoint else nullcontext()
    with Output(out).claimed() as output:
        output.check_free("record", ["data"])
        with opened as trained:
            task = trained.task if trained else ready(open_task(config.env))
            if trained and not config.policy:
                checkpoint = trained.checkpoint
                name, player = f"step {checkpoint.step} of run {checkpoint.run_id}", trained.model
            player = baseline(name, task, "policy") if player is None else player
            steps, score = _play(config, task, name, player, output.staging("record"), title)
        output.publish()
    list_namespace(title)
    say(f"Recorded {config.record.episodes:,} episodes of {name}: {steps:,} steps.")
    say(f"Their mean {task.score} is {readable(score)}. Files: {out}")
    return out


def _play(
    config: Config, task: Task, name: str, player: Any, folder: Path, title: str
) -> tuple[int, float]:
    count, seed = config.record.episodes, config.seed
    task = replace(task, config=task.config.with_whole_episodes())
    filters = task.config.filters if hasattr(player, "act") else ()
    own_spaces = spaces_of(task)
    registration = task.registration() if isinstance(task, WithSpaces) else None
    taped = TapedEnv(task.make_unfiltered("train", task.rows(min(count, ROWS)), seed))
    rng = None if config.record.greedy else stream(seed, "recording")
    with (
        closing(FilteredEnv(taped, filters, "train", seed)) as env,
        Progress(f"Playing {name}", count, "episodes") as progress,
    ):
        played = play_steps(env, as_policy(player, task, env.spec, name, seed), count, rng)
        takes = taped.in_order(counted(played, progress))
        steps = write_dataset(
            folder, takes, taped.spec, own_spaces, seed, title, name, registration
        )
    return steps, means_of(episode_record(taped.results, prefix="")).get(task.score, math.nan)
