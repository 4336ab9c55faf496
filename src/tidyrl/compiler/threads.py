"""Runs lists of steps, one on each thread. A step is a kernel, its pointers, a part and the parts.

A thread that has had no work for a while goes to sleep. The caller waits only briefly for it.
"""

import ctypes
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from tidyrl.core.step import Array
from tidyrl.native.calls import call_c
from tidyrl.native.compiled import compiled
from tidyrl.native.machine import NAME, machine

MOST_THREADS = 8
_ASLEEP, _READY, _RESERVED = 0, 1, 2
_WAKING_SECONDS, _TRIES = 3e-4, 200

# A list ends with a step that has no kernel.
_WALK = """
define internal void @walk(ptr %first) {
entry:
  br label %look
look:
  %at = phi ptr [%first, %entry], [%next, %call]
  %step = load {ptr, ptr, i64, i64}, ptr %at
  %kernel = extractvalue {ptr, ptr, i64, i64} %step, 0
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %end, label %call
call:
  %pointers = extractvalue {ptr, ptr, i64, i64} %step, 1
  %part = extractvalue {ptr, ptr, i64, i64} %step, 2
  %parts = extractvalue {ptr, ptr, i64, i64} %step, 3
  call void %kernel(ptr %pointers, i64 %part, i64 %parts)
  %next = getelementptr i64, ptr %at, i64 4
  br label %look
end:
  ret void
}
"""
_RUN = "define i64 NAME(ptr %steps) { call void @walk(ptr %steps) ret i64 0 }"
# A thread's slot holds 0 while it sleeps, 1 while it is ready, 2 once it is reserved, and then the
# address of its list. It gives up after a few milliseconds of being ready, which is longer than
# Python takes between two of a small network's updates.
_SERVE = """
define void NAME(ptr %slot) {
entry:
  br label %ready
ready:
  store atomic i64 1, ptr %slot release, align 8
  br label %look
look:
  %turns = phi i64 [0, %ready], [%more, %pause], [0, %tire]
  %state = load atomic i64, ptr %slot acquire, align 8
  %has_work = icmp ugt i64 %state, 2
  br i1 %has_work, label %work, label %pause
work:
  %steps = inttoptr i64 %state to ptr
  call void @walk(ptr %steps)
  br label %ready
pause:
  PAUSE
  %more = add i64 %turns, 1
  %is_tired = icmp sgt i64 %more, 100000
  br i1 %is_tired, label %tire, label %look
tire:
  %swap = cmpxchg ptr %slot, i64 1, i64 0 acq_rel monotonic
  %sleeps = extractvalue {i64, i1} %swap, 1
  br i1 %sleeps, label %end, label %look
end:
  ret void
}
"""
_SWAP = """
define i64 NAME(ptr %slot, i64 %old, i64 %new) {
  %swap = cmpxchg ptr %slot, i64 %old, i64 %new acq_rel monotonic
  %has_swapped = extractvalue {i64, i1} %swap, 1
  %result = zext i1 %has_swapped to i64
  ret i64 %result
}
"""
# These two are steps.
_TELL = """
define void NAME(ptr %word, i64 %value, i64 %unused) {
  store atomic i64 %value, ptr %word release, align 8
  ret void
}
"""
_WAIT = """
define void NAME(ptr %word, i64 %least, i64 %unused) {
entry:
  br label %look
look:
  %value = load atomic i64, ptr %word acquire, align 8
  %is_there = icmp sge i64 %value, %least
  br i1 %is_there, label %end, label %pause
pause:
  PAUSE
  br label %look
end:
  ret void
}
"""


class _Code(NamedTuple):
    run: int
    serve: Any
    swap: int
    tell: int
    wait: int


@cache
def _code() -> _Code:
    name, argument = ("aarch64.isb", "i32 15") if machine().is_arm else ("x86.sse2.pause", "")
    texts = [
        f"{text}\ndeclare void @llvm.{name}({argument[:3]})".replace("NAME", NAME).replace(
            "PAUSE", f"call void @llvm.{name}({argument})"
        )
        for text in (_WALK + _RUN, _WALK + _SERVE, _SWAP, _TELL, _WAIT)
    ]
    run, serve, swap, tell, wait = machine().load(texts)
    return _Code(run, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(serve), swap, tell, wait)


class Threads:
    """The threads that run a program.

    The caller, which is thread 0, and its helpers. It is for one caller at a time.
    """

    def __init__(self) -> None:
        self._code = _code()
        # For each helper its slot, and for each thread how far it has come.
        self.slots, self._progress = np.zeros((2, MOST_THREADS, 16), np.int64)
        self._addresses, self._process = [slot.ctypes.data for slot in self.slots], os.getpid()
        self._pool, self._serving = ThreadPoolExecutor(MOST_THREADS), dict[int, Future[None]]()
        # What `run_steps` calls.
        self.functions = (self._code.run, self._code.swap)
        _alive.add(self)

    def wake(self, helpers: int) -> None:
        """Wait briefly until this many are ready. A fork has none."""
        deadline = time.perf_counter() + _WAKING_SECONDS
        while os.getpid() == self._process and is_any_asleep(self.slots, helpers):
            for helper in range(helpers):
                if helper not in self._serving or self._serving[helper].done():
                    slot = self.slots[helper].ctypes
                    self._serving[helper] = self._pool.submit(self._code.serve, slot)
            if time.perf_counter() > deadline:
                return
            time.sleep(0)  # A helper needs the interpreter's lock to start.

    def start(self, thread: int, steps: int) -> tuple[int, ...]:
        """The step that sets a reserved helper going."""
        return self._code.tell, self._addresses[thread - 1], steps, 0

    def tell(self, thread: int, progress: int) -> tuple[int, ...]:
        return self._code.tell, self._progress[thread].ctypes.data, progress, 0

    def wait(self, thread: int, progress: int) -> tuple[int, ...]:
        return self._code.wait, self._progress[thread].ctypes.data, progress, 0


@compiled
def is_any_asleep(slots: Array, helpers: int) -> bool:
    found = False
    for helper in range(helpers):
        found |= slots[helper, 0] == _ASLEEP
    return found


@compiled
def run_steps(
    functions: tuple[int, int], slots: Array, helpers: int, together: int, alone: int
) -> None:
    """Run the list `together` if all its helpers are ready, and otherwise `alone`."""
    run, swap = functions
    reserved, tries = 0, 0
    # One that has just finished a list is ready a moment later.
    while reserved < helpers and tries < _TRIES:
        reserved += call_c(swap, (np.int64(slots[reserved].ctypes.data), _READY, _RESERVED))
        tries += 1
    if reserved == helpers:
        call_c(run, (together,))
        return
    for helper in range(reserved):
        call_c(swap, (np.int64(slots[helper].ctypes.data), _RESERVED, _READY))
    call_c(run, (alone,))


def _forget_helpers() -> None:
    for threads in _alive:
        threads.slots[:] = _ASLEEP


_alive = WeakSet[Threads]()
if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_helpers)
