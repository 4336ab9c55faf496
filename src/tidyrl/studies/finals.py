"""A search's finals: its best trials and the untuned settings, on seeds that no trial has seen.

The best of many trials was also lucky with its seeds, so only the finals give a score or a verdict.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

from tidyrl.config.layers import experiment_values
from tidyrl.config.overrides import as_tree
from tidyrl.config.presets import EXPERIMENT, GROUPS
from tidyrl.config.yaml_files import read_params, yaml_text
from tidyrl.loading.configs import for_training
from tidyrl.provenance.problem import task_name
from tidyrl.runs.run_folder import SUMMARY, runs_in
from tidyrl.runs.sweep_folder import JobReport
from tidyrl.studies.groups import Group
from tidyrl.studies.search_plan import SearchPlan, as_overrides
from tidyrl.studies.study import contender, problems_of
from tidyrl.studies.sweep import Sweep, raise_failures
from tidyrl.studies.trials import Trial
from tidyrl.studies.verdicts import LEVEL, Verdict, verdict
from tidyrl.support.console import readable, say, silenced
from tidyrl.support.files import digest, read_json, write_atomically, write_json
from tidyrl.support.nested import as_typed, flatten, merge, to_json, unflatten
from tidyrl.tracking.results import result_of_job
from tidyrl.tracking.sweeps import attach_files, log_failed_jobs

UNTUNED = "untuned"
RESULT = "search.json"


def hold_finals(sweep: Sweep, plan: SearchPlan, trials: Sequence[Trial]) -> list[JobReport]:
    sound = [trial for trial in trials if trial.is_complete]
    finalists = sorted(sound, key=lambda trial: trial.rank, reverse=True)[: plan.settings.finalists]
    entrants: dict[str, dict[str, Any]] = {UNTUNED: {}}
    entrants |= {f"trial={trial.number}": trial.params for trial in finalists}
    first = (max(plan.seeds) // 1000 + 1) * 1000
    seeds = list(range(first, first + plan.settings.final_seeds))
    say(f"Finals: the best {len(finalists)} and the untuned settings, on {len(seeds)} fresh seeds.")
    groups, reports = _train(sweep, plan, entrants, seeds)
    leader, result = groups[0], _verdict(groups)
    preset = _write_preset(plan, entrants[leader.label], result)
    trial_steps = sum(trial.steps for trial in trials)
    final_steps = sum(read_json(run.path / SUMMARY)["steps"] for run in runs_in(sweep.folder))
    rows = [_row(group) for group in groups]
    found = {
        "best": leader.settings,
        "score": rows[0]["mean"],
        "best_by": leader.problem.score,
        "verdict": result.text,
        "winner": result.winner,
        "experiment": preset.stem,
        "steps": trial_steps + final_steps,
        "trial_steps": trial_steps,
        "trials": len(trials),
        "final_seeds": seeds,
        "finals": rows,
    }
    write_json(sweep.folder / RESULT, to_json(found))
    attach_files(sweep.run_id, [sweep.folder / RESULT, preset])

    say(f"\n{len(trials)} trials took {trial_steps:,} steps, and the finals {final_steps:,}.")
    say(f"Mean validation {leader.problem.metric} on the fresh seeds:")
    for group, row in zip(groups, rows, strict=True):
        mean = "-" if row["mean"] is None else readable(row["mean"])
        say(f"  {mean:>8}  {group.label} {as_typed(group.settings)}".rstrip())
    say(result.text)
    say(f"The first of them is in {preset}. To use it, write in params.yaml:")
    say(f"  {EXPERIMENT}: {preset.stem}")
    if hiding := sorted(flatten(read_params()).keys() & leader.settings.keys()):
        say(f"Set {', '.join(hiding)} to null there, since params.yaml beats an experiment.")
    return reports


def _train(
    sweep: Sweep, plan: SearchPlan, entrants: Mapping[str, Mapping[str, Any]], seeds: Sequence[int]
) -> tuple[list[Group], list[JobReport]]:
    """Train the finals.

    Returns a group for each entrant, best first. A tie goes to the untuned settings.
    """
    jobs = [plan.job(label, params, seed) for label, params in entrants.items() for seed in seeds]
    reports = [outcome.report for outcome in sweep.run(jobs)]
    log_failed_jobs(sweep.run_id, reports)
    if all(report.status == "failed" for report in reports):
        raise_failures("Every final run failed. The same command retries them:", reports)
    runs = [result_of_job(sweep.folder, report) for report in reports]
    problem, remaining = problems_of(runs)[0], iter(runs)
    groups = [
        Group(problem, _values(params), label, [next(remaining) for _ in seeds])
        for label, params in entrants.items()
    ]
    return sorted(groups, key=Group.standing), reports


def _values(params: Mapping[str, Any]) -> dict[str, Any]:
    return flatten(as_tree(as_overrides(params)))


def _verdict(ranked: Sequence[Group]) -> Verdict:
    """The best finalist against the untuned settings. Each finalist had that chance."""
    tuned = [group for group in ranked if group.label != UNTUNED]
    pair = [group for group in ranked if group.label == UNTUNED or group is tuned[0]]
    return verdict([contender([group], "validation") for group in pair], LEVEL / max(len(tuned), 1))


def _row(group: Group) -> dict[str, Any]:
    scores = group.scores("validation")
    return {
        "name": group.label,
        "overrides": group.settings,
        "mean": float(scores.mean()) if group.is_whole else None,
        "scores": scores.tolist(),
        "misses": group.unmet("validation"),
        "failed": len(group.that_are("failed")),
    }


def _write_preset(plan: SearchPlan, params: Mapping[str, Any], result: Verdict) -> Path:
    """Write the winner as an experiment, with the search's overrides and any experiment that it
    began from.
    """
    with silenced():
        config, in_force, cli_overrides = for_training(
            as_tree([*plan.fixed, *as_overrides(params)])
        )
    base = experiment_values(config.experiment) if config.experiment else {}
    presets = {group: in_force[group] for group in GROUPS if group in in_force}
    values = merge(presets | base, unflatten(cli_overrides))
    values.pop(EXPERIMENT, None)
    stem = config.experiment or task_name(flatten(config.recorded())).rpartition(":")[2]
    comment = f"Found by a search over {', '.join(plan.space)}.\n{fill(result.text, 98)}"
    return write_experiment(re.sub(r"\W", "_", stem).lower() + "_tuned", values, comment)


def write_experiment(stem: str, values: Mapping[str, Any], comment: str) -> Path:
    """Write an experiment. Its name ends with a hash of the values, so no other is replaced."""
    path = Path("conf", EXPERIMENT, f"{stem}_{digest(yaml_text(values))[:4]}.yaml")
    if not path.exists():
        lines = "".join(f"# {line}\n" for line in ["@package _global_", *comment.splitlines()])
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (lines + yaml_text(values)).encode())
    return path
