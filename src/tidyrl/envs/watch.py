"""Keeping track of the envs that are alive, and noticing one that hangs."""

import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import count, islice
from typing import Any, ClassVar

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.checks import EnvStoppedError
from tidyrl.envs.in_place import EnvStages, StepArrays, stages_of
from tidyrl.native.calls import Call
from tidyrl.native.counters import add
from tidyrl.support.children import NewChildren
from tidyrl.support.signals import signal_main_thread

# Set while an env is made: a number that no other live copy of this run has.
INDEX_VARIABLE = "TIDYRL_ENV_INDEX"
IDLE = -1
# How long an env that has hung gets to close.
LAST_CHANCE_SECONDS = 2
# SIGURG is otherwise ignored. Windows lacks it, and there `abort` goes on after a handler.
_SPARE_SIGNAL = getattr(signal, "SIGURG", signal.SIGABRT)


class Cursor:
    """Holds the index of the env whose code is running in this process. A worker shares its own."""

    at: ClassVar[Any] = [IDLE]


class Indices:
    """The indices that this process may give its envs.

    Ranks take turns, so that no two share one.
    """

    first, stride = 0, 1


_indices_in_use: set[int] = set()
_interrupts: list[Exception] = []


def hang_error(row: int, seconds: float) -> EnvStoppedError:
    return EnvStoppedError(
        f"env row {row} gave no answer in {seconds:g} s. If it is only slow, raise env.timeout"
    )


class Watched:
    """An Env whose calls are interrupted if one of its rows takes longer than `timeout`."""

    def __init__(
        self,
        make: Callable[[Sequence[int]], Env],
        num_envs: int,
        timeout: float,
        ends_children: bool = False,
    ) -> None:
        self.children = NewChildren() if ends_children else None
        self.num_envs, self.timeout, self.calls, self.busy = num_envs, timeout, 0, False
        # How often its stages have begun or ended, which is odd while they run.
        self.native_calls = np.zeros(1, np.int64)
        free = (n for n in count(Indices.first, Indices.stride) if n not in _indices_in_use)
        self.indices = list(islice(free, num_envs))
        _indices_in_use.update(self.indices)
        self.closed, self.place, self.waited = threading.Event(), (0, IDLE), 0.0
        on_main = threading.current_thread() is threading.main_thread()
        if timeout and on_main:
            signal.signal(_SPARE_SIGNAL, _interrupt)
            arguments = (weakref.ref(self), self.closed, min(timeout / 4, 1))
            threading.Thread(target=_watch, args=arguments, daemon=True).start()
        try:
            self.env: Env = self._call(make, self.indices)
        except BaseException:
            self._release()
            raise
        self.spec = self.env.spec

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        return self._call(self.env.reset, rows, episodes)

    def step(self, action: Action) -> tuple[Step, Record]:
        return self._call(self.env.step, action)

    def in_place(self, now: StepArrays) -> EnvStages | None:
        if not (own := stages_of(self.env, now)):
            return None
        mark = Call(add, self.native_calls, 1)
        return own._replace(
            resetting=[mark, *own.resetting, mark], stepping=[mark, *own.stepping, mark]
        )

    def render(self, row: int) -> Array | None:
        return self._call(self.env.render, row)

    def close(self) -> None:
        if self.closed.is_set():
            return
        failing = isinstance(sys.exception(), Exception)
        try:
            self._call(self.env.close)
        except Exception:
            if not failing:  # The first error is the one that explains it.
                raise
        finally:
            self._release()

    def _release(self) -> None:
        self.closed.set()
        if self.children:
            self.children.close()
        _indices_in_use.difference_update(self.indices)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self.calls += 1
        self.busy = True
        try:
            return method(*arguments)
        except Exception as error:
            if Cursor.at[0] in self.indices:
                error.add_note(f"In env row {self.indices.index(Cursor.at[0])}.")
            raise
        finally:
            self.busy, Cursor.at[0] = False, IDLE

    def look(self, seconds: float) -> None:
        """Check for a hang. Another thread calls this, `seconds` after its last call."""
        native_calls = self.native_calls.item()
        busy, index = (True, self.indices[0]) if native_calls % 2 else (self.busy, Cursor.at[0])
        last, self.place = self.place, (self.calls + native_calls, index)
        stalled = busy and self.place == last and index in self.indices
        self.waited = self.waited + seconds if stalled else 0
        if self.waited < self.timeout:
            return
        error = hang_error(self.indices.index(index), self.timeout)
        if _interrupts:  # It is stuck in compiled code, where no signal handler runs.
            print(f"Stopping, because {_interrupts[0]}.", file=sys.stderr, flush=True)
            os._exit(1)
        _interrupts.append(error)
        signal_main_thread(_SPARE_SIGNAL)
        self.timeout, self.waited = LAST_CHANCE_SECONDS, 0


def _watch(watched: weakref.ref[Watched], closed: threading.Event, tick: float) -> None:
    """Look at the env at every tick.

    Counting ticks keeps a laptop's sleep or a paused job from being a hang.
    """
    while not closed.wait(tick) and (env := watched()):
        env.look(tick)
        del env


def _interrupt(*_: object) -> None:
    if _interrupts:
        raise _interrupts.pop()
