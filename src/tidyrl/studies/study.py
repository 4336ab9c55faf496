"""A comparison: each problem's groups and verdicts, and the same across problems."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.results import MISSING_RATE, check_ranks_runs, metric_of
from tidyrl.core.step import Array
from tidyrl.provenance.problem import problem_settings
from tidyrl.runs.result import Result
from tidyrl.studies.aggregate import interquartile_mean
from tidyrl.studies.groups import Group, Split, group_runs, without_superseded
from tidyrl.studies.problems import Problem, split_into_problems
from tidyrl.studies.verdicts import Contender, Verdict, levels, verdict
from tidyrl.support.nested import as_typed

# By a problem's name: the scores that count as 0 and as 1.
References = Mapping[str, tuple[float, float]]


@dataclass
class Ranking:
    """One problem's groups in order, and the verdicts on them."""

    problem: Problem
    groups: list[Group]  # best first
    verdicts: dict[Split, Verdict]
    # The scores that count as 0 and as 1 across problems.
    references: dict[Split, tuple[float, float]] = field(default_factory=dict)


@dataclass
class Method:
    """The groups of one label, on every problem."""

    label: str
    groups: list[Group]
    # Normalised, for each problem.
    scores: dict[Split, list[Array]]


@dataclass
class Study:
    rankings: list[Ranking]
    # Those that were run on every problem, best first. One problem has none.
    methods: list[Method]
    verdicts: dict[Split, Verdict]
    normalisation: str
    # A line for each run that failed, has not finished or is missing.
    absences: list[str]


def study_of(
    results: Sequence[Result],
    by: Sequence[str] = (),
    metric: str | None = None,
    same: Sequence[str] = (),
    references: References | None = None,
) -> Study:
    results = without_superseded(results)
    problems = problems_of([run for run in results if run.settings], metric, same)
    level, level_across = levels(len(problems))
    rankings = [
        Ranking(problem, groups, _verdicts([[group] for group in groups], level))
        for problem, groups in zip(problems, group_runs(problems, by), strict=True)
    ]
    absences = [
        *(_absence(run) for run in results if not run.settings),
        *(line for ranking in rankings for line in _absences(ranking, len(rankings) > 1)),
    ]
    if len(rankings) == 1:
        return Study(rankings, [], rankings[0].verdicts, "", absences)
    normalisation = _set_references(rankings, references)
    methods, left_out = _methods(rankings)
    unranked = Verdict("No group has a score on every problem, so none is ranked across them.")
    verdicts: dict[Split, Verdict] = {"validation": unranked}
    if methods:
        verdicts = _verdicts([method.groups for method in methods], level_across)
    return Study(rankings, methods, verdicts, normalisation, absences + left_out)


def problems_of(
    results: Sequence[Result], metric: str | None = None, same: Sequence[str] = ()
) -> list[Problem]:
    """Sort runs into problems.

    By default each run's score is the one that picked its checkpoint.
    """
    if not (finished := [run for run in results if run.status == "finished"]):
        raise UserError("None of these runs has finished, so there is nothing to compare.")
    if metric:
        score = _validated_by_all(finished, metric)
        return split_into_problems([replace(run, score=score) for run in results], same)
    own_returns = defaultdict(set)
    for run in finished:
        check_ranks_runs(run.score)
        own_returns[_env_of(run)].add(run.validation.get("return"))

    def score_of(run: Result) -> str | None:
        """A run's score. Wrappers give it only for as long as the env's own return never varies."""
        if run.scored_by_wrappers and len(own_returns[_env_of(run)]) > 1:
            return "return"
        return run.score or run.settings.get("train.best_by")

    return split_into_problems([replace(run, score=score_of(run)) for run in results], same)


def _env_of(run: Result) -> str:
    return as_typed(dict(sorted(problem_settings(run.settings, "return").items())))


def _validated_by_all(finished: Sequence[Result], metric: str) -> str:
    shared = set.intersection(
        *({name.removesuffix(MISSING_RATE) for name in run.validation} for run in finished)
    )
    metric = metric.replace("validation/", "")
    if metric_of(metric) not in shared:
        metric = metric.removesuffix("_mean").removesuffix("_rate")
    if (name := metric_of(metric)) not in shared:
        raise UserError(f"--metric: not every run validated {name!r}. {suggest(name, shared)}")
    return metric


def _verdicts(ranked: Sequence[Sequence[Group]], level: float) -> dict[Split, Verdict]:
    """The verdicts on validation and on test.

    `ranked` has each contender's groups. The test's verdict is on validation's choice.
    """
    is_tested = all(group.is_tested for groups in ranked for group in groups)
    splits: list[Split] = ["validation", "test"] if is_tested else ["validation"]
    return {
        split: verdict([contender(groups, split) for groups in ranked], level) for split in splits
    }


def contender(groups: Sequence[Group], split: Split) -> Contender:
    failed = sum(len(group.that_are("failed")) for group in groups)
    lacking = np.mean([group.missing_rate for group in groups])
    missed = " and ".join(filter(None, (group.unmet(split) for group in groups)))
    flaw = f"misses {missed}" if missed else ""
    if lacking:
        flaw = f"lacks a number in {lacking:.0%} of its episodes"
    if failed:
        flaw = f"failed in {failed} of {sum(len(group.runs) for group in groups)} runs"
    return Contender(
        groups[0].label,
        [group.problem.sign * group.scores(split) for group in groups],
        flaw,
        unfinished=sum(len(group.that_are("unfinished")) for group in groups),
        missing=sum(group.missing for group in groups),
    )


def _absence(run: Result) -> str:
    what = "failed" if run.status == "failed" else f"is {run.status}"
    return f"{run.name} {what}{f': {run.cause}' if run.cause else ''}"


def _absences(ranking: Ranking, name_problem: bool) -> list[str]:
    lines = []
    for group in ranking.groups:
        where = f"{group.label} on {ranking.problem.name}" if name_problem else group.label
        for run in sorted(group.runs, key=lambda run: run.seed):
            if run.status != "finished":
                lines.append(_absence(replace(run, name=f"Seed {run.seed} of {where}")))
        lines += [f"Seed {seed} of {where} is missing" for seed in group.missing_seeds]
    return lines


def _set_references(rankings: Sequence[Ranking], given: References | None) -> str:
    """Set the scores that count as 0 and 1 on each problem, and return that rule in words."""
    names = [ranking.problem.name for ranking in rankings]
    for ranking in rankings:
        problem = ranking.problem
        if given is not None and problem.name not in given:
            raise UserError(f"--reference: give scores for each of {', '.join(map(repr, names))}.")
        if given is not None and problem.sign * np.diff(given[problem.name]) <= 0:
            raise UserError(f"--reference: for {problem.name}, give the worse score first.")
        for split in ranking.verdicts:
            scores = np.concatenate([group.scores(split) for group in ranking.groups])
            if given is not None:
                ranking.references[split] = given[problem.name]
            elif len(scores):
                ends = float(scores.min()), float(scores.max())
                ranking.references[split] = ends if problem.sign > 0 else ends[::-1]
    if given is not None:
        return "Each problem's scores are normalised so that its reference scores are 0 and 1."
    return "Each problem's scores are normalised so that its worst seed is 0 and its best is 1."


def _methods(rankings: Sequence[Ranking]) -> tuple[list[Method], list[str]]:
    """The methods, best first, and a line for each that lacks a problem."""
    tables = [{group.label: group for group in ranking.groups} for ranking in rankings]
    methods, left_out = [], []
    for label in dict.fromkeys(label for table in tables for label in table):
        lacking = [
            ranking.problem.name
            for ranking, table in zip(rankings, tables, strict=True)
            if label not in table or not len(table[label].scores("validation"))
        ]
        if lacking:
            left_out.append(
                f"{label} has no score on {', '.join(lacking)}, so it is not ranked overall"
            )
            continue
        groups = [table[label] for table in tables]
        splits = [
            split for split in rankings[0].verdicts if all(split in r.verdicts for r in rankings)
        ]
        scores = {
            split: [
                _normalised(group.scores(split), *ranking.references[split])
                for ranking, group in zip(rankings, groups, strict=True)
            ]
            for split in splits
        }
        methods.append(Method(label, groups, scores))
    return sorted(methods, key=_standing), left_out


def _normalised(scores: Array, zero: float, one: float) -> Array:
    """Scale the scores from 0 to 1. Where all runs score the same, each is the best."""
    return (scores - zero) / (one - zero) if one != zero else np.ones_like(scores)


def _standing(method: Method) -> tuple[float, float, float, float]:
    failed, lacking, missed_by, _ = np.mean([group.standing() for group in method.groups], axis=0)
    return failed, lacking, missed_by, -float(interquartile_mean(method.scores["validation"]))
