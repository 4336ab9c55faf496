"""Stopping at a point from which the run can carry on."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import FrameType

import psutil

from tidyrl.core.errors import TidyError
from tidyrl.support.children import is_alive
from tidyrl.support.startup import STOP_SIGNALS


class StoppedError(TidyError):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, message: str, number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_code = 128 + number


def default_in_children(stops: Sequence[signal.Signals], when: Callable[[], bool]) -> None:
    """Let these signals end a forked child, which would otherwise inherit a handler of ours.

    They are blocked across the fork, or one that came before the child was ready would be lost.
    """
    if os.name != "posix":
        return
    block = partial(signal.pthread_sigmask, signal.SIG_BLOCK, stops)
    unblock = partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, stops)

    def in_child() -> None:
        for stop in stops if when() else ():
            signal.signal(stop, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


@cache
def _let_children_be_terminated() -> None:
    """Let SIGTERM end forked children.

    An env ends a process of its own that way, and waits for it.
    """

    def is_deferred() -> bool:
        return getattr(signal.getsignal(signal.SIGTERM), "__module__", None) == __name__

    default_in_children([signal.SIGTERM], is_deferred)


@contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Put stop signals off, and yield the list of those that have arrived.

    A third Ctrl-C acts at once.

    A second is common without any impatience: the terminal sends one, and DVC or make another.
    """
    received: list[signal.Signals] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(signal.Signals(number))
        if received.count(signal.SIGINT) >= 3:
            raise KeyboardInterrupt

    _let_children_be_terminated()
    on_main = threading.current_thread() is threading.main_thread()
    previous = {stop: signal.signal(stop, note) for stop in STOP_SIGNALS if on_main}
    try:
        yield received
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
        for stop in set(received) - {signal.SIGINT, signal.SIGTERM}:
            if callable(previous[stop]):  # submitit requeues the job, now that it has a checkpoint.
                signal.raise_signal(stop)


@contextmanager
def before_termination(last_act: Callable[[], None]) -> Iterator[None]:
    """Call `last_act` before SIGTERM ends the process, during this block."""

    def terminate(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        last_act()
        signal.raise_signal(number)

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def signal_main_thread(number: signal.Signals) -> None:
    """Send a signal to the main thread.

    On Windows this wakes no call that waits, and `os.kill` would run no handler at all.
    """
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


@cache
def stop_with_parent(pid: int) -> None:
    """Once the process that started this one has gone, keep sending this one SIGTERM.

    The first makes a run checkpoint and stop. A later one ends the process.
    """

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while is_alive(parent):
                time.sleep(0.2)
        while True:
            signal_main_thread(signal.SIGTERM)
            time.sleep(0.2)

    threading.Thread(target=watch, daemon=True).start()
