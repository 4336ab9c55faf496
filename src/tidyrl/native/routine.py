"""A list of stages that runs as one native call, and returns to Python only for Python's stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np

from tidyrl.core.step import Array
from tidyrl.native.calls import Call, enter
from tidyrl.native.compiled import compiled

# Python's signal handlers get a turn about this often.
_SECONDS = 0.1
# In place of a Call's entry: a stage of Python's, and the end of a While.
_PYTHON, _JUMP = 0, 1


class When(NamedTuple):
    """Makes the call, and runs the stages if that returns True."""

    test: Call
    stages: "Sequence[Stage]"


class While(When):
    """Makes the call and runs the stages, again and again until the call returns False."""


class Renewable(ABC):
    """Stages that may have to be made anew from one run to the next."""

    @abstractmethod
    def stages(self) -> "Sequence[Stage]":
        """The stages, as the same list for as long as they hold."""


Stage: TypeAlias = Call | When | Renewable | Callable[[], object]


class Routine:
    def __init__(self, stages: Iterable[Stage]) -> None:
        self._given, self._stint, self._is_laid_out = list(stages), 1, False

    def _lay_out(self) -> None:
        # For each row: an entry, its words, and how far to move unless the call returns True.
        self._rows: list[list[int]] = []
        self._python: dict[int, Callable[[], object]] = {}
        self._renewables: list[tuple[Renewable, Sequence[Stage]]] = []
        self._add(self._given)
        self._table, self._is_laid_out = np.array(self._rows, np.int64).reshape(-1, 3), True

    def _is_stale(self) -> bool:
        return any(renewable.stages() is not stages for renewable, stages in self._renewables)

    def _add(self, stages: Iterable[Stage]) -> None:
        rows = self._rows
        for stage in stages:
            at = len(rows)
            if isinstance(stage, Call):
                rows.append([stage.entry, stage.words.ctypes.data, 1])
            elif isinstance(stage, When):
                self._add([stage.test, *stage.stages])
                if isinstance(stage, While):
                    rows.append([_JUMP, 0, at - len(rows)])
                rows[at][2] = len(rows) - at
            elif isinstance(stage, Renewable):
                self._renewables.append((stage, present := stage.stages()))
                self._add(present)
            else:
                rows.append([_PYTHON, 0, 1])
                self._python[at] = stage

    def python_stages(self, times: int = 1) -> Iterator[Callable[[], object]]:
        """Run it, but yield each of Python's stages in place of calling it."""
        if not self._is_laid_out or (self._renewables and self._is_stale()):
            self._lay_out()
        table, position, end = self._table, 0, times * len(self._table)
        while (position := _walk(table, position, end)) < end:
            yield self._python[position % len(table)]
            position += 1

    def run(self, times: int = 1) -> None:
        for stage in self.python_stages(times):
            stage()

    def repeat(self, times: int) -> None:
        """Run it this many times, in stints, so that a long repetition can be interrupted."""
        while times > 0:
            stint, started = min(times, self._stint), perf_counter()
            self.run(stint)
            self._stint = 1 + int(stint * _SECONDS / (perf_counter() - started + 1e-6))
            times -= stint


def _walk(table: Array, position: int, end: int) -> int:
    """Go round the table from `position`. Returns that of the first Python stage, or `end`."""
    at = position % max(len(table), 1)
    while position < end and table[at, 0] != _PYTHON:
        is_true = table[at, 0] != _JUMP and enter(table[at, 0], table[at, 1])
        moved = 1 if is_true else table[at, 2]
        position += moved
        at = at + moved if at + moved < len(table) else 0
    return position


# Without the interpreter's lock, the thread that watches for a hang can run meanwhile.
_walk = compiled(_walk, nogil=True)
