"""A grid sweep: a job for every combination of the listed values."""

import itertools
import math
from collections.abc import Sequence

from hydra.core.override_parser.types import Override

from tidyrl.config.limits import check_trainable
from tidyrl.config.overrides import as_tree, listed_values
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.core.requirements import unmet
from tidyrl.core.results import UPDATES
from tidyrl.loading.configs import for_training
from tidyrl.runs.sweep_folder import JobReport
from tidyrl.studies.sweep import Sweep, SweepJob, raise_failures
from tidyrl.support.console import readable, say

MOST_JOBS = 10_000


def grid_jobs(overrides: Sequence[Override]) -> list[SweepJob]:
    """A job for each combination of values, named by those that vary."""
    axes = [listed_values(override, MOST_JOBS) for override in overrides]
    if (size := math.prod(map(len, axes))) > MOST_JOBS:
        raise UserError(f"This sweep has {size:,} jobs, and the limit is {MOST_JOBS:,}.")
    varies = [override.is_sweep_override() for override in overrides]
    return [
        SweepJob(" ".join(itertools.compress(lines, varies)) or "job", lines)
        for lines in itertools.product(*axes)
    ]


def any_valid_config(jobs: Sequence[SweepJob]) -> Config:
    """The config of the first, the middle or the last job.

    A mistake that all three share is refused.
    """
    errors = []
    for job in (jobs[0], jobs[len(jobs) // 2], jobs[-1]):
        try:
            config = for_training(as_tree(job.overrides)).config
            check_trainable(config)
        except UserError as error:
            errors.append(error)
        else:
            return config
    raise errors[0]


def run_grid(sweep: Sweep, jobs: Sequence[SweepJob]) -> None:
    from tidyrl.tracking.sweeps import log_failed_jobs

    reports = [outcome.report for outcome in sweep.run(jobs)]
    log_failed_jobs(sweep.run_id, reports)
    finished = [report for report in reports if report.status == "finished"]
    say(f"{len(finished)} of {len(reports)} jobs finished.")
    if finished:
        _say_best(sweep, finished)
    raise_failures("These jobs failed. The same command retries them alone:", reports)


def _say_best(sweep: Sweep, finished: Sequence[JobReport]) -> None:
    from tidyrl.studies.study import problems_of
    from tidyrl.tracking.results import result_of_job

    results = [result_of_job(sweep.folder, job) for job in finished]
    if any(result.score == UPDATES for result in results):
        say(f"To see what each is worth: tidyrl evaluate checkpoint={sweep.run_id}")
        return
    problems = problems_of(results)
    for problem in problems:
        best, metric = min(problem.runs, key=problem.standing), problem.metric
        score = f"{metric} {readable(best.validation.get(metric, math.nan))}"
        if share := best.missing_rate(metric):
            score += f", missing in {share:.0%} of episodes"
        if missed := unmet(problem.requirements, best.validation):
            score += f"; it misses {missed}, and no job meets all requirements"
        where = f" of {problem.name}" if len(problems) > 1 else ""
        say(f"Best on validation{where}: {best.name} ({score})")
    say(f"To compare them: tidyrl compare {sweep.run_id}")
