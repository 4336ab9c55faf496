"""Which files a user's code opens, seen through Python's audit events.

Each process appends what it sees to a log, which an environment variable names. So the log covers
env workers too, and survives a kill.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tidyrl.support.startup import environment_variable
from tidyrl.user_code.imports import LIBRARY, before_own_import, is_installed, is_own_module

LOG_VARIABLE = "TIDYRL_OPENED_LOG"
_CODE = (".py", ".pyc", ".so", ".pyd", ".nbi", ".nbc")


@dataclass
class Opened:
    """The files that were read and written, by absolute path."""

    # With the time, in ns, at which each had last been modified when it was first read.
    read: dict[str, int] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    # For each file that was read: the modules that asked for it.
    readers: dict[str, set[str]] = field(default_factory=dict)

    def add(self, path: str, writes: bool, modified: int, readers: Iterable[str] = ()) -> None:
        if writes:
            self.written.add(path)
        else:
            self.read.setdefault(path, modified)
            self.readers.setdefault(path, set()).update(readers)

    def add_imports_of(self, modules: Iterable[str]) -> None:
        """Add what these modules opened as they were imported, which is often before anything is
        logged.
        """
        for name in modules:
            self.read = _at_import[name].read | self.read
            self.written |= _at_import[name].written


_at_import: defaultdict[str, Opened] = defaultdict(Opened)
# The user's modules that have read a file since they were imported, and may have kept its data.
modules_that_read: set[str] = set()
_logged: set[tuple[str, bool, tuple[str, ...]]] = set()


def modified_at(path: str | Path) -> int:
    """When a file was last modified, in ns, or 0 if it is not there."""
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0


@cache
def watch_opens() -> None:
    """Note every file that is opened from now on, for the rest of the process."""
    sys.addaudithook(_hear)
    before_own_import.append(_forget_import)


@contextmanager
def logging_opens(log: Path) -> Iterator[None]:
    """Make this process, and those that it starts, add to `log` during this block."""
    watch_opens()
    log.touch()
    _logged.clear()
    with environment_variable(LOG_VARIABLE, str(log.absolute())):
        yield


def read_log(log: Path) -> Opened:
    opened = Opened()
    with suppress(FileNotFoundError):
        for line in log.read_bytes().splitlines():
            with suppress(ValueError):  # A full disk may have cut it short.
                opened.add(*json.loads(line))
    return opened


def append_to_log(log: str | Path, path: str, writes: bool, modules: Sequence[str] = ()) -> None:
    with suppress(OSError), open(log, "ab") as file:
        file.write(f"{json.dumps([path, writes, modified_at(path), modules])}\n".encode())


def _forget_import(module: str, text: bytes) -> None:
    _at_import.pop(module, None)
    modules_that_read.discard(module)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" and event != "sqlite3.connect":
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if path.endswith(_CODE) or is_installed(path):
        return
    callers, called_from = _callers(sys._getframe().f_back)
    importing = next((_module(f) for f in callers if f.f_code.co_name == "<module>"), "__main__")
    is_uri = event != "open" and path.startswith("file:")
    path = os.path.abspath(url2pathname(urlsplit(path).path) if is_uri else path)
    writes = event == "open" and _is_for_writing(path, arguments[2])
    own = _own_modules(callers)
    if importing != "__main__":
        if not is_own_module(sys.modules.get(importing)):  # A library reads for itself.
            return
        _at_import[importing].add(path, writes, modified_at(path))
    elif not _can_change_a_run(callers, own, called_from):
        return
    elif not writes:
        modules_that_read.update(own)
    entry = (path, writes, own or (called_from,))
    if (log := os.environ.get(LOG_VARIABLE)) and entry not in _logged:
        _logged.add(entry)
        append_to_log(log, *entry)


def _is_for_writing(path: str, flags: int) -> bool:
    """Whether a file is opened to be written. An empty one that may be, such as a lock, is too."""
    if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
        return True
    return bool(flags & os.O_RDWR) and os.path.isfile(path) and not os.path.getsize(path)


def _can_change_a_run(callers: list[FrameType], own: Sequence[str], called_from: str) -> bool:
    """Whether the code that opened a file can change a run.

    Any env's code can, and the user's own. Callbacks, which the loop calls, only report.
    """
    if called_from.startswith(f"{LIBRARY}.envs."):
        return bool(callers)
    return bool(own) and called_from != f"{LIBRARY}.training.loop"


def _own_modules(frames: list[FrameType]) -> tuple[str, ...]:
    """The user's own modules that these frames run."""
    modules = sorted({_module(frame) for frame in frames})
    return tuple(module for module in modules if is_own_module(sys.modules.get(module)))


def _callers(frame: FrameType | None) -> tuple[list[FrameType], str]:
    """The frames below tidyrl's, innermost first, and the module of tidyrl that called them.

    Those of Python's and numpy's modules are left out, since they open files for others.
    """
    callers = []
    while frame and (top := _module(frame).partition(".")[0]) != LIBRARY:
        if top not in sys.stdlib_module_names and top != "numpy":
            callers.append(frame)
        frame = frame.f_back
    return callers, _module(frame) if frame else ""


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
