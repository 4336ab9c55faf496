"""Grouping a problem's runs by their settings. The unit of evidence is a seed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.requirements import shortfall, unmet
from tidyrl.core.results import mean_reported
from tidyrl.core.step import Array
from tidyrl.runs.result import TRAINING_HASHES, Result, Status
from tidyrl.studies.problems import Problem
from tidyrl.support.nested import as_typed

Split: TypeAlias = Literal["validation", "test"]

# A label shows these only where nothing else tells two groups apart.
_LAST_RESORT = ("task", "train.threads", *TRAINING_HASHES)


@dataclass
class Group:
    problem: Problem
    # By dotted key: the values that tell it from the problem's other groups.
    settings: dict[str, Any]
    label: str
    runs: list[Result] = field(default_factory=list)
    # The seeds that a fuller group has, and this one lacks.
    missing_seeds: list[int] = field(default_factory=list)

    @property
    def seeds(self) -> set[int]:
        return {run.seed for run in self.runs}

    def that_are(self, status: Status) -> list[Result]:
        return [run for run in self.runs if run.status == status]

    @property
    def missing(self) -> int:
        """How many of its runs are missing: seeds that it lacks, and folders that are gone."""
        return len(self.missing_seeds) + len(self.that_are("missing"))

    @property
    def missing_rate(self) -> float:
        """The share of its validation episodes that gave no number."""
        rates = [run.missing_rate(self.problem.metric) for run in self.that_are("finished")]
        return float(np.mean(rates)) if rates else 0.0

    def scores(self, split: Split) -> Array:
        """A score for each seed that has one.

        Runs that share a seed, as under --by, are averaged.
        """
        by_seed = defaultdict(list)
        for run in self.runs:
            if (score := getattr(run, split).get(self.problem.metric)) is not None:
                by_seed[run.seed].append(score)
        return np.array([np.mean(by_seed[seed]) for seed in sorted(by_seed)])

    @property
    def is_whole(self) -> bool:
        """Whether it has scores, and those are not just its survivors'."""
        return bool(self.that_are("finished")) and not (
            self.that_are("failed") or self.missing_rate
        )

    @property
    def is_tested(self) -> bool:
        """Whether every run that has a validation score also has a test score."""
        metric = self.problem.metric
        return all(metric in run.test for run in self.runs if metric in run.validation)

    def required_means(self, split: Split) -> dict[str, float]:
        """The mean over its runs of each required result that all of them have in every episode."""
        runs, means = self.that_are("finished"), {}
        for name in (requirement.name for requirement in self.problem.requirements):
            values = [getattr(run, split).get(name) for run in runs if not run.missing_rate(name)]
            if runs and len(values) == len(runs) and None not in values:
                means[name] = float(np.mean(values))
        return means

    def unmet(self, split: Split) -> str:
        """The requirements that it misses, in words."""
        return unmet(self.problem.requirements, self.required_means(split))

    def standing(self) -> tuple[float, float, float, float]:
        """What ranks the group.

        Lower is better. From the worst: to fail, to lack a number, to miss a requirement.
        """
        scores = self.problem.sign * self.scores("validation")
        failed = len(self.that_are("failed")) / len(self.runs)
        missed_by = shortfall(self.problem.requirements, self.required_means("validation"))
        return (
            failed,
            self.missing_rate,
            missed_by,
            -mean_reported(scores) if len(scores) else np.inf,
        )


def without_superseded(results: Sequence[Result]) -> list[Result]:
    """Drop each run that did not finish, if the same settings and seed were run again."""

    def job(run: Result) -> str:
        return _spelt({**run.settings, "train.threads": None}) or run.name

    latest = {job(run): run for run in sorted(results, key=lambda run: run.began)}
    finished = {(job(run), _spelt(run.hashes)) for run in results if run.status == "finished"}
    return [
        run
        for run in results
        if run.status == "finished"
        or (latest[job(run)] is run and (job(run), _spelt(run.hashes)) not in finished)
    ]


def group_runs(problems: Sequence[Problem], by: Sequence[str] = ()) -> list[list[Group]]:
    """Each problem's groups, best first. A method has the same label on every problem."""
    known = {key for problem in problems for run in problem.runs for key in _values(run)}
    for key in by:
        if key not in known:
            raise UserError(f"--by: the runs have no param {key}. {suggest(key, known)}")
    shown = list(by) or _varied_by_user(problems)
    grouped = [_groups_of(problem, shown, pooled=bool(by)) for problem in problems]
    seed_sets = {frozenset(group.seeds) for groups in grouped for group in groups}
    for groups in grouped:
        for group in groups:
            fuller = (seeds for seeds in seed_sets if seeds > group.seeds)
            group.missing_seeds = sorted(set().union(*fuller) - group.seeds)
    return grouped


def _groups_of(problem: Problem, shown: Sequence[str], pooled: bool) -> list[Group]:
    alike = defaultdict(list)
    for run in sorted(problem.runs, key=lambda run: run.began):
        alike[_spelt(_pick(run, shown))].append(run)
    groups: dict[str, Group] = {}
    for runs in alike.values():
        apart = [] if pooled else _telling_apart(runs)
        for run in _without_repeats(runs):
            # A run that failed before it had hashes goes with the latest that has them.
            like = run if run.hashes else next((r for r in reversed(runs) if r.hashes), run)
            settings = _pick(run, shown) | _pick(like, apart)
            label = _label(settings) or ("default" if shown else "all runs")
            groups.setdefault(_spelt(settings), Group(problem, settings, label)).runs.append(run)
    for group in groups.values():
        group.runs.sort(key=problem.standing)
    return sorted(groups.values(), key=Group.standing)


def _label(settings: Mapping[str, Any]) -> str:
    """A group's label. An experiment goes by its name alone."""
    return as_typed(settings).removeprefix("experiment=")


def _without_repeats(runs: Sequence[Result]) -> list[Result]:
    """Keep only the last of any runs that are alike in settings and seed."""
    keys = ["seed", *_varying(runs)]
    return list({_spelt(_pick(run, keys)): run for run in runs}.values())


def _varied_by_user(problems: Sequence[Problem]) -> list[str]:
    """What names the method, and the keys that vary on one problem under the same presets."""
    everything = [run for problem in problems for run in problem.runs]
    keys = set()
    for problem in problems:
        by_presets = defaultdict(list)
        for run in problem.runs:
            by_presets[_spelt(_pick(run, ("task", "algo", "experiment")))].append(run)
        keys |= {key for runs in by_presets.values() for key in _varying(runs)}
    methods: list[str] = []
    for key in ("experiment", "algo"):
        if _kinds(everything, [*methods, key]) > _kinds(everything, methods):
            methods.append(key)
    return [*methods, *sorted(keys - {*_LAST_RESORT})]


def _kinds(runs: Sequence[Result], keys: Sequence[str]) -> int:
    """Into how many sets these keys part the runs."""
    return len({_spelt(_pick(run, keys)) for run in runs})


def _telling_apart(runs: Sequence[Result]) -> list[str]:
    """As few of the keys of last resort as tell these runs' groups apart."""
    keys: list[str] = []
    hashed = [run for run in runs if run.hashes]
    for key in filter(_varying(runs).__contains__, _LAST_RESORT):
        if _kinds(hashed, [*keys, key]) > _kinds(hashed, keys):
            keys.append(key)
    return keys


def _varying(runs: Sequence[Result]) -> list[str]:
    """The keys, other than the seed, in which these runs differ. An unknown hash is ignored."""
    tables = [_values(run) for run in runs]
    varying = []
    for key in sorted({key for table in tables for key in table} - {"seed"}):
        values = [table.get(key) for table in tables if key in table or key not in TRAINING_HASHES]
        if any(value != values[0] for value in values):
            varying.append(key)
    return varying


def _values(run: Result) -> dict[str, Any]:
    return {**run.settings, **{k: v for k, v in run.hashes.items() if k in TRAINING_HASHES}}


def _pick(run: Result, keys: Sequence[str]) -> dict[str, Any]:
    """The run's values for these keys, without those that are null."""
    values = _values(run)
    return {key: values[key] for key in keys if values.get(key) is not None}


def _spelt(settings: Mapping[str, Any]) -> str:
    return as_typed({key: settings[key] for key in sorted(settings) if settings[key] is not None})
