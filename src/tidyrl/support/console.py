"""Messages for the person at the terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

_silent = Event()


def say(message: str) -> None:
    if not _silent.is_set():
        print(message, flush=True)


def warn(message: str) -> None:
    if not _silent.is_set():
        print(f"Warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def silenced() -> Iterator[None]:
    """For a process whose messages another one gives too."""
    _silent.set()
    try:
        yield
    finally:
        _silent.clear()
