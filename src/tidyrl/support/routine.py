"""A list of stages that runs as one native call, and returns to Python only for Python's stages."""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np

from tidyrl.core.step import Array
from tidyrl.support.compiled import compiled
from tidyrl.support.native import Call, enter

# Python's signal handlers get a turn about this often.
_SECONDS = 0.1


class When(NamedTuple):
    """Makes the call, and runs the stages only if that returns True."""

    test: Call
    stages: "Sequence[Stage]"


Stage: TypeAlias = Call | When | Callable[[], object]


class Routine:
    def __init__(self, stages: Iterable[Stage]) -> None:
        # Every stage, nested or not, and how many after it are skipped unless it returns True.
        self.stages: list[Call | Callable[[], object]] = []
        self._skips: list[int] = []
        self._add(stages)
        rows = [
            (stage.entry, stage.words.ctypes.data, skips) if isinstance(stage, Call) else (0, 0, 0)
            for stage, skips in zip(self.stages, self._skips, strict=True)
        ]
        self._table, self._stint = np.array(rows, np.int64).reshape(-1, 3), 1

    def _add(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            at = len(self.stages)
            self.stages.append(stage.test if isinstance(stage, When) else stage)
            self._skips.append(0)
            if isinstance(stage, When):
                self._add(stage.stages)
                self._skips[at] = len(self.stages) - at - 1

    def run(self, times: int = 1) -> None:
        stages, position, end = self.stages, 0, times * len(self.stages)
        while (position := _walk(self._table, position, end)) < end:
            stages[position % len(stages)]()  # type: ignore[operator]
            position += 1

    def repeat(self, times: int) -> None:
        """The same, in stints, so that a long repetition can be interrupted."""
        while times > 0:
            stint, started = min(times, self._stint), perf_counter()
            self.run(stint)
            self._stint = 1 + int(stint * _SECONDS / (perf_counter() - started + 1e-6))
            times -= stint


def _walk(table: Array, position: int, end: int) -> int:
    """Go round the table from `position`. Returns that of the first Python stage, or `end`."""
    at = position % max(len(table), 1)
    while position < end and table[at, 0]:
        moved = 1 if enter(table[at, 0], table[at, 1]) else 1 + table[at, 2]
        position += moved
        at = at + moved if at + moved < len(table) else 0
    return position


# Without the interpreter's lock, the thread that watches for a hang can run meanwhile.
_walk = compiled(_walk, nogil=True)
