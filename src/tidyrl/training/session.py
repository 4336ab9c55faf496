"""Training a run, or carrying on with it, and leaving its folder in `out` and in MLflow."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from signal import Signals
from time import perf_counter
from typing import Any

from tidyrl.config.checking import phase_envs
from tidyrl.config.limits import warn_of_unused
from tidyrl.config.schema import Config
from tidyrl.core.errors import UserError
from tidyrl.loading.parent import parent_to_train_from
from tidyrl.loading.trained import open_trained
from tidyrl.models.determinism import torch_settings
from tidyrl.native.compiled import refuse_unsafe_fork
from tidyrl.provenance import machine
from tidyrl.provenance.allowlist import note_trained_here
from tidyrl.provenance.identity import identity_of, in_torch
from tidyrl.provenance.late_data import STAMP, LateData
from tidyrl.provenance.trust import recorded_source
from tidyrl.provenance.unfinished import claim
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.disk_errors import explained_disk_errors
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import FILES, FOLDERS, LOGGED, SUMMARY, EventLog, RunFolder, results_of
from tidyrl.runs.store import folders_in, latest_whole
from tidyrl.support.console import say, warn
from tidyrl.support.files import read_json, remove_folder
from tidyrl.support.project import out_folder
from tidyrl.support.signals import StoppedError, deferred_signals
from tidyrl.tracking.errors import TrackingError, UnansweredError
from tidyrl.tracking.tracker import MlflowTracker
from tidyrl.training.assembly import assemble
from tidyrl.training.callbacks import ProgressBar
from tidyrl.training.job import Job, PausedError, check_stamp, finished_earlier, naming_of, tags_of
from tidyrl.training.lockstep import END
from tidyrl.training.loop import Training
from tidyrl.training.ranks import changes_since_start, check_alike, lead_ranks
from tidyrl.training.repair import repair_best
from tidyrl.training.report import say_diagnosis, say_summary
from tidyrl.training.snapshot import policy_specs, write_snapshot
from tidyrl.user_code.opened import logging_opens

DIVERGED = "the env did not replay its episodes on a resume, so they were restarted"
# In an unfinished run's folder: the last episodes of each process that has trained it.
LATE_EPISODES = "late_episodes"


def train(config: Config, job: Job) -> dict[str, Any]:
    """Train a run to its end. Returns its summary, with its folder as `out`."""
    out, parent = out_folder(config.out, config.task), parent_to_train_from(config)
    with (
        _process_set_up(config, job),
        _locked_output(out, config) as output,
        recorded_source(parent, config.trust),
        ExitStack() as until_finished,
    ):
        lead_ranks(job.group, config, parent)
        with _snapshot(config, parent, job) as (snapshot, machines):
            if earlier := finished_earlier(job, identity_of(snapshot.run_spec()), output):
                say(f"Skipping {job.name}: it finished as run {earlier}.")
                return read_json(out / SUMMARY) | {"out": str(out)}
            # An unfinished run with the same identity carries on.
            run = until_finished.enter_context(claim(snapshot, config.out))
        if parent and config.train.resume:
            parent.copy_chunks_to(run.path)

        signals = job.group.pooled(until_finished.enter_context(deferred_signals()))
        session = Session(config, job, run, machines, signals)
        with session.tracked():
            training, summary = session.train()
            session.publish(training, summary, output)
        remove_folder(run.path)

    say_summary(config, session.events.run_spec, summary, training.history, out)
    if not session.tracker.is_deleted:
        say(f"MLflow run {summary['run_id']}. To see it: {session.tracker.client.url()}")
    if config.train.diagnose and not job.sweep:
        say_diagnosis(config, out, training.history, training.best_by, job.factory)
    return summary | {"out": str(out)}


@contextmanager
def _process_set_up(config: Config, job: Job) -> Iterator[None]:
    refuse_unsafe_fork()
    job.group.prepare(config)
    with explained_disk_errors(), torch_settings(config.device, config.train.torch_threads):
        yield


@contextmanager
def _locked_output(out: Path, config: Config) -> Iterator[Output]:
    """Lock `out`, and refuse it before training if the run's files could not go there."""
    names = [*FOLDERS, *FILES]
    if config.train.callbacks:
        names.append(LOGGED)
    with Output(out).claimed() as output:
        output.check_free("train", names)
        yield output


@contextmanager
def _snapshot(
    config: Config, parent: Checkpoint | None, job: Job
) -> Iterator[tuple[RunFolder, list[dict[str, Any]]]]:
    """Record the run in a temporary folder. Yields that, and the machine of each rank."""
    with tempfile.TemporaryDirectory(prefix="tidyrl-snapshot-") as folder:
        snapshot = RunFolder(Path(folder))
        write_snapshot(config, snapshot, parent, job.factory, job.group.size)
        run_spec = snapshot.run_spec()
        machines = check_alike(job.group, run_spec, config.device)
        if job.resolved:
            check_stamp(*job.resolved, identity_of(run_spec))
        else:  # In the pipeline, build-env has said so.
            warn_of_unused(config, job.overrides, policy_specs(config, snapshot.path))
        yield snapshot, machines


class Session:
    """One process's part of a run: from its latest checkpoint to its end, or to a stop."""

    def __init__(
        self,
        config: Config,
        job: Job,
        run: RunFolder,
        machines: list[dict[str, Any]],
        signals: list[Signals],
    ) -> None:
        self.config, self.job, self.run = config, job, run
        self.machines, self.signals = machines, signals
        self.events = EventLog(run)
        note_trained_here(self.events.run_spec)
        tags = tags_of(run, self.events.run_spec, job)
        self.tracker = MlflowTracker(job.client, run, job.name or naming_of(job), tags)

    @contextmanager
    def tracked(self) -> Iterator[None]:
        """Open the MLflow run. If this block fails, tell MLflow why, and the user what is kept."""
        tracker = self.tracker
        try:
            tracker.open()
            self.events.add(run_id=tracker.run_id)
            yield
        except BaseException as error:
            killed = isinstance(error, StoppedError | PausedError | KeyboardInterrupt | SystemExit)
            if tracker.is_open and not isinstance(error, UnansweredError):
                with suppress(TrackingError):
                    cause = f"{type(error).__name__}: {error}"
                    tracker.end("KILLED" if killed else "FAILED", cause)
            if isinstance(error, PausedError):
                say(f"Paused at step {error.validated[-1]['step']:,}.")
            elif folders_in(self.run.checkpoints):
                say(f"The run's checkpoints are kept in {self.run.path}")
            elif isinstance(error, UserError | TrackingError):
                remove_folder(self.run.path)
            raise

    def train(self) -> tuple[Training, dict[str, Any]]:
        """Run the loop to its end. Returns the finished training, and its summary."""
        config, job, run, events = self.config, self.job, self.run, self.events
        started, start = perf_counter(), latest_whole(run.checkpoints)
        if start:
            say(f"Resuming run {events.run_spec.run_id} from step {start.step:,}.")
        if job.group.size > 1:
            say(f"Sharing {config.env.num_envs} envs among {job.group.size} ranks.")
        progress = ProgressBar(config.train.total_steps, job.progress_bar)
        late_data, phases = LateData(run, events, config.env), phase_envs(config)
        with (
            logging_opens(late_data.log),
            assemble(
                config,
                phases,
                run,
                events.run_spec,
                progress,
                start,
                job.factory,
                self.signals,
                group=job.group,
            ) as training,
        ):
            resumed_from = training.learner.steps
            self._note_start(training)
            known_reason = events.run_spec.unprovable
            self._run_loop(training, late_data)
            self._check_proof(training, late_data)
        if events.run_spec.unprovable and not known_reason:
            warn(f"This run cannot be proved: {events.run_spec.unprovable}.")
        if events.run_spec.portable and events.run_spec.in_torch:
            self._give_up_portability()
        events.add(unprovable=repair_best(config, run, events.run_spec, training.history))
        return training, {
            "run_id": events.run_spec.run_id,
            **results_of(training.history, events.run_spec),
            "best_by": training.best_by,
            "resumed_from": resumed_from,
            "steps_per_s": training.history.steps_per_s(training.learner.steps),
            "seconds": {"this_process": perf_counter() - started},
        }

    def publish(self, training: Training, summary: dict[str, Any], output: Output) -> None:
        """Move the finished run into `out`, and then give MLflow its copy."""
        tracker = self.tracker
        try:
            with training.history.timing("tracking"):
                tracker.flush()
        finally:  # The run is safely in `out` before MLflow's failure is reported.
            self.events.add(run_id=tracker.run_id)
            summary["run_id"] = tracker.run_id
            summary["seconds"] |= training.history.seconds
            self.run.complete(self.events.run_spec, training.history, summary)
            output.publish_run(self.run)
        if not tracker.is_deleted:
            tracker.client.deliver(self.run.path, summary, self.config.train.upload_buffer)
            if self.job.log_model:
                self._log_model(output.path)
            tracker.end("FINISHED")

    def _note_start(self, training: Training) -> None:
        self.events.add(
            machines=self.machines,
            packages=machine.imported_versions() | machine.versions(["mlflow"]),
            late_stamp=self.job.resolved[1].get(STAMP, "") if self.job.resolved else "",
            unprovable=DIVERGED if training.learner.diverged else None,
        )
        run_spec = self.events.run_spec
        if run_spec.unprovable:
            warn(f"This run cannot be proved: {run_spec.unprovable}.")
        if run_spec.in_torch:
            say(in_torch(run_spec))

    def _run_loop(self, training: Training, late_data: LateData) -> None:
        """Train, and after each iteration obey any signal to stop, or the job's pause."""
        entries = training.history.checkpoints
        episodes = self.run.path / LATE_EPISODES / f"from-{training.learner.steps}.safetensors"
        self.tracker.catch_up(training.history)
        self._pause_if_due(training)
        for step in training.run(self.tracker):
            if is_stopping := bool(self.signals) and not training.finished:
                training.checkpoint_now()
            if entries and entries[-1]["step"] == step:
                late_data.update()
                self._note_refusal(training.learner.refusal)
                if training.late_replay:
                    training.late_replay.save(episodes)
            if is_stopping:
                raise StoppedError(
                    f"{self.signals[0].name} stopped the run at step {step:,}, after a checkpoint. "
                    "The same command carries on.",
                    self.signals[0],
                )
            self._pause_if_due(training)
        self.job.group.broadcast(END)
        training.repair_chunks()

    def _pause_if_due(self, training: Training) -> None:
        validated = training.history.validated
        due = self.job.pause_at * self.config.train.total_steps
        if validated and validated[-1]["step"] >= due and not training.finished:
            raise PausedError(validated)

    def _note_refusal(self, refusal: str | None) -> None:
        """Log it if something has gone to torch that the rehearsal did not show."""
        if refusal and self.events.run_spec.portable and not self.events.run_spec.in_torch:
            self.events.add(in_torch=refusal)
            say(in_torch(self.events.run_spec))

    def _check_proof(self, training: Training, late_data: LateData) -> None:
        """Log the first reason why the finished run cannot be proved, if there is one."""
        late_data.update()
        run_spec = self.events.run_spec
        changes = changes_since_start(self.job.group, run_spec, self.run.source(run_spec))
        diverged = DIVERGED if training.learner.diverged else None
        reason = run_spec.unprovable or diverged or changes
        self.events.add(unprovable=reason or training.replay_late(self.run.path / LATE_EPISODES))

    def _give_up_portability(self) -> None:
        """Tie the run to this hardware. Before its end, that would have changed its identity."""
        fingerprint = machine.fingerprint(self.config.device, 1, portable=False)
        libraries = self.events.run_spec.fingerprint["libraries"] | machine.versions(
            machine.NUMERIC
        )
        self.events.add(portable=False, fingerprint=fingerprint | {"libraries": libraries})
        self.tracker.tags = tags_of(self.run, self.events.run_spec, self.job)
        self.tracker.open()

    def _log_model(self, out: Path) -> None:
        from tidyrl.loading.serving import graphs_of, servable  # onnx is slow to import.

        # The run has only just recorded its source, from the code that it was asked to run.
        own = replace(self.config, checkpoint=str(out), trust=True)
        try:
            with open_trained(own, self.job.factory) as trained:
                self.tracker.client.log_model(*servable(graphs_of(trained), trained))
        except TrackingError:
            raise
        except Exception as error:  # A model that cannot be exported is still a finished run.
            warn(f"The run has no ONNX model: {error}")
