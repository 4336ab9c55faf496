"""Small functions for a Routine's Calls. A count is an array of one whole number."""

from time import perf_counter

import numpy as np

from tidyrl.core.step import Array
from tidyrl.native.calls import Call, ticks
from tidyrl.native.compiled import compiled


@compiled
def add(count: Array, amount: int) -> None:
    count[0] += amount


@compiled
def count_down(count: Array) -> bool:
    """Take 1 off, unless it is 0. Returns whether it did."""
    is_left = count[0] > 0
    count[0] -= is_left
    return is_left


@compiled
def is_below(count: Array, other: Array) -> bool:
    return count[0] < other[0]


@compiled
def is_any(flags: Array) -> bool:
    found = False
    for row in range(len(flags)):
        found |= flags[row]
    return found


ACTIVITIES = ("env", "acting", "update", "waiting")


class Clock:
    """A stopwatch whose every lap is put down to an activity. Compiled code can end a lap too."""

    def __init__(self) -> None:
        # Those of each activity, and last the counter's reading when the present lap began.
        self._ticks = np.zeros(len(ACTIVITIES) + 1, np.int64)
        self.start()

    def start(self) -> None:
        self.lap("waiting")
        self._ticks[:-1], self._started = 0, perf_counter()

    def lap(self, activity: str) -> None:
        _lap(self._ticks, ACTIVITIES.index(activity))

    def lapping(self, activity: str) -> Call:
        return Call(_lap, self._ticks, ACTIVITIES.index(activity))

    @property
    def seconds(self) -> dict[str, float]:
        """The seconds of each activity that has had a lap.

        The time since `start` shows how long a tick is.
        """
        _lap(counts := self._ticks.copy(), ACTIVITIES.index("waiting"))
        tick = (perf_counter() - self._started) / max(sum(counts[:-1].tolist()), 1)
        laps = zip(ACTIVITIES, self._ticks.tolist(), strict=False)
        return {activity: count * tick for activity, count in laps if count}


@compiled
def _lap(counts: Array, activity: int) -> None:
    now = ticks()
    counts[activity] += max(now - counts[-1], 0)
    counts[-1] = now
