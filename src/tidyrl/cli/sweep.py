"""`tidyrl train -m`: Hydra launches the jobs, and this keeps them together as one sweep."""

import itertools
import math
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig

from tidyrl.checkpoints.run_folder import RunFolder
from tidyrl.checkpoints.sweep_folder import JobReport, SweepFolder
from tidyrl.config.compose import for_training
from tidyrl.config.layers import primary_conf, search_path
from tidyrl.config.limits import check_trainable
from tidyrl.config.overrides import as_tree, parse
from tidyrl.config.presets import GROUPS
from tidyrl.config.schema import Config
from tidyrl.core.errors import TidyError, UserError
from tidyrl.stages.by_hand import train_by_hand
from tidyrl.support.command import watch_own_code
from tidyrl.support.console import readable, say
from tidyrl.support.cores import cores_at_hand
from tidyrl.support.files import digest
from tidyrl.support.nested import to_json
from tidyrl.support.signals import StoppedError, stop_with_parent
from tidyrl.support.startup import (
    collect_garbage_rarely,
    environment_variable,
    import_from_working_folder,
)

# The group of search spaces, in conf/space. It configures Hydra, and not a job.
SPACE = "space"
_REQUEUES = 100
# Hydra takes `task` and `algo` for the names of presets, so a plug-in travels under this.
_PLUGIN = "++plugin."


@dataclass(frozen=True)
class Sweep:
    """What each job needs to know. It travels to other processes, and other machines."""

    run_id: str
    folder: Path
    fixed: tuple[str, ...]  # the keys whose value all jobs share
    pid: int  # of the process that launches the jobs

    def run_job(self, overrides: Sequence[str]) -> float | None:
        """The job's validation score, unless it failed or some episode lacked that number."""
        collect_garbage_rarely()
        overrides = [each.removeprefix(_PLUGIN) for each in overrides]
        own = [each for each in map(parse, overrides) if _is_for_job(each)]
        name = (
            " ".join(
                str(each.input_line).lstrip("+")
                for each in own
                if each.key_or_group not in self.fixed
            )
            or "job"
        )
        typed = as_tree(str(each.input_line) for each in own)
        slug = re.sub(r"[^\w.=-]+", "_", name)[:80] + "_" + digest(name)[:4]
        job, folder = JobReport(name, slug, time.time()), SweepFolder(self.folder)
        import_from_working_folder()
        watch_own_code()
        best: dict[str, Any] = {}
        try:
            composed = for_training(typed | {"out": str(self.folder / slug)})
            job.settings = to_json(composed.config.recorded())
            folder.write_job(job)
            best = train_by_hand(composed, name=name, sweep=self.run_id, progress_bar=False)["best"]
            job.status = "finished"
        except StoppedError as error:
            print(error, file=sys.stderr)
            raise SystemExit(error.exit_code) from None
        except Exception as error:
            print(
                error if isinstance(error, TidyError) else traceback.format_exc(), file=sys.stderr
            )
            job.status, job.error = "failed", f"{type(error).__name__}: {error}".splitlines()[0]
        folder.write_job(job)
        return None if "missing" in best else best.get("objective")


def sweep(arguments: Sequence[str]) -> None:
    overrides = [parse(each, sweeping=True) for each in arguments]
    for_jobs = [each for each in overrides if _is_for_job(each) and each.key_or_group != "out"]
    for_hydra = [str(each.input_line) for each in overrides if not _is_for_job(each)]
    config = _any_valid_job(for_jobs)
    # Where the jobs run does not make it another sweep.
    defining = sorted(each for each in arguments if not re.match(r"\+*hydra[./]launcher", each))
    key = digest(defining)[:12]
    out = next((each.value() for each in overrides if each.key_or_group == "out"), None)
    folder = Path(os.path.expanduser(str(out or f"outputs/sweep_{key}")))

    from tidyrl.tracking.sweeps import sweep_run

    varied = [each.key_or_group for each in overrides if each.is_sweep_override()]
    with sweep_run(key, f"sweep over {', '.join(varied) or SPACE}", arguments, folder) as parent:
        fixed = [each.key_or_group for each in for_jobs if each.key_or_group not in varied]
        plan = Sweep(parent, folder, tuple(fixed), os.getpid())
        earlier = SweepFolder(folder).jobs()
        say(f"Sweep {parent}, in {folder}")
        _launch(plan, [*for_hydra, *_hydra_defaults(for_hydra, config), *map(_forced, for_jobs)])
        _report(plan, [job for job in SweepFolder(folder).jobs() if job not in earlier])


def _is_for_job(override: Override) -> bool:
    return not override.is_hydra_override() and override.key_or_group != SPACE


def _forced(override: Override) -> str:
    """Hydra would ask for a `+` before a key such as env.kwargs.size."""
    line = str(override.input_line)
    if override.key_or_group in GROUPS and ":" in line:
        return _PLUGIN + line
    return (
        line if override.key_or_group in GROUPS or line.startswith("~") else f"++{line.lstrip('+')}"
    )


def _any_valid_job(overrides: Sequence[Override]) -> Config:
    """A mistake that the first few jobs all share is refused at once."""
    choices = [
        [
            f"{each.key_or_group}={value}"
            for value in itertools.islice(each.sweep_string_iterator(), 3)
        ]
        if each.is_sweep_override()
        else [str(each.input_line)]
        for each in overrides
        if not each.is_interval_sweep()
    ]
    errors = []
    for index in range(3):
        try:
            config = for_training(
                as_tree(each[min(index, len(each) - 1)] for each in choices)
            ).config
            check_trainable(config)
        except UserError as error:
            errors.append(error)
        else:
            return config
    raise errors[0]


def _hydra_defaults(given: Sequence[str], config: Config) -> list[str]:
    jobs = max(cores_at_hand() // config.train.torch_threads, 1)
    by_choice = {
        "hydra/launcher=joblib": f"hydra.launcher.n_jobs={jobs}",
        "hydra/launcher=submitit_slurm": f"hydra.launcher.max_num_timeout={_REQUEUES}",
        "hydra/sweeper=optuna": "hydra.sweeper.direction=maximize",
    }
    keys = {each.partition("=")[0] for each in given}
    wanted = [default for choice, default in by_choice.items() if choice in given]
    return [each for each in wanted if each.partition("=")[0] not in keys]


def _launch(plan: Sweep, overrides: Sequence[str]) -> None:
    @hydra.main(primary_conf(), "config", version_base="1.3")
    def tidyrl(_: DictConfig) -> float:
        settings = HydraConfig.get()
        if settings.runtime.choices["hydra/launcher"] == "joblib" and os.getpid() != plan.pid:
            stop_with_parent(plan.pid)
        # Hydra's own result lacks params.yaml and a parent run, so each job composes anew.
        score = plan.run_job(settings.overrides.task)
        # An exception or a NaN would end an Optuna sweep, so a failure scores worst of all.
        merit = -math.inf if score is None else score
        return -merit if "minimize" in str(settings.sweeper.get("direction")) else merit

    quiet = ["hydra/job_logging=none", "hydra.output_subdir=null", search_path()]
    logs = parse(f"out={plan.folder / '.hydra'}").get_value_element_as_str()
    with _as_command_line(["-m", *quiet, f"hydra.sweep.dir={logs}", *overrides]):
        try:
            tidyrl()
        except HydraException as error:
            raise UserError(
                f"Hydra cannot start the sweep: {str(error).strip().splitlines()[0]}\n"
                "Optuna and Slurm need the optuna and slurm extras."
            ) from None


@contextmanager
def _as_command_line(arguments: Sequence[str]) -> Iterator[None]:
    argv, sys.argv = sys.argv, ["tidyrl", *arguments]
    try:
        with environment_variable("HYDRA_FULL_ERROR", "1"):
            yield
    finally:
        sys.argv = argv


def _report(plan: Sweep, jobs: Sequence[JobReport]) -> None:
    from tidyrl.studies.study import problems_of
    from tidyrl.tracking.results import result_in
    from tidyrl.tracking.sweeps import log_failed_jobs

    log_failed_jobs(plan.run_id, failed := [job for job in jobs if job.status == "failed"])
    finished = [
        replace(result_in(RunFolder(plan.folder / job.slug)), name=job.name)
        for job in jobs
        if job.status == "finished"
    ]
    say(f"{len(finished)} of {len(jobs)} jobs finished.")
    if finished:
        for problem in (problems := problems_of(finished)):
            best, metric = min(problem.runs, key=problem.standing), problem.metric
            score = f"{metric} {readable(best.validation.get(metric, math.nan))}"
            if share := best.missing_rate(metric):
                score += f", missing in {share:.0%} of episodes"
            where = f" of {problem.name}" if len(problems) > 1 else ""
            say(f"Best on validation{where}: {best.name} ({score})")
        say(f"To compare them: tidyrl compare {plan.run_id}")
    if failed:
        lines = [f"  {job.name}: {job.error}" for job in failed]
        raise TidyError(
            "\n".join(["These jobs failed. The same command retries them alone:", *lines])
        )
