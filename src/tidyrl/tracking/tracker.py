"""Sending a run's records to MLflow: each step once, and without ever holding training up."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from tidyrl.checkpoints.history import History
from tidyrl.checkpoints.run_folder import Provenance, RunFolder
from tidyrl.support.console import warn
from tidyrl.support.files import digest
from tidyrl.tracking.errors import (
    PATIENCE_SECONDS,
    TrackingError,
    UnansweredError,
    answer_to,
    in_background,
    tracking_errors,
    without_passwords,
)
from tidyrl.tracking.run_tags import log_datasets, log_results, log_run_folder
from tidyrl.tracking.store import Store, is_on_server, safe_name

FLUSH_SECONDS = 5
RETRY_SECONDS = 120
# Training waits this long for a flush, which then goes on beside it.
LONGEST_PAUSE = 1


class MlflowTracker:
    store: Store

    def __init__(
        self,
        run: RunFolder,
        record: Provenance,
        name: str | Callable[[Store], str],
        tags: Mapping[str, str],
    ) -> None:
        """A name that follows from the store gets a number if it is taken, as in `NAME #2`."""
        self.run, self.record, self.name, self.tags = run, record, name, tags
        # Until MLflow has named the run, its checkpoints carry the token.
        self.run_id = record.run_id or record.token
        self.is_open = self.is_deleted = False
        self.waiting: list[Metric] = []
        self.waiting_files: list[Path] = []
        self.next_flush = 0.0
        # The steps that MLflow has of each metric; None when that must be asked.
        self.logged: dict[str, set[int]] | None = None
        self.request: Future[None] | None = None

    def open(self) -> None:
        """Find the run of this record, or create it. A silent server is tried again later."""
        try:
            self._ask(self._open)
        except UnansweredError as error:
            self._postpone(error)

    def _open(self) -> None:
        store = self.store = Store()
        found = [run.info.run_id for run in store.tagged("tidyrl.token", self.record.token)]
        marks = {"tidyrl.token": self.record.token, "tidyrl.kind": "train"}
        run_id = found[0] if found else self._create(marks)
        # Checkpoints may name the token, or a run that has been deleted.
        earlier = {"tidyrl.stands_for": self.run_id} if self.run_id != run_id else {}
        store.describe(run_id, self.record.settings, {**self.tags, **earlier})
        log_datasets(store, run_id, self.record)
        store.client.update_run(run_id, status="RUNNING")
        if "tidyrl.stopped_by" in store.client.get_run(run_id).data.tags:
            store.client.delete_tag(run_id, "tidyrl.stopped_by")
        self.run_id, self.is_open = run_id, True
        store.check_artifact_store(run_id)

    def _create(self, marks: Mapping[str, str]) -> str:
        if isinstance(self.name, str):
            return self.store.create(self.name, marks)
        key = digest(name := self.name(self.store))[:12]
        if namesakes := len(self.store.tagged("tidyrl.name", key)):
            name += f" #{namesakes + 1}"
        return self.store.create(name, {**marks, "tidyrl.name": key})

    def _ask(self, call: Callable[[], None]) -> None:
        """One request at a time, and no long wait for a server."""
        seconds = PATIENCE_SECONDS if is_on_server() else None
        if self.request and not wait([self.request], seconds).done:
            raise UnansweredError(seconds)
        self.request = in_background(call)
        answer_to(self.request, seconds)

    def _postpone(self, error: Exception) -> None:
        warn(f"{str(error).splitlines()[0]}\nTraining goes on, and its records will follow.")
        self.next_flush = time.monotonic() + RETRY_SECONDS

    def catch_up(self, history: History) -> None:
        """Queue the curves of a resumed run, in case some never arrived."""
        for row in history.curves:
            self._queue(int(row["step"]), {name: row[name] for name in row if name != "step"})

    def write(self, step: int, values: dict[str, float]) -> None:
        self._queue(step, values)
        if time.monotonic() >= self.next_flush and (not self.request or self.request.done()):
            self.next_flush = time.monotonic() + FLUSH_SECONDS
            self.request = in_background(self._send_or_postpone)
            wait([self.request], LONGEST_PAUSE)

    def write_file(self, step: int, name: str, data: bytes) -> None:
        """Into the run's folder at once, and to MLflow with the next metrics."""
        self.waiting_files.append(self.run.log_file(step, name, data))

    def _queue(self, step: int, values: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self.waiting.extend([Metric(safe_name(k), value, now, step) for k, value in values.items()])

    def _send_or_postpone(self) -> None:
        try:
            with tracking_errors():
                self._send()
        except TrackingError as error:
            self._postpone(error)

    def _send(self) -> None:
        if not self.is_open:
            self._open()
        batch = self.waiting.copy()  # Training may add to it meanwhile.
        try:
            if not self.is_deleted:
                logged = self._ask_logged() if self.logged is None else self.logged
                self.logged = None  # A batch that fails may still have arrived.
                if new := [each for each in batch if each.step not in logged.get(each.key, ())]:
                    self.store.client.log_batch(self.run_id, metrics=new)
                self.logged = logged
                self._send_files()
        except MlflowException:
            self._look_up()
            if not self.is_deleted:
                raise
        del self.waiting[: len(batch)]

    def _send_files(self) -> None:
        while self.waiting_files:
            path = self.waiting_files[0]
            place = Path("train", path.parent.relative_to(self.run.path)).as_posix()
            self.store.client.log_artifact(self.run_id, str(path), place)
            del self.waiting_files[0]

    def _ask_logged(self) -> dict[str, set[int]]:
        client = self.store.client
        return {
            name: {metric.step for metric in client.get_metric_history(self.run_id, name)}
            for name in client.get_run(self.run_id).data.metrics
        }

    def _look_up(self) -> None:
        if not self.is_open:
            self._open()
        if not self.is_deleted and self.store.get(self.run_id) is None:
            self.is_deleted = True
            warn(
                f"MLflow's run {self.run_id} was deleted. Training goes on, into its folder alone."
            )

    def flush(self) -> None:
        """Send all that is waiting, however long it takes a store that answers at all."""
        self._ask(self._look_up)
        with tracking_errors():
            self._send()

    def deliver(self, folder: Path, summary: Mapping[str, Any], with_buffer: bool) -> None:
        """Send the finished run's folder."""
        with tracking_errors():
            log_run_folder(self.store, self.run_id, folder, with_buffer)
            log_results(self.store, self.run_id, summary)

    def end(self, status: str, cause: str | None = None) -> None:
        self.flush()
        if self.is_deleted:
            return
        with tracking_errors():
            if cause:
                cause = without_passwords(cause)[:2000]
                self.store.client.set_tag(self.run_id, "tidyrl.stopped_by", cause)
            self.store.client.set_terminated(self.run_id, status)
