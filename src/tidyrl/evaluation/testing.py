"""Playing the test episodes with a policy and its baselines, and reporting on them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from tidyrl import builtin
from tidyrl.config.limits import check_result
from tidyrl.config.schema import Config, EvalConfig
from tidyrl.core.results import with_flags_filled
from tidyrl.core.seeding import stream
from tidyrl.envs.capabilities import WithAgents, game_against, hash_maps
from tidyrl.envs.drawing import episode_frames
from tidyrl.envs.function_policy import load_function
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import Transition
from tidyrl.envs.task import Task, open_task
from tidyrl.evaluation.behaviour import (
    EPISODES,
    RANKED_INPUTS,
    STEPS_FILE,
    plot_influence,
    plot_steps,
    step_rows,
)
from tidyrl.evaluation.constant import Constant
from tidyrl.evaluation.episodes import tabulate, warn_of_missing
from tidyrl.evaluation.influence import influence_of
from tidyrl.evaluation.logbook import Logbook
from tidyrl.evaluation.pictures import plot_learning, write_replay
from tidyrl.evaluation.playing import (
    ONE_PERIOD,
    Baselines,
    Episodes,
    baseline,
    clusters_of,
    replays_data,
)
from tidyrl.evaluation.replays import Repeater, Replays
from tidyrl.evaluation.report import PICTURES, Evaluation, Report
from tidyrl.evaluation.statistics import score_of
from tidyrl.loading.configs import for_checkpoint
from tidyrl.loading.trained import open_trained, ready
from tidyrl.models.actor import Actor
from tidyrl.runs.output import Output
from tidyrl.support.console import say, warn
from tidyrl.support.files import write_csv
from tidyrl.support.progress import Progress
from tidyrl.support.project import out_folder
from tidyrl.tracking.attachments import log_evaluation
from tidyrl.tracking.refs import find_checkpoint
from tidyrl.user_code.plugins import load_named


def evaluate(config: Config, factory: Callable[..., Any] | None = None) -> Evaluation:
    if own := builtin.command_of(config.env.kind, "evaluate"):
        evaluation: Evaluation = load_named(own, "task")(config)
        return evaluation
    settings, baselines, name = config.eval, Baselines(config.eval), config.policy or "policy"
    # It is today's function, even if the checkpoint has an older copy of its module.
    player = load_function(name, "policy") if ":" in name else None
    if settings.by:
        check_result("eval.by", settings.by, config.env)
    opponent = _opponent(config, factory)
    opened = open_trained(config, factory, same_data=True) if config.checkpoint else nullcontext()
    with Output(out_folder(config.out, "evaluate")).claimed() as output:
        with opened as trained:
            checkpoint = trained.checkpoint if trained else None
            if checkpoint:
                what = f"{name} in the env" if config.policy else f"step {checkpoint.step:,}"
                say(f"Evaluating {what} of run {checkpoint.run_id}")
            task = _test_task(config, trained.task if trained else None, opponent)
            if player is None:
                model = trained.model if trained and not config.policy else None
                player = baseline(name, task, "policy") if model is None else model
            baselines.check(task)
            rng = None if settings.greedy else stream(config.seed, "evaluation")
            logbook = Logbook(EPISODES, reads_data := replays_data(config.env, checkpoint))
            with closing(_test_episodes(config).play(task, name, player, rng, logbook)) as played:
                report = report_on(played, task, config, output, baselines, player, logbook)
        if checkpoint and checkpoint.has_history and not config.policy:
            picture = output.staging("evaluate") / PICTURES / "learning.png"
            plot_learning(picture, checkpoint.history().curves, report.score)
        files = output.publish()
        if trained and settings.env == "current":
            changes = "; ".join(trained.changes) or "nothing"
            say(f"In today's env and data (eval.env=current). Changed since training: {changes}.")
        caveats = [ONE_PERIOD] if reads_data else []
        say("\n".join([report.text(), *caveats, f"Files: {output.path}"]))
        as_recorded = bool(trained and not trained.changes and settings.env == "recorded")
        params = config.plain("task", "env", "eval", "policy")
        plain = as_recorded and settings.greedy and not (settings.maps or _is_own_match(settings))
        log_evaluation(checkpoint, params, report.metrics, output.path, files, plain)
    return Evaluation(
        report.metrics, report.tables["policy"], output.path, plain and not config.policy
    )


def replay_test(config: Config) -> dict[str, Any]:
    """A checkpoint's own figures, as metrics.json has them. Nothing is written or logged."""
    settings, opponent = config.eval, _opponent(config, None)
    with open_trained(config, same_data=True) as trained:
        task = _test_task(config, trained.task, opponent)
        rng = None if settings.greedy else stream(config.seed, "evaluation")
        with closing(_test_episodes(config).play(task, "policy", trained.model, rng)) as played:
            table = with_flags_filled(tabulate(played, settings.episodes))
    return Report(
        {"policy": table}, score_of([table], task.score), task.rates, (), settings
    ).metrics


def _test_task(config: Config, trained_on: Task | None, opponent: Any) -> Task:
    settings, task = config.eval, trained_on or ready(open_task(config.env))
    task = open_task(task.config, task.folder, task.factory, settings.maps, task.traits)
    if settings.maps:
        hash_maps(task)  # which refuses a malformed one
    if _is_own_match(settings):
        opening = settings.opening(bool(settings.opponent_ref))
        task = game_against(task, opponent, f"eval.opponent={settings.opponent}", opening)
        say(f"Against {settings.opponent or 'env.opponents'}, after {opening} random moves.")
    return task


def _is_own_match(settings: EvalConfig) -> bool:
    return bool(settings.opponent or settings.opening_moves)


def _opponent(config: Config, factory: Callable[..., Any] | None) -> Any:
    name = config.eval.opponent
    if ref := config.eval.opponent_ref:
        find_checkpoint(ref, "eval.opponent")
        theirs = for_checkpoint({"checkpoint": ref, "trust": config.trust}, "eval").config
        with open_trained(theirs, factory) as trained:
            return trained.model
    return name and (RandomPolicy if name == "random" else load_function(name, "eval.opponent"))


def _test_episodes(config: Config) -> Episodes:
    return Episodes("test", config.eval.episodes, seed=config.seed)


def report_on(
    played: Iterable[Transition],
    task: Task,
    config: Config,
    output: Output,
    baselines: Baselines,
    player: Any = None,
    logbook: Logbook | None = None,
) -> Report:
    """Play the baselines on the same episodes, and stage the report and the replays."""
    output.check_free("evaluate", ("metrics.json", "episodes.csv", STEPS_FILE))
    settings, replays = config.eval, Replays(task.score, config.eval.worst_replays)
    tables = {"policy": with_flags_filled(tabulate(replays.listen(played), settings.episodes))}
    warn_of_missing(tables["policy"], warn)
    logbooks = {"policy": logbook} if logbook else {}
    for name, other in baselines.of(task, tables["policy"]["length"].max()).items():
        if isinstance(other, Constant):
            say(f"The baseline {name} always takes the action {other.in_words()}.")
        elif other is not RandomPolicy:
            logbooks[name] = Logbook(EPISODES)
        tables[name] = _test_episodes(config).results(task, name, other, logbook=logbooks.get(name))
    required = [
        requirement
        for requirement in config.train.requirements
        if requirement.name in tables["policy"]
    ]
    clusters = clusters_of(tables["policy"], logbook or Logbook(), settings.by)
    score = score_of(tables.values(), task.score)
    report = Report(tables, score, task.rates, task.losses, settings, required, clusters)
    (pictures := output.staging("evaluate") / PICTURES).mkdir()
    if logbook:
        write_csv(pictures.parent / STEPS_FILE, step_rows(logbooks))
    if logbook and settings.explain and (sizes := _explain(task, player, logbooks, pictures)):
        report.metrics["influence"] = sizes
    report.write(out := output.staging("evaluate"))
    if settings.replay:
        ranked = enumerate(replays.worst, start=1)
        worst = {f"worst_{rank}_episode_{replay.episode}": replay for rank, replay in ranked}
        failures: set[str] = set()
        with Progress("Drawing replays", 1 + len(worst), "GIFs") as progress:
            for name, replay in {"replay": replays.first, **worst}.items():
                seen_as = task if player is None or hasattr(player, "act") else task.unfiltered()
                frames = episode_frames(
                    seen_as, "test", Repeater(replay), replay.episode, failures.add
                )
                write_replay(out / PICTURES / f"{name}.gif", frames)
                progress.done += 1
        for reason in failures:
            warn(f"There is no GIF, because the env could not draw. {reason}")
    return report


def _explain(
    task: Task, player: Any, logbooks: Mapping[str, Logbook], pictures: Path
) -> dict[str, float]:
    """Draw both plots, and return the most influential inputs. Only one agent's model has any."""
    own, sizes = logbooks["policy"], {}
    if isinstance(player, Actor) and not isinstance(task, WithAgents):
        influence = influence_of(player, own.decisions(), own.spec, task.config.filters)
        sizes = {k: v for k, v in islice(influence.sizes.items(), RANKED_INPUTS) if v}
        plot_influence(pictures / "inputs.png", influence)
    plot_steps(pictures / "steps.png", logbooks, list(sizes))
    return sizes
