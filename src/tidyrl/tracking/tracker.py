"""Sending a run's records to MLflow: each step once, and without ever holding training up."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

from tidyrl.runs.history import History
from tidyrl.runs.run_folder import RunFolder
from tidyrl.support.console import warn
from tidyrl.tracking.errors import (
    PATIENCE_SECONDS,
    TrackingError,
    UnansweredError,
    answer_to,
    in_background,
    is_on_server,
)
from tidyrl.tracking.run_tags import Naming

if TYPE_CHECKING:
    from tidyrl.tracking.run_client import RunClient

FLUSH_SECONDS = 5
RETRY_SECONDS = 120
# Training waits this long for a flush, which then goes on beside it.
LONGEST_PAUSE = 1


class MlflowTracker:
    def __init__(
        self,
        client: "RunClient | None",
        run: RunFolder,
        name: str | Naming,
        tags: Mapping[str, str],
    ) -> None:
        """Without a client, it makes one in this process."""
        if client is None:
            from tidyrl.tracking.run_client import RunClient

            client = RunClient()
        self.client, self.run, self.name, self.tags = client, run, name, tags
        run_spec = run.run_spec()
        # Until MLflow has named the run, its checkpoints carry the token.
        self.run_id = run_spec.run_id or run_spec.token
        self.is_open = self.is_deleted = False
        self.waiting: list[tuple[str, float, int, int]] = []
        self.waiting_files: list[Path] = []
        self.next_flush = 0.0
        self.request: Future[None] | None = None

    def open(self) -> None:
        """Find the run of this record, or create it. A silent server is tried again later."""
        try:
            self._ask(self._open)
        except UnansweredError as error:
            self._postpone(error)

    def _open(self) -> None:
        self.run_id = self.client.open(self.run.run_spec(), self.run_id, self.name, self.tags)
        self.is_open = True
        self.client.check_artifact_store()

    def _ask(self, call: Callable[[], None]) -> None:
        """Make one request at a time, with no long wait for a server."""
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
        """Write a file into the run's folder at once, and to MLflow with the next metrics."""
        self.waiting_files.append(self.run.log_file(step, name, data))

    def _queue(self, step: int, values: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self.waiting.extend([(name, value, now, step) for name, value in values.items()])

    def _send_or_postpone(self) -> None:
        try:
            self._send()
        except TrackingError as error:
            self._postpone(error)

    def _send(self) -> None:
        if not self.is_open:
            self._open()
        batch = self.waiting.copy()  # Training may add to it meanwhile.
        try:
            if not self.is_deleted:
                self.client.log_metrics(batch)
                self._send_files()
        except TrackingError:
            self._look_up()
            if not self.is_deleted:
                raise
        del self.waiting[: len(batch)]

    def _send_files(self) -> None:
        while self.waiting_files:
            path = self.waiting_files[0]
            place = Path("train", path.parent.relative_to(self.run.path)).as_posix()
            self.client.log_file(path, place)
            del self.waiting_files[0]

    def _look_up(self) -> None:
        if not self.is_open:
            self._open()
        if not self.is_deleted and self.client.is_deleted():
            self.is_deleted = True
            warn(
                f"MLflow's run {self.run_id} was deleted. Training goes on, into its folder alone."
            )

    def flush(self) -> None:
        """Send all that is waiting, however long it takes a store that answers at all."""
        self._ask(self._look_up)
        self._send()

    def end(self, status: str, cause: str | None = None) -> None:
        self.flush()
        if not self.is_deleted:
            self.client.end(status, cause)
