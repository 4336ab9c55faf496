"""Messages for the person at the terminal."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Event

_silent = Event()


def readable(value: float, digits: int = 4) -> str:
    """A figure as people read it, such as -29,823 or 0.0125. Only a tiny or huge one has an e."""
    if value != value:  # NaN stands for a number that is missing.
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def say(message: str) -> None:
    """What the output's encoding lacks is escaped. A pipe's on Windows has only 256 characters."""
    if not _silent.is_set():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(message.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(message: str) -> None:
    if not _silent.is_set():
        print(f"Warning: {message}", file=sys.stderr, flush=True)


@contextmanager
def silenced() -> Iterator[None]:
    """Print no messages in this block, for a process whose messages another one gives too."""
    _silent.set()
    try:
        yield
    finally:
        _silent.clear()


def show(sections: Mapping[str, Sequence[str]]) -> None:
    """Print each section's lines beside its title."""
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            say(f"{'' if number else title:<14}{line}")
