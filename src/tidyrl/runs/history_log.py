"""A run's history on disk: one file that only grows, with a line for each checkpoint.

A line holds what the history has gained since the one before. A checkpoint holds a `Mark` of how
much of the file is its own past, so it costs the same however long the run has been.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tidyrl.runs.history import History
from tidyrl.support.files import is_plain_file, sha256

# The `size` and the `sha256` of the log's beginning.
Mark: TypeAlias = dict[str, Any]


class HistoryLog:
    def __init__(self, path: Path) -> None:
        self.path, self._size, self._hash = path, 0, hashlib.sha256()
        self._entries = self._curves = 0

    def continue_from(self, mark: Mark, history: History) -> None:
        """What follows `mark` was written for a checkpoint that is lost, and will be replaced."""
        self._size, self._hash = mark["size"], hashlib.sha256(_beginning(self.path, mark["size"]))
        self._entries, self._curves = len(history.checkpoints), len(history.curves)

    def append(self, history: History, traces: Mapping[str, bytes]) -> Mark:
        """Add a line to the log.

        The last entry is always new. It may replace one of the same step.
        """
        news = {
            "checkpoints": history.checkpoints[min(self._entries, len(history.checkpoints) - 1) :],
            "curves": history.curves[self._curves :],
            "traces": {name: b64encode(trace).decode() for name, trace in traces.items() if trace},
        }
        line = f"{json.dumps(news)}\n".encode()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._size += len(line)
        self._hash.update(line)
        self._entries, self._curves = len(history.checkpoints), len(history.curves)
        return {"size": self._size, "sha256": self._hash.hexdigest()}


def read_lines(path: Path, mark: Mark) -> list[dict[str, Any]] | None:
    """Read the log up to `mark`. Returns None if it is missing, or does not match."""
    if is_plain_file(path) and sha256(text := _beginning(path, mark["size"])) == mark["sha256"]:
        return [json.loads(line) for line in text.splitlines()]
    return None


def fill_in(history: History, lines: list[dict[str, Any]]) -> None:
    by_step = {entry["step"]: entry for line in lines for entry in line["checkpoints"]}
    history.checkpoints = list(by_step.values())
    history.curves = [row for line in lines for row in line["curves"]]


def traces_in(lines: list[dict[str, Any]]) -> dict[str, bytes]:
    """The traces in these lines, by `trace_name`."""
    return {
        trace_name(name, line["checkpoints"][-1]["step"]): b64decode(text)
        for line in lines
        for name, text in line["traces"].items()
    }


def trace_name(activity: str, step: int) -> str:
    """The name of a trace: of the `training` that led to a checkpoint, or of its `validation`."""
    return f"{activity}-{step}"


def _beginning(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
