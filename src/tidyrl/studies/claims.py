"""What a sweep or a study claims of each run, and whether its report has all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tidyrl.runs.result import Result
from tidyrl.runs.run_folder import RunFolder, runs_in
from tidyrl.runs.sweep_folder import SweepFolder
from tidyrl.studies.evidence import EVIDENCE, Evidence, read_evidence
from tidyrl.studies.matrix import Cell, StudyFolder, study_at
from tidyrl.support.nested import differences, from_json
from tidyrl.tracking.refs import is_run_id
from tidyrl.tracking.results import read_results, result_in, unfinished_result
from tidyrl.tracking.sweeps import jobs_of, sweep_folder


@dataclass(frozen=True)
class Claim:
    name: str
    # The run as the report has it, and as its folder and its latest test do.
    results: Sequence[Result]
    # Its folder or its id. In a clone that has none of the runs, its cell stands in.
    ref: str | Cell
    # The `eval` section of its test.
    test_settings: Mapping[str, Any] = field(default_factory=dict)
    # The metrics whose curves the report draws.
    drawn: Sequence[str] = ()


@dataclass
class Claims:
    path: str
    runs: list[Claim] = field(default_factory=list)
    # The report's folder and what it was computed from, if it has one.
    report: tuple[Path, Evidence] | None = None
    # Each is a reason for the verdict "different", for "not comparable", or for a caveat.
    faults: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def read_report(self, folder: Path | None) -> None:
        if folder and (folder / EVIDENCE).exists():
            self.report = folder, read_evidence(folder)
        elif folder and folder.exists():
            self.faults.append(f"{folder / EVIDENCE} is gone")
        else:
            self.unchecked.append("any table: no report of `compare` on all of its runs is here")

    def reported(self, run: Result) -> list[Result]:
        """The report's runs with these settings."""
        runs = self.report[1].runs if self.report else ()
        return [other for other in runs if not _other_settings(other, run)]

    def add(self, name: str, folder: RunFolder, run: Result, test: Mapping[str, Any]) -> None:
        reported = [other for other in self.reported(run) if other.hashes == run.hashes]
        if self.report and not any(other.status == "finished" for other in reported):
            self.faults.append(f"{name} is left out of the report")
        self.runs.append(Claim(name, [*reported[-1:], run], str(folder.path), test))


def claims_of(ref: str) -> Claims | None:
    """The claims of `ref`, if it is a study or a sweep."""
    if study := study_at(ref):
        return _of_study(study)
    if sweep := sweep_folder(ref):
        return _of_sweep(sweep)
    if not (is_run_id(ref) and jobs_of(ref)):
        return None
    claims = Claims(ref, unchecked=["any table, and that no run was deleted: its folder is gone"])
    for run in read_results([ref]):
        if run.status == "finished":
            claims.runs.append(Claim(run.name, [run], run.run_id))
        else:
            claims.unchecked.append(f"{run.name}, which is on record as {run.status}")
    return claims


def _of_sweep(sweep: SweepFolder) -> Claims:
    claims, jobs = Claims(str(sweep.path)), {job.slug: job for job in sweep.jobs()}
    claims.read_report(sweep.report())
    folders = {run.path.name: run for run in runs_in(sweep.path)}
    for slug, name in sweep.planned().items():
        job = jobs.get(slug)
        if slug in folders:
            continue
        if job is None or job.status == "finished":
            claims.faults.append(f"{name} is a job of the sweep, and its run is gone")
        else:
            claims.unchecked.append(f"{name}, which is on record as {job.status}")
    for slug, folder in folders.items():
        run, job = result_in(folder), jobs.get(slug)
        if job and job.status == "finished":
            _check_settings(claims, replace(run, name=job.name), from_json(job.settings))
        claims.add(job.name if job else slug, folder, run, {})
    # By its id, a sweep also has the runs of earlier code, whose folders have been replaced.
    claims.runs += [Claim(run.name, [run], run.run_id) for run in _unclaimed(claims)]
    if (sweep.path / "search.json").exists():
        claims.unchecked.append("search.json, and the trials that chose the finalists")
    return claims


def _of_study(study: StudyFolder) -> Claims:
    claims, cells = Claims(str(study.path)), study.cells()
    claims.read_report(study.report)
    is_bare = not any(cell.run.path.exists() for cell in cells)
    for cell in cells:
        settings, test = cell.settings(), cell.resolved("evaluate")["eval"]
        if any(
            str(settings.get(key)) != str(cell.overrides[key]) for key in ("experiment", "seed")
        ):
            claims.faults.append(f"the resolved settings of {cell.name} are another run's")
        run = cell.result()
        reported = [other for other in claims.reported(run) if other.status == "finished"]
        if run.status == "finished":
            _check_settings(claims, run, settings)
            claims.add(cell.name, cell.run, run, test)
        elif not reported and claims.report:
            claims.faults.append(f"{cell.name} is left out of the report")
        elif reported and is_bare:
            claims.runs.append(Claim(cell.name, reported[-1:], cell, test))
        else:
            claims.absent.append(f"{cell.run.path} is not here. Run `dvc pull`, or `dvc repro`")
    if not claims.absent:
        claims.faults += [f"the report has {run.name}, no run here" for run in _unclaimed(claims)]
    noted = claims.report[1].options.dropped if claims.report else ()
    methods = {cell.name.rpartition("-")[0] for cell in cells}
    for name in study.dropped():
        if name.rpartition("-")[0] in methods and name not in noted:
            claims.faults.append(f"{name} was trained, and is left out with no word in the report")
        else:
            claims.unchecked.append(f"{name}, which was trained and is no longer in the matrix")
    return claims


def _unclaimed(claims: Claims) -> list[Result]:
    """The report's finished runs that nothing has been found for."""
    claimed = [run for claim in claims.runs for run in claim.results]
    runs = claims.report[1].runs if claims.report else ()
    return [run for run in runs if run.status == "finished" and run not in claimed]


def _check_settings(claims: Claims, run: Result, planned: Mapping[str, Any]) -> None:
    """Check a run's settings against its plan, so that a good run cannot stand in for a
    poor one.
    """
    if keys := _other_settings(unfinished_result(run.name, planned), run):
        claims.faults.append(f"{run.name} holds a run with another {', '.join(keys[:3])}")


def _other_settings(ours: Result, theirs: Result) -> list[str]:
    """Whether the threads count depends on the run, and only its record can say."""
    return [key for key in differences(ours.settings, theirs.settings) if key != "train.threads"]
