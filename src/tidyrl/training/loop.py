"""The one training loop: iterate, validate, log, checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tidyrl.config.run_config import TrainConfig
from tidyrl.core.errors import UserError
from tidyrl.core.group import Group
from tidyrl.core.protocols import Learner, Tracker
from tidyrl.core.record import Record
from tidyrl.core.requirements import shortfall
from tidyrl.core.results import MISSING_RATE, WRAPPED_RETURN, means_of, metric_of
from tidyrl.core.seeding import stream
from tidyrl.envs.trace import Trace, Turns
from tidyrl.models.determinism import seeded_torch
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.history import ACTIVITIES, Entry, History, standing
from tidyrl.runs.store import CheckpointStore
from tidyrl.support.console import warn
from tidyrl.support.state import load_state, load_weights
from tidyrl.support.stateful import StateWatch
from tidyrl.training import lockstep
from tidyrl.training.callbacks import Callback, RunView
from tidyrl.training.late_replay import LateReplay
from tidyrl.training.validation import Validator

# Curves get about this many points, and more in a run so long that they would be further apart.
CURVE_POINTS = 200
WIDEST_CURVE_GAP = 20_000
_CALLBACKS = "train.callbacks"


@dataclass
class Training:
    config: TrainConfig
    seed: int
    learner: Learner
    validator: Validator
    # The episode result that the task is scored by.
    score: str
    checkpoints: CheckpointStore
    callbacks: dict[str, Callback]
    # Of `training` and of `validation`, and what each held at the last checkpoint.
    traces: Mapping[str, Trace]
    group: Group = field(default_factory=Group)
    device: str = "cpu"
    last_turns: dict[str, Turns] = field(default_factory=dict)
    history: History = field(default_factory=History)
    watches: Sequence[StateWatch] = ()
    late_replay: LateReplay | None = None
    # Whether the latest training episodes meet train.require, where that is to count.
    is_met_in_training: Callable[[], bool] = lambda: True
    # To train a run again: where it was stopped, if it was. A callback may have gone by the clock.
    recorded_stops: Mapping[int, str] | None = None
    # The steps at which a callback asked to stop.
    asked_to_stop: list[int] = field(default_factory=list)
    warn_once: Callable[[str], None] = field(default_factory=lambda: cache(warn))

    def run(self, tracker: Tracker) -> Iterator[int]:
        """Train to the end, yielding after each iteration, where it is safe to stop."""
        config, history = self.config, self.history
        self._standings = tuple(map(standing, history.validated))
        validate_every = config.validate_every or math.ceil(config.total_steps / 10)
        record_every = min(math.ceil(config.total_steps / CURVE_POINTS), WIDEST_CURVE_GAP)
        while not self.finished:
            before = self.learner.steps
            if overdue := bool(history.checkpoints and "validation_due" in history.checkpoints[-1]):
                entry = self._entry(history.checkpoints.pop().get("stopped_by"))
            else:
                entry = self._iterate(tracker)
            if overdue or "stopped_by" in entry or self._passed(validate_every, before):
                self._validate(entry, tracker)
            validation = entry.get("validation", {})
            if "validation_due" not in entry and (validation or self._passed(record_every, before)):
                with history.timing("tracking"):
                    self._log(tracker, validation)
            if (
                validation
                or "validation_due" in entry
                or self._passed(config.checkpoint_every, before)
            ):
                self._save(entry)
            yield self.learner.steps

    @property
    def finished(self) -> bool:
        entries = self.history.checkpoints
        if not entries or "validation" not in entries[-1]:
            return False
        return entries[-1]["step"] >= self.config.total_steps or "stopped_by" in entries[-1]

    @property
    def best_by(self) -> str:
        """The name of the result that ranks checkpoints."""
        return self.config.best_by or self.score

    def checkpoint_now(self) -> None:
        """Save the current step, unless it has been saved."""
        saved = self.history.checkpoints
        if not saved or saved[-1]["step"] != self.learner.steps:
            self._save(self._entry() | {"scheduled": False})

    def repair_chunks(self) -> None:
        """Hash every buffer chunk at the end, since a disk may damage one and leave its times
        alone.
        """
        if self.checkpoints.chunks.exists():
            self.checkpoints.repair_chunks(self.learner.training_state())

    def replay_late(self, folder: Path) -> str | None:
        """Why the finished run cannot be proved, if a replay of its late episodes shows that."""
        if self.late_replay is None:
            return None
        with self.seeded("validations"):
            validation = self.last_turns.get("validation")
            return self.late_replay.unprovable_reason(folder, self.learner.policy, validation)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint. A callback that it knows nothing of starts afresh."""
        checkpoint.check_chunks()
        state = load_state(checkpoint.folder, checkpoint.chunks_folder, self.device)
        for name, saved in state.pop(_CALLBACKS, {}).items():
            if name in self.callbacks:
                self.callbacks[name].load_state_dict(saved)
        state = migrations.training_state(state, self.learner)
        self.group.broadcast(lockstep.RESTORE)
        saved = self.group.broadcast((load_weights(checkpoint.folder), state), lockstep.RESTORE)
        self.learner.restore(*saved)

    def _iterate(self, tracker: Tracker) -> Entry:
        history = self.history
        with self.seeded("iterations"):
            with history.timing("learning"):
                self.group.broadcast(lockstep.ITERATE)
                metrics = self.learner.iterate()
            history.spend(self.learner.seconds)
            history.pending = (Record.of_totals(history.pending) | metrics).totals
            return self._entry(self._call("on_iteration", tracker, metrics, self._entry()))

    def _validate(self, entry: Entry, tracker: Tracker) -> None:
        with self.seeded("validations"):
            with self.history.timing("validation"):
                self.group.broadcast(lockstep.VALIDATE)
                means = self.validator.means(self.learner.policy)
            if means is None:
                entry["scheduled"], entry["validation_due"] = False, True
                return
            entry["validation"] = self._finite(means, "validation/")
            self._rank(entry)
            self._standings += (standing(entry),)
            if reason := self._call("on_validation", tracker, {}, entry):
                entry.setdefault("stopped_by", reason)

    def _call(
        self, hook: str, tracker: Tracker, metrics: Mapping[str, float], entry: Entry
    ) -> str | None:
        """Call a hook of every callback. Returns the reason to stop, if there is one."""
        history, step = self.history, entry["step"]
        view = RunView(
            step=step,
            total_steps=self.config.total_steps,
            model=self.learner.model,
            score=self.score,
            steps_per_s=history.steps_per_s(step),
            metrics=means_of(metrics),
            validation=dict(entry.get("validation", {})),
            standings=self._standings,
        )
        with history.timing("tracking"):
            for callback in self.callbacks.values():
                getattr(callback, hook)(view)
            if view.logged:
                history.pending = (Record.of_totals(history.pending) | view.logged).totals
            for name, data in view.files.items():
                tracker.write_file(step, name, data)
        if view.stop_reason:
            self.asked_to_stop.append(step)
        return view.stop_reason if self.recorded_stops is None else self.recorded_stops.get(step)

    def seeded(self, purpose: str) -> AbstractContextManager[None]:
        """What a plug-in draws from torch's global generator follows from the seed and the step."""
        return seeded_torch(stream(self.seed, purpose, self.learner.steps))

    def _entry(self, stopped_by: str | None = None) -> Entry:
        entry = Entry(step=self.learner.steps, weights_sha256="", scheduled=True)
        if adaptations := self.learner.adaptations():
            entry["adaptations"] = adaptations
        return entry | {"stopped_by": stopped_by} if stopped_by else entry

    def _save(self, entry: Entry) -> None:
        with self.history.timing("checkpoints"):
            self.learner.check_traces()
            self.group.broadcast(lockstep.COMPARE)
            lockstep.compare_ranks(self.group, self.learner, self.traces)
            state = self.learner.training_state()
            states = {name: callback.state_dict() for name, callback in self.callbacks.items()}
            if states := {name: saved for name, saved in states.items() if saved}:
                state[_CALLBACKS] = states
            self.last_turns = {name: trace.take() for name, trace in self.traces.items()}
            hashes = {name: turns.hashes for name, turns in self.last_turns.items()}
            self.checkpoints.save(self.learner.weights(), state, self.history, entry, hashes)
        for name in (name for watch in self.watches for name in watch.changed()):
            self.warn_once(f"{name} changes, and a resume would lose it. Add it to `checkpointed`.")

    def _rank(self, entry: Entry) -> None:
        """Add to a validated entry what `standing` ranks it by."""
        name, validation = metric_of(self.best_by), entry["validation"]
        if missing := validation.get(name + MISSING_RATE, 0):
            entry["missing"] = missing
        if missed_by := shortfall(self.config.requirements, validation):
            entry["shortfall"] = missed_by
        elif not self.is_met_in_training():
            entry["missed_in_training"] = True
        if name in validation:
            entry["objective"] = validation[name] if name == self.best_by else -validation[name]
        elif missing == 1:
            entry["objective"] = None
        else:
            raise UserError(
                f"train.best_by: {name!r} is infinite in validation, so it ranks nothing."
            )
        if name == WRAPPED_RETURN and not self.config.best_by:
            entry["own_return"] = validation["return"]

    def _passed(self, every: int | None, before: int) -> bool:
        """Whether the last iteration crossed a multiple of `every`, or the end of the run."""
        steps = self.learner.steps
        crossed = every is not None and steps // every > before // every
        return crossed or steps >= self.config.total_steps

    def _log(self, tracker: Tracker, validation: Mapping[str, float]) -> None:
        history, steps = self.history, self.learner.steps
        values = self._finite(means_of(Record.of_totals(history.pending)))
        values |= {f"validation/{name}": value for name, value in validation.items()}
        values["speed/steps_per_s"] = history.steps_per_s(steps)
        if validation:
            values |= {f"seconds/{name}": history.seconds.get(name, 0.0) for name in ACTIVITIES}
        history.pending = {}
        history.curves.append({"step": steps, **values})
        tracker.write(steps, values)

    def _finite(self, values: Mapping[str, float], prefix: str = "") -> dict[str, float]:
        """Keep the finite values, and warn of infinite ones.

        A learner may give NaN for a figure that is undefined. An episode's NaN is inf - inf.
        """
        for name, value in values.items():
            if math.isinf(value) or (math.isnan(value) and (prefix or name.startswith("episode/"))):
                self.warn_once(f"{prefix}{name} is infinite at some steps, which are left out.")
        return {name: value for name, value in values.items() if math.isfinite(value)}


class _Nowhere:
    def write(self, step: int, values: dict[str, float]) -> None:
        pass

    def write_file(self, step: int, name: str, data: bytes) -> None:
        pass


def train_again(training: Training, entries: Sequence[Entry], last_step: int) -> Iterator[Entry]:
    """Train as a run did, and yield each new checkpoint.

    `entries` are its own, with any from a signal.
    """
    steps = {entry["step"] for entry in entries}
    training.recorded_stops = {e["step"]: e["stopped_by"] for e in entries if "stopped_by" in e}
    for step in training.run(_Nowhere()):
        if step in steps:
            training.checkpoint_now()
        yield from (entry for entry in training.history.checkpoints[-1:] if entry["step"] == step)
        if step >= last_step:
            break
