"""train: start a run or carry on with it, and leave its folder in `out` and in MLflow."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import Signals
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.history import ACTIVITIES, Entry
from tidyrl.checkpoints.output import Output
from tidyrl.checkpoints.run_folder import (
    FILES,
    FOLDERS,
    LOGGED,
    SUMMARY,
    Provenance,
    RunFolder,
    results_of,
)
from tidyrl.checkpoints.store import folders_in, latest_whole
from tidyrl.config.parent import parent_of, with_buffer
from tidyrl.config.run import phase_envs
from tidyrl.config.schema import Config
from tidyrl.config.unused import warn_of_unused
from tidyrl.config.yaml_files import out_of_date
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.core.requirements import unmet
from tidyrl.models.determinism import torch_settings
from tidyrl.provenance import machine
from tidyrl.provenance.identity import Identity, arithmetic_of, identity_of, in_torch, promise_of
from tidyrl.provenance.late_data import STAMP, LateData, late_changes
from tidyrl.provenance.origin import note_trained_here
from tidyrl.provenance.trust import recorded_source
from tidyrl.provenance.unfinished import claim, unfinished_runs
from tidyrl.stages.diagnose import diagnosis_of
from tidyrl.stages.mend import mend_best
from tidyrl.stages.ranks import check_alike, check_shareable, late_doubt, send_parent
from tidyrl.stages.snapshot import policy_specs, write_snapshot
from tidyrl.stages.trained import open_trained
from tidyrl.support.compiled import refuse_unsafe_fork
from tidyrl.support.console import readable, say, warn
from tidyrl.support.disk_errors import explained_disk_errors
from tidyrl.support.files import read_json, remove_folder
from tidyrl.support.nested import differences
from tidyrl.support.opened import logging_opens
from tidyrl.support.project import out_folder
from tidyrl.support.signals import StoppedError, deferred_signals
from tidyrl.tracking.errors import TrackingError, UnansweredError
from tidyrl.tracking.refs import find_run
from tidyrl.tracking.run_tags import Naming, brief, record_tags
from tidyrl.tracking.tracker import MlflowTracker
from tidyrl.training.assembly import assemble
from tidyrl.training.lockstep import END
from tidyrl.training.loop import Training
from tidyrl.training.progress import ProgressBar

if TYPE_CHECKING:
    from tidyrl.tracking.run_client import RunClient

DIVERGED = "the env did not replay its episodes on a resume, so they were restarted"
# In an unfinished run's folder: the last episodes of each process that has trained it.
LATE_EPISODES = "late_episodes"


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
    typed: Mapping[str, Any] = field(default_factory=dict)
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


def train(config: Config, job: Job) -> dict[str, Any]:
    """Returns the summary, with the folder as `out`."""
    out, parent = out_folder(config.out, config.task), _parent(config)
    refuse_unsafe_fork()
    (group := job.group).prepare(config)
    with ExitStack() as stack:
        stack.enter_context(explained_disk_errors())
        output = stack.enter_context(Output(out).claimed())
        output.check_free("train", (*FOLDERS, *FILES, *[LOGGED] * bool(config.train.callbacks)))
        stack.enter_context(torch_settings(config.device, config.train.torch_threads))
        stack.enter_context(recorded_source(parent, config.trust))
        check_shareable(config, group.size)
        send_parent(group, config, parent)
        with tempfile.TemporaryDirectory(prefix="tidyrl-snapshot-") as folder:
            snapshot = RunFolder(Path(folder))
            write_snapshot(config, snapshot, parent, job.factory, group.size)
            machines = check_alike(group, snapshot.record(), config.device)
            identity = identity_of(snapshot.record())
            if job.resolved:
                _check_stamp(*job.resolved, identity)
            else:  # In the pipeline, build-env has said so.
                warn_of_unused(config, job.overrides, policy_specs(config, snapshot.path))
            earlier = job.sweep and _finished_job(job.sweep, identity)
            if earlier and _is_in_place(earlier, output):
                say(f"Skipping {job.name}: it finished as run {earlier}.")
                return read_json(out / SUMMARY) | {"out": str(out)}
            run = stack.enter_context(claim(snapshot, config.out))
        if parent and config.train.resume:
            parent.copy_pieces_to(run.path)

        record = run.record()
        record.late_stamp = job.resolved[1].get(STAMP, "") if job.resolved else ""
        for each in machines:
            record.machines += [each] * (each not in record.machines)
        note_trained_here(record)
        signals = group.pooled(stack.enter_context(deferred_signals()))
        tags = {**_tags(run, record, job), **job.tags}
        tracker = MlflowTracker(job.client, run, record, job.name or _naming(job), tags)
        with _reporting_failure(tracker, run):
            tracker.open()
            record.run_id = tracker.run_id
            training, summary = _train(config, job, run, record, tracker, signals)
            try:
                with training.history.timing("tracking"):
                    tracker.flush()
            finally:  # The run is safely in `out` before MLflow's failure is reported.
                record.run_id = summary["run_id"] = tracker.run_id
                summary["seconds"] |= training.history.seconds
                run.complete(record, training.history, summary)
                output.publish_run(run)
            if not tracker.is_deleted:
                tracker.client.deliver(run.path, summary, config.train.upload_buffer)
                if job.log_model:
                    _log_model(config, out, job, tracker.client)
                tracker.end("FINISHED")
        remove_folder(run.path)

    best = summary["best"]
    figures = ", ".join(f"{name} {readable(value)}" for name, value in best["validation"].items())
    if reason := training.history.checkpoints[-1].get("stopped_by"):
        say(f"Stopped by {reason}.")
    say(f"Trained {summary['steps']:,} steps at {summary['steps_per_s']:,.0f} steps/s.")
    spent = {name: summary["seconds"].get(name, 0) for name in ACTIVITIES}
    shares = (f"{name} {seconds / sum(spent.values()):.0%}" for name, seconds in spent.items())
    say(f"Time, {arithmetic_of(record)}: {', '.join(shares)}")
    for key, what in summary["adaptations"].items():
        say(f"By {key}, {what}.")
    say(f"Proof: {promise_of(record)}.")
    say(f"Best on validation, at step {best['step']:,}: {figures}\nFiles: {out}")
    if missed := unmet(config.train.requirements, best["validation"]):
        warn(f"No checkpoint meets train.require. The closest misses {missed}.")
    if not tracker.is_deleted:
        say(f"MLflow run {record.run_id}. To see it: {tracker.client.url()}")
    if config.train.diagnose and not job.sweep:
        _diagnose(config, out, training, job)
    return summary | {"out": str(out)}


def _diagnose(config: Config, out: Path, training: Training, job: Job) -> None:
    try:
        lines = diagnosis_of(config, out, training.history, training.best_by, job.factory)
    except Exception as error:  # The run is finished, whatever its env makes of a constant action.
        warn(f"The run has no diagnosis: {error}")
    else:
        if lines:
            say("\n  ".join(["Diagnosis (see docs/learning.md):", *lines]))


def _check_stamp(path: Path, stamp: Mapping[str, Any], identity: Identity) -> None:
    """More data than the stamp has is no edit: the env may have made a cache as it was probed."""
    pairs = differences({k: v for k, v in stamp.items() if k != STAMP}, identity.stamp()).items()
    if stale := [key for key, (old, _) in pairs if old is not None or not key.startswith("data.")]:
        raise UserError(out_of_date(path, ", ".join(f"stamp.{key}" for key in stale)))


def _parent(config: Config) -> Checkpoint | None:
    if not (parent := parent_of(config.train)):
        return None
    for run, record in unfinished_runs(config.out):
        # This very run has already taken its parent's place in `out`, and was then stopped.
        own = {entry["weights_sha256"] for entry in record.checkpoints}
        if parent.weights_sha256 in own and record.settings == config.recorded():
            return Checkpoint.open(run.path / "parent")
    if config.train.resume and config.train.total_steps <= parent.step:
        raise UserError(
            f"train.total_steps={config.train.total_steps}: the run that train.resume extends is "
            f"already at step {parent.step}. Ask for more."
        )
    if config.train.resume:
        with_buffer(parent, "train.resume").check_pieces()
    return parent


def _finished_job(sweep: str, identity: Identity) -> str | None:
    from tidyrl.tracking.sweeps import finished_job

    return finished_job(sweep, identity.key)


def _is_in_place(run_id: str, output: Output) -> bool:
    """Whether a finished run's files are in `output`, if need be from MLflow's copy of them."""
    if output.is_whole("train") and (record := RunFolder(output.path).record()).run_id == run_id:
        return not late_changes(record)
    with suppress(UserError, TrackingError):
        copy = find_run(run_id, "run")
        for which in ("best", "final"):
            copy.checkpoint(which)
        if late_changes(copy.record()):
            return False
        output.publish_run(copy)
        return True
    return False


def _train(
    config: Config,
    job: Job,
    run: RunFolder,
    record: Provenance,
    tracker: MlflowTracker,
    signals: list[Signals],
) -> tuple[Training, dict[str, Any]]:
    """Returns the finished training, and its summary."""
    started, start = perf_counter(), latest_whole(run.checkpoints)
    if start:
        say(f"Resuming run {record.run_id} from step {start.step:,}.")
    if (group := job.group).size > 1:
        say(f"Sharing {config.env.num_envs} envs among {group.size} ranks.")
    source, phases = run.source(record), phase_envs(config)
    progress = ProgressBar(config.train.total_steps, job.progress_bar)
    late_data, episodes = LateData(run, record, config.env), run.path / LATE_EPISODES
    with (
        logging_opens(late_data.log),
        assemble(
            config, phases, run, record, progress, start, job.factory, signals, group=group
        ) as training,
    ):
        resumed_from, entries = training.learner.steps, training.history.checkpoints
        if training.learner.diverged:
            record.unprovable = record.unprovable or DIVERGED
        if known := record.unprovable:
            warn(f"This run cannot be proved: {known}.")
        if record.in_torch:
            say(in_torch(record))
        record.packages |= machine.imported_versions() | machine.versions(["mlflow"])
        run.write_record(record)
        tracker.catch_up(training.history)
        _pause_if_due(training, job)
        for step in training.run(tracker):
            if is_stopping := bool(signals) and not training.finished:
                training.checkpoint_now()
            if entries and entries[-1]["step"] == step:
                if late_data.update() | _note_refusal(record, training):
                    run.write_record(record)
                if training.late_replay:
                    training.late_replay.save(episodes / f"from-{resumed_from}.safetensors")
            if is_stopping:
                raise StoppedError(
                    f"{signals[0].name} stopped the run at step {step:,}, after a checkpoint. "
                    "The same command carries on.",
                    signals[0],
                )
            _pause_if_due(training, job)
        group.broadcast(END)
        training.mend_pieces()
        late_data.update()
        doubt = late_doubt(group, record, source)
        if training.learner.diverged:
            record.unprovable = record.unprovable or DIVERGED
        record.unprovable = record.unprovable or doubt or training.replay_late(episodes)
    if record.unprovable and not known:
        warn(f"This run cannot be proved: {record.unprovable}.")
    if record.portable and record.in_torch:  # Until now, that would have changed its identity.
        record.portable = False
        record.fingerprint |= machine.fingerprint(config.device, 1, portable=False)
        record.fingerprint["libraries"] |= machine.versions(machine.NUMERIC)
        tracker.tags = {**tracker.tags, **record_tags(run, record)}
        tracker.open()
    history = training.history
    mend_best(config, run, record, history)
    return training, {
        "run_id": record.run_id,
        **results_of(history, record),
        "best_by": training.best_by,
        "resumed_from": resumed_from,
        "steps_per_s": history.steps_per_s(training.learner.steps),
        "seconds": {"this_process": perf_counter() - started},
    }


def _note_refusal(record: Provenance, training: Training) -> bool:
    """Returns whether something has gone to torch that the rehearsal did not show."""
    if is_new := bool(training.learner.refusal and not record.in_torch and record.portable):
        record.in_torch = training.learner.refusal
        say(in_torch(record))
    return is_new


def _pause_if_due(training: Training, job: Job) -> None:
    validated, due = training.history.validated, job.pause_at * training.config.total_steps
    if validated and validated[-1]["step"] >= due and not training.finished:
        raise PausedError(validated)


def _log_model(config: Config, out: Path, job: Job, client: "RunClient") -> None:
    from tidyrl.stages.serving import graphs_of, servable

    # The run has only just recorded its source, from the code that it was asked to run.
    own = replace(config, checkpoint=str(out), trust=True)
    try:
        with open_trained(own, job.factory) as trained:
            client.log_model(*servable(graphs_of(trained), trained))
    except TrackingError:
        raise
    except Exception as error:  # A model that cannot be exported is still a finished run.
        warn(f"The run has no ONNX model: {error}")


def _naming(job: Job) -> Naming:
    """By hand, what was typed sets a run apart. In the pipeline, params.yaml and `dvc exp` do."""
    overrides = job.overrides if job.resolved else job.typed
    return Naming(overrides, bool(job.resolved), os.environ.get("DVC_EXP_NAME"))


def _tags(run: RunFolder, record: Provenance, job: Job) -> dict[str, str]:
    tags = {
        "mlflow.parentRunId": job.sweep,
        "overrides": brief(job.overrides)[:5000],
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return record_tags(run, record) | {key: value for key, value in tags.items() if value}


@contextmanager
def _reporting_failure(tracker: MlflowTracker, run: RunFolder) -> Iterator[None]:
    """Tell MLflow how the run stopped, and the user where its checkpoints are."""
    try:
        yield
    except BaseException as error:
        killed = isinstance(error, StoppedError | PausedError | KeyboardInterrupt | SystemExit)
        if tracker.is_open and not isinstance(error, UnansweredError):
            with suppress(TrackingError):
                tracker.end("KILLED" if killed else "FAILED", f"{type(error).__name__}: {error}")
        if isinstance(error, PausedError):
            say(f"Paused at step {error.validated[-1]['step']:,}.")
        elif folders_in(run.checkpoints):
            say(f"The run's checkpoints are kept in {run.path}")
        elif isinstance(error, UserError | TrackingError):
            remove_folder(run.path)
        raise
