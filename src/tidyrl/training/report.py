"""What a finished run tells the user: its figures, and why its score is poor, if it is."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tidyrl.config.limits import algorithm_config
from tidyrl.config.schema import Config
from tidyrl.core.requirements import unmet
from tidyrl.core.results import metric_of, sign_of, with_flags_filled
from tidyrl.core.seeding import stream
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Array
from tidyrl.envs.runner import Transition
from tidyrl.envs.task import Task
from tidyrl.evaluation.constant import best_constant
from tidyrl.evaluation.diagnosis import FEWEST_POINTS, FEWEST_SCORES, Evidence, Played, diagnose
from tidyrl.evaluation.episodes import tabulate
from tidyrl.evaluation.playing import Episodes
from tidyrl.loading.trained import load_model, open_trained
from tidyrl.models.actor import Actor
from tidyrl.provenance.identity import arithmetic_of, promise_of
from tidyrl.runs.history import ACTIVITIES, History
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.console import readable, say, warn

MOST_EPISODES = 16


def say_summary(
    config: Config, run_spec: RunSpec, summary: Mapping[str, Any], history: History, out: Path
) -> None:
    if reason := history.checkpoints[-1].get("stopped_by"):
        say(f"Stopped by {reason}.")
    say(f"Trained {summary['steps']:,} steps at {summary['steps_per_s']:,.0f} steps/s.")
    spent = {name: summary["seconds"].get(name, 0) for name in ACTIVITIES}
    shares = (f"{name} {seconds / sum(spent.values()):.0%}" for name, seconds in spent.items())
    say(f"Time, {arithmetic_of(run_spec)}: {', '.join(shares)}")
    for key, what in summary["adaptations"].items():
        say(f"By {key}, {what}.")
    say(f"Proof: {promise_of(run_spec)}.")
    best = summary["best"]
    figures = ", ".join(f"{name} {readable(value)}" for name, value in best["validation"].items())
    say(f"Best on validation, at step {best['step']:,}: {figures}\nFiles: {out}")
    if missed := unmet(config.train.requirements, best["validation"]):
        warn(f"No checkpoint meets train.require. The closest misses {missed}.")


def say_diagnosis(
    config: Config, out: Path, history: History, best_by: str, factory: Callable[..., Any] | None
) -> None:
    try:
        lines = diagnosis_of(config, out, history, best_by, factory)
    except Exception as error:  # The run is finished, whatever its env makes of a constant action.
        warn(f"The run has no diagnosis: {error}")
    else:
        if lines:
            say("\n  ".join(["Diagnosis (see docs/learning.md):", *lines]))


def diagnosis_of(
    config: Config, out: Path, history: History, best_by: str, factory: Callable[..., Any] | None
) -> list[str]:
    """A line for each finding. Under requirements a low score may be the price of meeting them."""
    score, sign = metric_of(best_by), sign_of(best_by)
    curve = partial(_curve, history.curves)
    training, validation = sign * curve(f"episode/{score}"), sign * curve(f"validation/{score}")
    is_short = len(history.curves) < FEWEST_POINTS or len(training) < FEWEST_SCORES
    if config.train.require or is_short or not len(validation):
        return []
    # The run has only just recorded its source, from the code that it was asked to run.
    with open_trained(replace(config, checkpoint=str(out), trust=True), factory) as trained:
        evidence = Evidence(
            score,
            sign,
            trained.model.spec.action,
            training=training,
            validation=validation,
            returns=curve("episode/return"),
            lengths=curve("episode/length"),
            entropy=curve(f"{config.section}/entropy"),
            explained_variance=curve(f"{config.section}/explained_variance"),
        )
        if (task := trained.task).has_constant_baseline:
            episodes = Episodes("validation", min(config.train.validation_episodes, MOST_EPISODES))
            play = partial(_play, episodes, task, evidence)
            constant = best_constant(task, curve("validation/length").max())
            evidence = replace(
                evidence,
                greedy=play(trained.model),
                constant=play(constant) if constant else None,
                sampled=lambda: play(_last_model(out), stream(config.seed, "diagnosis")),
            )
        findings = diagnose(evidence)
    remedies = _remedies(config, evidence) | algorithm_config(config).remedies(config.model)
    return [finding.with_remedy(remedies) for finding in findings]


def _last_model(out: Path) -> Actor:
    return load_model(RunFolder(out).checkpoint("final"))


def _curve(rows: Sequence[Mapping[str, float]], name: str) -> Array:
    return np.array([row[name] for row in rows if name in row])


def _play(
    episodes: Episodes,
    task: Task,
    evidence: Evidence,
    player: Any,
    rng: np.random.Generator | None = None,
) -> Played | None:
    """Play the episodes. If any lacks the score, they cannot be compared, and give None."""
    ends, on_bounds, values = list[Transition](), 0, 0
    with closing(episodes.play(task, "validation", player, rng)) as played:
        for transition in played:
            if transition.results:
                ends.append(transition)
            if isinstance(player, Actor):
                taken = transition.step.action.continuous[transition.running]
                on_bounds += int(_is_on_a_bound(taken, evidence.action).sum())
                values += taken.size
    scores = with_flags_filled(tabulate(ends, episodes.count))[evidence.score]
    if np.isnan(scores).any():
        return None
    cut_off = sum(int((end.step.truncated & ~end.step.terminated).sum()) for end in ends)
    return Played(evidence.sign * scores, cut_off / episodes.count, on_bounds / max(values, 1))


def _is_on_a_bound(values: Array, spec: ActionSpec) -> Array:
    return (values <= np.array(spec.low, np.float32)) | (values >= np.array(spec.high, np.float32))


def _remedies(config: Config, evidence: Evidence) -> dict[str, str]:
    """The remedies that suit any algorithm, by symptom."""
    remedies = {
        "rising": f"train.total_steps={4 * config.train.total_steps}",
        "overfit": "more varied data, or 'env.observe=[...]' without what names an episode",
    }
    if hasattr(config.env, "max_episode_steps"):
        remedies["time_limit"] = f"env.max_episode_steps={4 * int(evidence.lengths[0])}"
    if "rescale" not in config.env.filters:
        remedies["bounds"] = "'env.filters=[rescale]'"
    return remedies
