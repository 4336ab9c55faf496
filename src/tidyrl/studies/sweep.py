"""A sweep: training jobs that share a folder, and a parent run in MLflow."""

import re
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tidyrl.config.limits import check_standalone
from tidyrl.config.overrides import as_tree
from tidyrl.core.errors import TidyError
from tidyrl.loading.configs import for_training
from tidyrl.runs.history import Entry
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.sweep_folder import JobReport, SweepFolder
from tidyrl.studies.launcher import Launcher
from tidyrl.support.files import digest
from tidyrl.support.nested import to_json
from tidyrl.support.signals import StoppedError
from tidyrl.support.startup import collect_garbage_rarely, import_from_working_folder
from tidyrl.user_code.afresh import forget_kept_data
from tidyrl.user_code.watch import watch_own_code


@dataclass(frozen=True)
class SweepJob:
    name: str
    overrides: tuple[str, ...]
    # The share of its steps from which it pauses at the next validation.
    pause_at: float = 1.0

    @property
    def slug(self) -> str:
        """The name of its folder. Windows keeps some for devices, whatever follows their dot."""
        name = re.sub(r"[^\w.=-]+", "_", self.name)[:80]
        name = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\.", r"\1_", name)
        return f"{name}_{digest(self.name)[:4]}"


class Outcome(NamedTuple):
    report: JobReport
    # Its validations so far, unless it failed.
    validated: list[Entry]


@dataclass(frozen=True)
class Sweep:
    run_id: str
    folder: Path
    launcher: Launcher
    # That each job takes.
    threads: int

    def run(self, jobs: Sequence[SweepJob]) -> list[Outcome]:
        """Run the jobs. One that has finished is skipped, and one that was stopped carries on."""
        SweepFolder(self.folder).plan({job.slug: job.name for job in jobs})
        calls = {job.slug: partial(_run_job, job, self.run_id, self.folder) for job in jobs}
        outcomes = dict(zip(calls, self.launcher.run(calls, self.threads), strict=True))
        return [outcomes[job.slug] for job in jobs]


def _run_job(job: SweepJob, sweep_id: str, folder: Path) -> Outcome:
    """Run one job, perhaps in another process, on another machine."""
    collect_garbage_rarely()
    import_from_working_folder()
    watch_own_code()
    forget_kept_data()
    from tidyrl.training.job import Job, PausedError
    from tidyrl.training.session import train

    report, out = JobReport(job.name, job.slug, time.time()), folder / job.slug
    validated: list[Entry] = []
    try:
        composed = for_training(as_tree(job.overrides) | {"out": str(out)})
        report.settings = to_json(composed.config.recorded())
        SweepFolder(folder).write_job(report)
        check_standalone(composed)
        train(
            composed.config,
            Job.standalone(
                composed, name=job.name, sweep=sweep_id, pause_at=job.pause_at, progress_bar=False
            ),
        )
        validated = [
            entry for entry in RunFolder(out).run_spec().checkpoints if "objective" in entry
        ]
        report.status = "finished"
    except PausedError as pause:
        validated = pause.validated
    except StoppedError as error:
        print(error, file=sys.stderr)
        raise SystemExit(error.exit_code) from None
    except Exception as error:
        print(error if isinstance(error, TidyError) else traceback.format_exc(), file=sys.stderr)
        report.status, report.error = "failed", f"{type(error).__name__}: {error}".splitlines()[0]
    SweepFolder(folder).write_job(report)
    return Outcome(report, validated)


def raise_failures(heading: str, jobs: Sequence[JobReport]) -> None:
    if failed := [f"  {job.name}: {job.error}" for job in jobs if job.status == "failed"]:
        raise TidyError("\n".join([heading, *failed]))
