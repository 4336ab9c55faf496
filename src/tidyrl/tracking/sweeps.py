"""A sweep in MLflow: one parent run, with a child for each job."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from mlflow.entities import Run

from tidyrl.runs.run_folder import runs_in
from tidyrl.runs.sweep_folder import JobReport, SweepFolder, job_report
from tidyrl.support.files import read_json
from tidyrl.support.signals import before_termination
from tidyrl.tracking.errors import TrackingError, UnansweredError, tracking_errors
from tidyrl.tracking.refs import is_run_id
from tidyrl.tracking.store import Store, store_exists

_FOLDER, _FAILED = "tidyrl.folder", "failed_jobs.json"


@contextmanager
def sweep_run(
    key: str, name: str, arguments: Sequence[str], folder: Path, within: str | None = None
) -> Iterator[str]:
    """Open a sweep's run, and yield its id. The same sweep keeps it. It may be `within` another."""
    store = Store()
    with tracking_errors():
        earlier = store.tagged("tidyrl.sweep", key)
        tags = {
            "tidyrl.kind": "sweep",
            "tidyrl.sweep": key,
            "mlflow.source.name": "tidyrl train -m",
        }
        if within:
            tags["mlflow.parentRunId"] = within
        run_id: str = earlier[0].info.run_id if earlier else store.create(name, tags)
        params = {"arguments": " ".join(arguments)} if arguments else {}
        store.describe(run_id, params, {_FOLDER: str(folder)})
        store.client.update_run(run_id, status="RUNNING")

    def end(status: str) -> None:
        with suppress(TrackingError), tracking_errors():
            store.client.set_terminated(run_id, status)

    status = "KILLED"
    try:
        with before_termination(lambda: end("KILLED")):
            yield run_id
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        end(status)


def children_of(store: Store, sweep: Run) -> list[Run]:
    """A sweep's training runs, newest first."""
    children = store.tagged("mlflow.parentRunId", sweep.info.run_id, sweep.info.experiment_id)
    return [run for run in children if run.data.tags.get("tidyrl.kind") == "train"]


def log_failed_jobs(sweep_id: str, jobs: Sequence[JobReport]) -> None:
    """Log the failed jobs on the sweep, since one may fail before it has a run of its own."""
    failed = [asdict(job) for job in jobs if job.status == "failed"]
    with suppress(TrackingError), tracking_errors():
        Store().client.log_dict(sweep_id, {"jobs": failed}, _FAILED)


def failed_jobs(store: Store, sweep: Run) -> list[JobReport]:
    run_id = sweep.info.run_id
    if _FAILED not in (artifact.path for artifact in store.client.list_artifacts(run_id)):
        return []
    with tempfile.TemporaryDirectory(prefix="tidyrl-jobs-") as folder:
        jobs = read_json(Path(store.client.download_artifacts(run_id, _FAILED, folder)))["jobs"]
    return [job_report(job, f"{_FAILED} of the sweep {run_id}") for job in jobs]


def attach_report(refs: Sequence[str], out: Path, files: Sequence[str]) -> None:
    """Attach a report to each sweep that these name, by its id or by its folder."""
    if not store_exists():
        return
    store, folders = Store(), {Path(ref).expanduser().resolve() for ref in refs}
    with tracking_errors():
        for sweep in store.tagged("tidyrl.kind", "sweep"):
            folder = sweep.data.tags.get(_FOLDER)
            if sweep.info.run_id in refs or (folder and Path(folder).resolve() in folders):
                for name in files:
                    store.client.log_artifact(sweep.info.run_id, str(out / name), "compare")


def attach_files(sweep_id: str, paths: Sequence[Path]) -> None:
    with tracking_errors():
        for path in paths:
            Store().client.log_artifact(sweep_id, str(path))


def is_trained(run: Run) -> bool:
    return bool(run.info.status == "FINISHED" and "tidyrl.best" in run.data.tags)


def finished_job(sweep_id: str, identity: str) -> str | None:
    """The run id of this sweep's job with the same config, code and inputs, if it finished."""
    with suppress(UnansweredError), tracking_errors():
        for run in Store().tagged("tidyrl.identity", identity):
            if is_trained(run) and run.data.tags.get("mlflow.parentRunId") == sweep_id:
                return str(run.info.run_id)
    return None


def sweep_folder(ref: str) -> SweepFolder | None:
    """The sweep's folder, if `ref` is one, or is the id of a sweep whose folder is here."""
    path: Path | None = Path(ref).expanduser()
    if is_run_id(ref):
        path = sweep[1] if (sweep := jobs_of(ref)) else None
    return SweepFolder(path) if path and runs_in(path) else None


def jobs_of(ref: str) -> tuple[list[str], Path | None] | None:
    """The run id of each finished job and the sweep's folder, if `ref` is a sweep."""
    store = Store()
    with tracking_errors():
        run = store.get(ref)
        if run is None or run.data.tags.get("tidyrl.kind") != "sweep":
            return None
        children = filter(is_trained, reversed(children_of(store, run)))
    latest = {child.info.run_name: child.info.run_id for child in children}
    folder = run.data.tags.get(_FOLDER)
    return list(latest.values()), Path(folder) if folder else None
