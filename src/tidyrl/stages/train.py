"""train: start a run or carry on with it, and leave its folder in `out` and in MLflow."""

import errno
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals
from time import perf_counter
from typing import Any

from tidyrl.config.parent import parent_of
from tidyrl.config.schema import Config
from tidyrl.core.console import say, warn
from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.files import digest, remove_folder
from tidyrl.models.determinism import torch_settings
from tidyrl.runs import provenance
from tidyrl.runs.checkpoints import latest_whole
from tidyrl.runs.history import ACTIVITIES
from tidyrl.runs.progress import progress
from tidyrl.runs.recorder import MlflowRecorder
from tidyrl.runs.run_folder import RunFolder, RunRecord, check_out_folder
from tidyrl.runs.signals import StoppedError, deferred_signals
from tidyrl.runs.store import Store, TrackingError
from tidyrl.runs.trust import recorded_source
from tidyrl.runs.workspace import claim, fresh_folder, identity
from tidyrl.stages.assembly import assemble
from tidyrl.stages.draft import write_draft
from tidyrl.training import Training

DIVERGED = "the env did not replay its episodes on a resume, so they were restarted"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Job:
    """What a run takes from its caller, beside its config. None of it changes the weights."""

    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    # Stands in for `env.id`.
    factory: Callable[..., Any] | None = None
    # Given the run's identity, the summary of an earlier run that makes this one needless.
    done_before: Callable[[str], dict[str, Any] | None] = lambda identity: None
    # Called with the finished folder, while a kill would still be resumed.
    afterwards: Callable[[Path], None] = lambda out: None
    progress_bar: bool = True


def train(config: Config, job: Job) -> dict[str, Any]:
    """Returns the summary, with the folder as `out`."""
    out = Path(config.out or fresh_folder(config.task))
    check_out_folder(out)
    parent = parent_of(config.train)
    if parent and config.train.resume and config.train.total_steps <= parent.step:
        raise UserError(
            f"train.total_steps={config.train.total_steps}: the run that train.resume extends is "
            f"already at step {parent.step}. Ask for more."
        )
    with ExitStack() as stack:
        stack.enter_context(torch_settings(config.device, config.train.threads))
        stack.enter_context(recorded_source(parent.source if parent else {}, config.trust))
        with tempfile.TemporaryDirectory(prefix="tidyrl-draft-") as folder:
            draft = RunFolder(Path(folder))
            write_draft(config, draft, parent, job.factory)
            run_identity = digest(identity(draft.record()))
            if earlier := job.done_before(run_identity):
                return earlier
            run = stack.enter_context(claim(draft, config.out))

        record, store = run.record(), Store()
        signals = stack.enter_context(deferred_signals())
        name = job.name or f"{config.task} seed={config.seed}"
        tags = {**_tags(record), "tidyrl.identity": run_identity, **job.tags}
        recorder = MlflowRecorder(store, record, name, tags)
        with _reporting_failure(recorder, run):
            record.run_id = recorder.run_id
            run.write_record(record)
            summary = _train(config, job, run, record, recorder, signals)
            run.publish(out)
            recorder.deliver(run.path, _result_tags(summary))
            job.afterwards(out)
            recorder.end("FINISHED")
        remove_folder(run.path)

    best = summary["best"]
    figures = ", ".join(f"{name} {value:.4g}" for name, value in best["validation"].items())
    say(f"Trained {summary['steps']:,} steps at {summary['steps_per_s']:,.0f} steps/s.")
    spent = {name: summary["seconds"].get(name, 0) for name in ACTIVITIES}
    shares = (f"{name} {seconds / sum(spent.values()):.0%}" for name, seconds in spent.items())
    say(f"Time, on {record.fingerprint['arithmetic']}: {', '.join(shares)}")
    say(f"Best on validation, at step {best['step']:,}: {figures}")
    say(f"Files: {out}\nMLflow run {record.run_id}. To see it: {store.how_to_open()}")
    return summary | {"out": str(out)}


def _train(
    config: Config,
    job: Job,
    run: RunFolder,
    record: RunRecord,
    recorder: MlflowRecorder,
    signals: list[Signals],
) -> dict[str, Any]:
    started, start = perf_counter(), latest_whole(run.shelf)
    if start:
        say(f"Resuming run {record.run_id} from step {start.step:,}.")
    with assemble(config, run, record, start, job.factory) as (training, task):
        resumed_from = training.learner.steps
        if training.learner.diverged:
            record.unprovable = record.unprovable or DIVERGED
        if record.unprovable:
            warn(f"This run cannot be proved: {record.unprovable}.")
        record.packages |= provenance.imported_versions()
        run.write_record(record)
        recorder.catch_up(training.history)
        with progress(config.train.total_steps, task.score, job.progress_bar) as show:
            for step in training.run(recorder):
                show(step, training.history)
                if signals and not training.finished:
                    training.checkpoint(scheduled=False)
                    raise StoppedError(
                        f"{signals[0].name} stopped the run at step {step:,}, after a checkpoint. "
                        "The same command carries on.",
                        signals[0],
                    )
    with training.history.timing("tracking"), suppress(TrackingError):
        recorder.flush()  # If this fails, delivery says so, once the run is safely in `out`.
    summary = _summary(training, record)
    summary["resumed_from"] = resumed_from
    summary["seconds"]["this_process"] = perf_counter() - started
    run.complete(record, training.history, summary)
    return summary


def _summary(training: Training, record: RunRecord) -> dict[str, Any]:
    history = training.history
    final = history.checkpoints[-1]
    return {
        "run_id": record.run_id,
        "steps": final["step"],
        "weights_sha256": final["weights_sha256"],
        "steps_per_s": history.steps_per_s(final["step"]),
        "best_by": training.best_by,
        "best": history.best,
        "unprovable": record.unprovable,
        "seconds": dict(history.seconds),
    }


def _tags(record: RunRecord) -> dict[str, str]:
    tags = {
        "tidyrl.arithmetic": record.fingerprint["arithmetic"],
        "tidyrl.source": digest(record.inputs["source"])[:12],
        "mlflow.source.name": "tidyrl train",
        "mlflow.source.git.commit": (record.git or {}).get("commit"),
        "tidyrl.parent_run": (record.parent or {}).get("run_id"),
        "tidyrl.parent_weights": (record.parent or {}).get("weights_sha256"),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return {key: value for key, value in tags.items() if value}


def _result_tags(summary: Mapping[str, Any]) -> dict[str, str]:
    tags = {
        "tidyrl.best_by": summary["best_by"],
        "tidyrl.best": json.dumps(summary["best"]),
        "tidyrl.unprovable": summary["unprovable"],
        "tidyrl.weights_sha256": summary["weights_sha256"],
    }
    return {key: value for key, value in tags.items() if value}


@contextmanager
def _reporting_failure(recorder: MlflowRecorder, run: RunFolder) -> Iterator[None]:
    """Tell MLflow how the run stopped, and the user where its checkpoints are."""
    try:
        yield
    except BaseException as error:
        killed = isinstance(error, StoppedError | KeyboardInterrupt | SystemExit)
        with suppress(TrackingError):
            recorder.end("KILLED" if killed else "FAILED", f"{type(error).__name__}: {error}")
        if any(run.shelf.glob("step-*")):
            say(f"The run's checkpoints are kept in {run.path}")
        elif isinstance(error, UserError):
            remove_folder(run.path)
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            raise TidyError(
                f"Cannot write the run: {error.strerror}. Make room, then run the same command."
            ) from None
        raise
