"""Sorting runs into problems. Scores can be compared within a problem, and never across.

A problem is the env, the data, the score and the requirements of validation and test.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.requirements import Requirement, requirements_of, shortfall
from tidyrl.core.results import metric_of, sign_of
from tidyrl.provenance.problem import REQUIRE, problem_settings, task_name
from tidyrl.runs.result import PROBLEM_HASHES, Result
from tidyrl.support.nested import as_typed


@dataclass(eq=False)
class Problem:
    # With a leading minus where lower is better.
    score: str
    # By dotted key: its env settings, where they are not the default, and any requirements.
    settings: dict[str, Any]
    hashes: dict[str, str]
    runs: list[Result] = field(default_factory=list)
    name: str = ""
    # What sets it apart from the other problems of its task.
    varied: dict[str, Any] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return metric_of(self.score)

    @property
    def sign(self) -> int:
        return sign_of(self.score)

    @property
    def requirements(self) -> list[Requirement]:
        return requirements_of(self.settings.get(REQUIRE, ()))

    @property
    def has_scores(self) -> bool:
        return any(self.metric in run.validation for run in self.runs)

    def standing(self, run: Result) -> tuple[bool, float, float, float]:
        """What ranks a run.

        Lower is better. To lack a number or to miss a requirement is worse than any score.
        """
        score = self.sign * run.validation.get(self.metric, 0)
        missed_by = shortfall(self.requirements, run.validation)
        return run.status != "finished", run.missing_rate(self.metric), missed_by, -score


def split_into_problems(results: Sequence[Result], same: Collection[str] = ()) -> list[Problem]:
    """Sort runs into problems.

    `same` has the keys that the user knows to leave the problem as it is.
    """
    known = {key for run in results for key in run.settings} | set(PROBLEM_HASHES)
    for key in same:
        if key not in known:
            raise UserError(f"--same: the runs have no param {key}. {suggest(key, known)}")

    def posed_by(run: Result, score: str) -> Problem:
        settings = problem_settings(run.settings, score)
        return Problem(
            score,
            {key: value for key, value in settings.items() if key not in same},
            {k: v for k, v in run.hashes.items() if k in PROBLEM_HASHES and k not in same},
        )

    def fits(run: Result, problem: Problem) -> bool:
        own = posed_by(run, run.score or problem.score)
        hashes_agree = own.hashes.items() <= problem.hashes.items()
        return hashes_agree and (own.score, own.settings) == (problem.score, problem.settings)

    problems: list[Problem] = []
    # A run that does not know its score or a hash joins the latest problem that it may belong to.
    for run in sorted(results, key=lambda run: (not run.score, -len(run.hashes), -run.began)):
        if not (home := next((problem for problem in problems if fits(run, problem)), None)):
            problems.append(home := posed_by(run, run.score or "return"))
        home.runs.append(run)
    _give_names(problems)
    return sorted(problems, key=lambda problem: (not problem.has_scores, problem.name))


def _give_names(problems: Sequence[Problem]) -> None:
    """Name each problem by its task, and by what sets it apart from the others of that task."""
    tasks = [task_name(problem.runs[0].settings) for problem in problems]
    for problem, task in zip(problems, tasks, strict=True):
        namesakes = [other for other, name in zip(problems, tasks, strict=True) if name == task]
        keys = sorted({key for other in namesakes for key in other.settings})
        traits = [
            {key: other.runs[0].settings.get(key) for key in keys} | {"score": other.score}
            for other in namesakes
        ]
        own = traits[namesakes.index(problem)]
        apart = {k: v for k, v in own.items() if any(other[k] != v for other in traits)}
        alike = [other for other, theirs in zip(namesakes, traits, strict=True) if theirs == own]
        for key, hash_ in problem.hashes.items():
            if any(other.hashes.get(key) != hash_ for other in alike):
                apart[key] = hash_
        problem.varied = {key: value for key, value in apart.items() if value is not None}
        problem.name = f"{task} {as_typed(problem.varied)}".rstrip()
    seen: Counter[str] = Counter()
    for problem in problems:  # The text 1 and the number 1 read alike.
        seen[problem.name] += 1
        if seen[problem.name] > 1:
            problem.name += f" ({seen[problem.name]})"
