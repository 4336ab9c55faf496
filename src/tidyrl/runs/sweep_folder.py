"""A sweep's folder: a run's folder for each job that finished, and beside them

jobs/          how each job went, so that one which left no run is not forgotten
test_scores/   each run's fullest test, so that comparing needs no MLflow store
sweep.json     every job that it was asked for, and where the latest report on all of them lies
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from tidyrl.core.errors import UserError
from tidyrl.support.files import read_json, relative_path, write_json

_NOTES = "sweep.json"


@dataclass
class JobReport:
    name: str
    # Of its run's folder.
    slug: str
    began: float
    status: Literal["finished", "failed", "unfinished"] = "unfinished"
    error: str = ""
    # What its run's record would hold, unless they could not be composed.
    settings: dict[str, Any] = field(default_factory=dict)


def job_report(document: Any, where: object) -> JobReport:
    try:
        return TypeAdapter(JobReport).validate_python(document)
    except ValidationError:
        raise UserError(f"{where} is damaged. Run the sweep again to write it.") from None


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._jobs, self._tests = path, path / "jobs", path / "test_scores"

    def jobs(self) -> list[JobReport]:
        return [job_report(read_json(path), path) for path in sorted(self._jobs.glob("*.json"))]

    def planned(self) -> dict[str, str]:
        """The name of each job that it was asked for, by slug."""
        return {job.slug: job.name for job in self.jobs()} | self._notes().get("jobs", {})

    def plan(self, jobs: Mapping[str, str]) -> None:
        """Note the jobs before they run. Any report is then out of date."""
        for slug, name in jobs.items():
            if not (self._jobs / f"{slug}.json").exists():
                self.write_job(JobReport(name, slug, time.time()))
        write_json(self.path / _NOTES, {"jobs": self.planned() | dict(jobs)})

    def report(self) -> Path | None:
        place = self._notes().get("report")
        return Path(os.path.normpath(self.path / place)) if place else None

    def note_report(self, out: Path) -> None:
        """Note where the report is, if a sweep made this folder and it can be written."""
        if not self._jobs.is_dir():
            return
        with suppress(OSError):
            place = relative_path(out, self.path)
            write_json(self.path / _NOTES, self._notes() | {"report": place})

    def _notes(self) -> dict[str, Any]:
        return read_json(self.path / _NOTES) if (self.path / _NOTES).exists() else {}

    def write_job(self, job: JobReport) -> None:
        self._jobs.mkdir(parents=True, exist_ok=True)
        write_json(self._jobs / f"{job.slug}.json", asdict(job))

    def test_of(self, slug: str, run_id: str) -> dict[str, Any]:
        """A run's test, as in metrics.json. It is empty if that run has not been tested."""
        path = self._tests / f"{slug}.json"
        kept = read_json(path) if path.exists() else {}
        return dict(kept.get("metrics", {})) if kept.get("run_id") == run_id else {}

    def keep_test(self, slug: str, run_id: str, metrics: Mapping[str, Any]) -> None:
        """Keep a run's test, unless one of more episodes is there."""
        if metrics["episodes"] >= self.test_of(slug, run_id).get("episodes", 0):
            self._tests.mkdir(exist_ok=True)
            write_json(self._tests / f"{slug}.json", {"run_id": run_id, "metrics": metrics})
