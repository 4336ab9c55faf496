"""arena: play any Kaiwu agent folder on the episodes that evaluate plays."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tidyrl.config.compose import for_task
from tidyrl.core.errors import UserError
from tidyrl.envs.runner import play_steps
from tidyrl.envs.task import open_task
from tidyrl.envs.vacuum.task import VacuumTask
from tidyrl.evaluation.playing import Baselines
from tidyrl.evaluation.testing import report_on
from tidyrl.kaiwu.remote import RemoteAgent
from tidyrl.runs.output import Output
from tidyrl.support.console import say
from tidyrl.support.nested import merge
from tidyrl.support.project import out_folder


def arena(
    folder: Path,
    cli_overrides: Mapping[str, Any],
    maps: Sequence[str],
    episodes: int | None,
    timeout: float,
) -> None:
    options = {key: value for key, value in (("maps", maps), ("episodes", episodes)) if value}
    config = for_task("vacuum", merge(cli_overrides, {"eval": options}))
    task, out = open_task(config.env, maps=config.eval.maps), out_folder(config.out, "arena")
    if not isinstance(task, VacuumTask):
        raise UserError(f"task={config.task}: the arena plays the vacuum game.")
    env = task.make_unfiltered("test", 1)
    say(f"Running the code in {folder}, with your permissions.")
    with Output(out).claimed() as output, closing(RemoteAgent(folder, env, timeout)) as agent:
        weights = agent.manifest.weights
        held = f"{weights.file}, {weights.origin}" if weights else "no weights"
        say(f"Playing {agent.manifest.agent} with {held}.")
        played = play_steps(env, agent, config.eval.episodes)
        report = report_on(played, task, config, output, Baselines(config.eval))
        output.publish()
    say(f"{report.text()}\nFiles: {out}")
    say(f"The agent took {agent.milliseconds_per_step:.2f} ms a step.")
