"""evaluate: estimate a policy's return from the test logs, and report it as an estimate."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.algorithms.offline.logged_steps import filtered
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.step import Action, Array
from tidyrl.envs.capabilities import WithLogs
from tidyrl.envs.logs.episodes import Logs
from tidyrl.evaluation.behaviour import EPISODES, STEPS_FILE
from tidyrl.evaluation.offline.estimate import Estimate, GreedyPolicy, Interval, estimate
from tidyrl.evaluation.pictures import new_axes, plot_learning
from tidyrl.evaluation.report import PICTURES, Evaluation
from tidyrl.exporters.policy_onnx import describe
from tidyrl.loading.trained import Trained, open_trained
from tidyrl.provenance.data import changed_data, still_read
from tidyrl.release.model_card import Row, Scores
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import data_of
from tidyrl.support.console import readable, say
from tidyrl.support.files import write_csv, write_json
from tidyrl.support.project import out_folder
from tidyrl.tracking.attachments import fullest_test, log_evaluation

ESTIMATED, LOGGED = "estimated_return", "logged_return"
CAVEAT = "An estimate holds only if the logs have all that the actions were chosen by."


def evaluate(config: Config) -> Evaluation:
    if config.policy or not config.eval.greedy:
        raise UserError("On logs, evaluate takes a checkpoint, and estimates its greedy policy.")
    with Output(out_folder(config.out, "evaluate")).claimed() as output:
        output.check_free("evaluate", ("metrics.json", "episodes.csv", STEPS_FILE))
        with open_trained(config, same_data=True) as trained:
            checkpoint, logs = trained.checkpoint, logs_of_run(trained)
            say(f"Estimating step {checkpoint.step:,} of run {checkpoint.run_id}")
            result = estimate_of(trained, config)
            write_csv((out := output.staging("evaluate")) / STEPS_FILE, list(_steps(trained)))
        test = logs.splits["test"]
        table = {"episode": test, "length": logs.lengths[test], LOGGED: logs.returns(test)}
        metrics = {"episodes": len(test), **figures_of(result), "verdict": result.verdict()}
        metrics |= {"cannot_tell": result.doubt} if result.doubt else {}
        write_json(out / "metrics.json", metrics)
        write_csv(out / "episodes.csv", list(_rows(table)))
        (out / PICTURES).mkdir()
        _plot_estimate(out / PICTURES / "scores.png", result, table[LOGGED])
        curves = checkpoint.history().curves if checkpoint.has_history else []
        plot_learning(out / PICTURES / "learning.png", curves, trained.task.score)
        files = output.publish()
        say("\n".join([*in_words(result, len(test)), f"Files: {output.path}"]))
        is_plain = not trained.changes and config.eval.env == "recorded"
        numbers = {key: value for key, value in metrics.items() if not isinstance(value, str)}
        params = config.plain("task", "env", "eval", "policy")
        log_evaluation(checkpoint, params, numbers, output.path, files, is_plain)
    return Evaluation(metrics, table, output.path, is_test_score=False)


def logs_of_run(trained: Trained) -> Logs:
    assert isinstance(trained.task, WithLogs)
    return trained.task.logs()


def estimate_of(trained: Trained, config: Config) -> Estimate:
    if change := _resplit_by(trained, config):
        return Estimate(doubt=f"{change} changed, so it may have trained on today's test episodes")
    return estimate(trained.model.cpu(), logs_of_run(trained), config.env.filters, config.seed)


def _resplit_by(trained: Trained, config: Config) -> str | None:
    """What may have moved episodes from training to test since the run, if anything."""
    then, now = trained.checkpoint.config["env"], config.plain("env")["env"]
    logs = logs_of_run(trained)
    is_by_time = logs.is_series or now["split"] == "time"
    if now["test_share"] > then["test_share"]:
        return "env.test_share has"
    if now["split"] != then["split"] and not logs.is_series:
        return "env.split has"
    if now["columns"]["episode"] != then["columns"]["episode"]:
        return "env.columns.episode has"
    has_changed = changed_data(still_read(data_of(trained.checkpoint), config.env))
    if has_changed and not (logs.ids or is_by_time):
        return "the logs, which do not name their episodes, have"
    return None


def figures_of(result: Estimate) -> dict[str, float]:
    figures = {f"{name}_rate": share for name, share in result.shares.items()}
    for name, interval in ((LOGGED, result.logged), (ESTIMATED, result.interval)):
        for key, value in zip(("mean", "ci95_low", "ci95_high"), interval or (), strict=False):
            figures[f"{name}_{key}"] = value
    return figures


def in_words(result: Estimate, episodes: int) -> list[str]:
    lines = [f"The {episodes:,} test episodes in the logs earned {result.logged}."]
    lines = lines if result.logged else []
    if not result.interval:
        return [*lines, f"tidyrl cannot tell what the policy would earn: {result.doubt}."]
    estimated = f"The policy's estimated return is {result.interval}: {result.verdict()}."
    return [*lines, estimated, CAVEAT]


def card_scores(trained: Trained) -> list[Scores]:
    metrics, _ = fullest_test(trained.checkpoint)
    return (
        [scores_of(metrics, "from the test logs")] if metrics else [scores_of({}, "not yet known")]
    )


def scores_of(figures: Mapping[str, Any], title: str) -> Scores:
    rows = []
    for name, key in (("this model, estimated", ESTIMATED), ("the logs, as earned", LOGGED)):
        if f"{key}_mean" in figures:
            low, high = (readable(figures[f"{key}_ci95_{end}"]) for end in ("low", "high"))
            rows.append(Row(name, readable(figures[f"{key}_mean"]), f" (95%: {low} to {high})", []))
        else:
            rows.append(Row(name, "unknown", "", []))
    return Scores(title, ESTIMATED, rows, ["This model has never been played.", CAVEAT])


def _rows(table: Mapping[str, Array]) -> Iterator[dict[str, Any]]:
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        yield dict(zip(table, values, strict=True))


def _steps(trained: Trained) -> Iterator[dict[str, Any]]:
    """The first test episodes, with the policy's action beside the logged one."""
    logs, filters = logs_of_run(trained), trained.task.config.filters
    episodes = logs.splits["test"][:EPISODES]
    rows, lengths, seen = logs.rows_of(episodes), logs.lengths[episodes], filtered(logs, filters)
    chosen = GreedyPolicy(trained.model, logs, filters).in_env(
        seen.seen(rows), seen.action_mask[rows]
    )
    table = {
        "episode": np.repeat(episodes, lengths),
        "step": rows - np.repeat(logs.starts[episodes], lengths),
        **_actions(logs, logs.taken(rows), "logged"),
        "logged_reward": logs.reward[rows],
        **_actions(logs, chosen, "policy"),
    }
    return _rows(table)


def _actions(logs: Logs, action: Action, whose: str) -> dict[str, Array]:
    spec = logs.spec.action
    taken = describe(logs.spec).actions(
        action.discrete + np.array(spec.start, int), action.continuous
    )
    columns = np.hstack(
        [array.reshape(len(action.discrete), -1) for array in taken.values()]
        if isinstance(taken, dict)
        else [taken.reshape(len(taken), -1)]
    )
    names = [f"{whose}_{name}" for name in logs.action_names()]
    return dict(zip(names, columns.T, strict=True))


def _plot_estimate(path: Path, result: Estimate, returns: Array) -> None:
    figure, axes = new_axes(f"The policy: {result.verdict()}", "return", "logged test episodes")
    axes.hist(returns, bins=30, color="lightgray")
    shown: dict[str, tuple[Interval | None, str]] = {
        "the logs' mean": (result.logged, "tab:gray"),
        "the policy's, estimated": (result.interval, "C0"),
    }
    for name, (interval, colour) in shown.items():
        if interval:
            axes.axvspan(interval.low, interval.high, color=colour, alpha=0.25)
            axes.axvline(interval.mean, color=colour, label=f"{name}: {interval}")
    if result.logged:
        figure.legend(frameon=False, loc="outside lower center")
    figure.savefig(path)
