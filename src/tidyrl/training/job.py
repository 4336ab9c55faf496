"""What a run takes from its caller: a command, the pipeline, a sweep or a search."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidyrl.config.compose import Composed
from tidyrl.config.yaml_files import out_of_date
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.provenance.identity import Identity
from tidyrl.provenance.late_data import STAMP, late_changes
from tidyrl.runs.history import Entry
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.nested import differences
from tidyrl.tracking.errors import TrackingError
from tidyrl.tracking.refs import find_run
from tidyrl.tracking.run_tags import Naming, brief, record_tags

if TYPE_CHECKING:
    from tidyrl.tracking.run_client import RunClient


class PausedError(Exception):
    """The run has reached its job's `pause_at`. The same job with a later one carries on."""

    def __init__(self, validated: list[Entry]) -> None:
        super().__init__(f"its search paused it at step {validated[-1]['step']:,}")
        self.validated = validated


@dataclass(frozen=True)
class Job:
    """What a run takes from its caller, beside its config. None of it changes the weights."""

    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    # By dotted key: all that the user has set, and the part of it that was typed for this run.
    overrides: Mapping[str, Any] = field(default_factory=dict)
    cli_overrides: Mapping[str, Any] = field(default_factory=dict)
    # Stands in for `env.id`.
    factory: Callable[..., Any] | None = None
    # The sweep that it is a job of. It is skipped if that has finished the same run.
    sweep: str | None = None
    # In a search: pause at the first validation from this share of the steps on.
    pause_at: float = 1.0
    # In the pipeline: build-env's file, and the stamp in it that the run must have.
    resolved: tuple[Path, Mapping[str, Any]] | None = None
    # Whether to log the policy as an MLflow model, which the export stage otherwise does.
    log_model: bool = True
    progress_bar: bool = True
    # The ranks that share the run, of which this process is the first.
    group: Group = field(default_factory=Group)
    # What talks to MLflow, if this process is not to.
    client: "RunClient | None" = None

    @classmethod
    def standalone(cls, composed: Composed, **options: Any) -> "Job":
        """A job outside the pipeline."""
        return cls(
            overrides=composed.cli_overrides | composed.overrides,
            cli_overrides=composed.cli_overrides,
            **options,
        )


def check_stamp(path: Path, stamp: Mapping[str, Any], identity: Identity) -> None:
    """Refuse a stale stamp.

    More data than the stamp has is no edit: the env may have made a cache as it was probed.
    """
    pairs = differences({k: v for k, v in stamp.items() if k != STAMP}, identity.stamp()).items()
    if stale := [key for key, (old, _) in pairs if old is not None or not key.startswith("data.")]:
        raise UserError(out_of_date(path, ", ".join(f"stamp.{key}" for key in stale)))


def finished_earlier(job: Job, identity: Identity, output: Output) -> str | None:
    """The id of a run in which the job's sweep has done it already. Its files are put in place."""
    if not job.sweep:
        return None
    from tidyrl.tracking.sweeps import finished_job

    run_id = finished_job(job.sweep, identity.key)
    return run_id if run_id and _is_in_place(run_id, output) else None


def _is_in_place(run_id: str, output: Output) -> bool:
    """Whether a finished run's files are in `output`, if need be from MLflow's copy of them."""
    if (
        output.is_whole("train")
        and (run_spec := RunFolder(output.path).run_spec()).run_id == run_id
    ):
        return not late_changes(run_spec)
    with suppress(UserError, TrackingError):
        copy = find_run(run_id, "run")
        for which in ("best", "final"):
            copy.checkpoint(which)
        if late_changes(copy.run_spec()):
            return False
        output.publish_run(copy)
        return True
    return False


def naming_of(job: Job) -> Naming:
    """What a run's name is made from.

    By hand, what was typed sets a run apart. In the pipeline, params.yaml and `dvc exp` do.
    """
    overrides = job.overrides if job.resolved else job.cli_overrides
    return Naming(overrides, bool(job.resolved), os.environ.get("DVC_EXP_NAME"))


def tags_of(run: RunFolder, run_spec: RunSpec, job: Job) -> dict[str, str]:
    tags = {
        "mlflow.parentRunId": job.sweep,
        "overrides": brief(job.overrides)[:5000],
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return (
        record_tags(run, run_spec)
        | {key: value for key, value in tags.items() if value}
        | dict(job.tags)
    )
