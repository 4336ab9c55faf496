"""How many cores a run may use, and how many of them it pays to use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from time import perf_counter

# Each gives this process's share of the machine. joblib and torchrun set the first for their jobs.
SHARES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
# The share of the time that may be lost in trying each of the slower counts again.
_EXPLORING = 0.01
# How far one timing moves the estimate, where it is the slower. Noise only ever adds time.
_WEIGHT = 0.1

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def cores_at_hand() -> int:
    shares = (os.environ.get(name, "").partition(",")[0] for name in SHARES)
    return min([_usable(), *(int(share) for share in shares if share.isdecimal() and int(share))])


@cache
def _usable() -> int:
    """The usable cores. loky knows the process's affinity, and its cgroup's quota."""
    from joblib import cpu_count

    return int(cpu_count())


@contextmanager
def thread_setting(threads: int | None) -> Iterator[None]:
    """Give every ThreadChooser that is made in this block this count. With None, it chooses."""
    token = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(token)


class ThreadChooser:
    """Chooses the thread count that has been quickest, for work whose result does not depend on it.

    It keeps trying the others now and then, since a neighbour may come or go.
    """

    def __init__(self, most: int, threads: int | None = None) -> None:
        """`most` is how many threads the work can keep busy."""
        threads = threads or _threads.get()
        most = min(most, threads or cores_at_hand())
        fewer = () if threads else (2**power for power in range(most.bit_length()))
        self.counts = sorted({most, *fewer}, reverse=True)
        # For each count: the seconds that a unit of work takes, and those lost by trying it.
        self.pace, self.lost = dict.fromkeys(self.counts, 0.0), dict.fromkeys(self.counts, 0.0)
        self.spent, self.tries = 0.0, dict.fromkeys(self.counts, 0)

    def choose(self) -> int:
        """Choose a count for the next piece of work. Call `done` after it."""
        best = min(self.counts, key=self.pace.__getitem__)
        due = (
            candidate for candidate in self.counts if self.lost[candidate] < _EXPLORING * self.spent
        )
        self.best, self.chosen = (
            best,
            next((candidate for candidate in due if candidate != best), best),
        )
        self.started = perf_counter()
        return self.chosen

    def done(self, units: int) -> None:
        self.record((perf_counter() - self.started), units)

    def record(self, seconds: float, units: int) -> None:
        count, pace = self.chosen, seconds / max(units, 1)
        self.spent += seconds
        self.tries[count] += 1
        if count != self.best:
            self.lost[count] += max(seconds - self.pace[self.best] * units, _WEIGHT * seconds)
        if self.tries[count] > 1:  # The first time may include loading the code.
            weight = max(_WEIGHT, 1 / (self.tries[count] - 1))
            self.pace[count] += weight * (pace - self.pace[count])
