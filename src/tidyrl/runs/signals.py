"""Stopping at a point from which the run can carry on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tidyrl.core.errors import TidyError


class StoppedError(TidyError):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, message: str, number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_code = 128 + number


@contextmanager
def deferred_signals() -> Iterator[list[signal.Signals]]:
    """Yields the list of stop signals that have arrived. A third one acts at once.

    A second is common without any impatience: the terminal sends one, and DVC or make another.
    """
    received: list[signal.Signals] = []
    stops = [signal.SIGINT, signal.SIGTERM]
    # On Slurm, submitit requeues a job when it gets this one. The checkpoint has to come first.
    if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
        stops.append(signal.SIGUSR2)

    def note(number: int, frame: FrameType | None) -> None:
        received.append(signal.Signals(number))
        if received.count(signal.SIGINT) >= 3:
            raise KeyboardInterrupt

    on_main = threading.current_thread() is threading.main_thread()
    previous = {stop: signal.signal(stop, note) for stop in stops if on_main}
    try:
        yield received
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
        for stop in set(received) - {signal.SIGINT, signal.SIGTERM}:
            signal.raise_signal(stop)
