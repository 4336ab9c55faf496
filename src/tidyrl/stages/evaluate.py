"""evaluate: play the test episodes, and report on them."""

from collections.abc import Iterable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from tidyrl.config.schema import Config
from tidyrl.core.console import say
from tidyrl.core.errors import UserError
from tidyrl.core.protocols import Env, Policy
from tidyrl.core.seeding import stream
from tidyrl.core.settings import load_named
from tidyrl.core.spec import EnvSpec
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.task import Task, open_task
from tidyrl.evaluation.episodes import ROWS, Moment, moments, play, tabulate
from tidyrl.evaluation.function_policy import FunctionPolicy
from tidyrl.evaluation.pictures import plot_learning, write_replay
from tidyrl.evaluation.replays import Recording, Repeater
from tidyrl.evaluation.report import PICTURES, Report
from tidyrl.runs.attachments import log_evaluation
from tidyrl.runs.workspace import fresh_folder
from tidyrl.stages.trained import open_trained


def evaluate(config: Config) -> dict[str, Any]:
    """Returns what it wrote to metrics.json."""
    out, settings = Path(config.out or fresh_folder("evaluate")), config.eval
    with open_trained(config) if config.checkpoint else nullcontext() as trained:
        if trained:
            say(f"Evaluating step {trained.checkpoint.step:,} of run {trained.checkpoint.run_id}")
        task = trained.task if trained else open_task(config.env)
        with closing(_test_env(task, config)) as env:
            if trained and not config.policy:
                trained.check_fit(env.spec)
                policy: Policy = trained.model
            else:
                policy = _named_policy(str(config.policy), env.spec, task, config.seed)
            rng = None if settings.greedy else stream(config.seed, "evaluation")
            metrics = report_on(moments(env, policy, settings.episodes, rng), task, config, out)
    checkpoint = trained.checkpoint if trained else None
    if checkpoint and not config.policy:
        plot_learning(out / PICTURES / "learning.png", checkpoint.history(), task.score)
    log_evaluation(checkpoint, config.plain("task", "env", "eval", "policy"), metrics, out)
    return metrics


def report_on(played: Iterable[Moment], task: Task, config: Config, out: Path) -> dict[str, Any]:
    """Play the baselines on the same episodes, and write the report and the replays."""
    settings, recording = config.eval, Recording(task.score, config.eval.worst_replays)
    tables = {"policy": tabulate(recording.listen(played), settings.episodes)}
    if settings.baselines:
        with closing(_test_env(task, config)) as env:
            for name, baseline in baselines(task, env.spec, config.seed).items():
                tables[name] = play(env, baseline, settings.episodes)
    report = Report(tables, task.score, task.rates, task.losses, settings.maps)
    report.write(out)
    if settings.replay:
        ranked = enumerate(recording.worst, start=1)
        worst = {f"worst_{rank}_episode_{each.episode}": each for rank, each in ranked}
        for name, replay in {"replay": recording.first, **worst}.items():
            frames = task.frames("test", Repeater(replay), settings.maps, replay.episode)
            write_replay(out / PICTURES / f"{name}.gif", frames)
    say(f"{report.text()}\nFiles: {out}")
    return report.metrics


def _test_env(task: Task, config: Config) -> Env:
    return task.make("test", min(config.eval.episodes, ROWS), maps=config.eval.maps)


def baselines(task: Task, spec: EnvSpec, seed: int) -> dict[str, Policy]:
    scripted = task.scripted()
    return {"random": RandomPolicy(spec.action, seed)} | (
        {"scripted": scripted} if scripted else {}
    )


def _named_policy(name: str, spec: EnvSpec, task: Task, seed: int) -> Policy:
    if ":" in name:
        return FunctionPolicy(load_named(name, "policy"), spec)
    known = baselines(task, spec, seed)
    if name not in known:
        raise UserError(f"policy={name}: use {', '.join(known)} or my_module:function.")
    return known[name]
