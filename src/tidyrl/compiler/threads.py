"""Runs lists of steps, one on each thread. A step is a kernel, its pointers, a part and the parts.

A thread that has had no work for a while goes to sleep. The caller waits only briefly for it.
"""

import ctypes
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tidyrl.compiler.machine import machine
from tidyrl.compiler.writer import NAME

MOST_THREADS = 8
_READY, _RESERVED = 1, 2
_WAKING_SECONDS = 3e-4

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
_RUN = "define void NAME(ptr %steps) { call void @walk(ptr %steps) ret void }"
# A thread's slot holds 0 while it sleeps, 1 while it is ready, 2 once it is reserved, and then the
# address of its list. It gives up after about a millisecond of being ready.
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
  %is_tired = icmp sgt i64 %more, 20000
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
    run: Any
    serve: Any
    swap: Any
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
    of_pointer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    of_slot = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return _Code(of_pointer(run), of_pointer(serve), of_slot(swap), tell, wait)


class Threads:
    """The caller, which is thread 0, and its helpers. It is for one caller at a time."""

    def __init__(self) -> None:
        self._code = _code()
        self.run = self._code.run
        # For each helper its slot, and for each thread how far it has come.
        self._slots, self._progress = np.zeros((2, MOST_THREADS, 16), np.int64)
        self._addresses, self._process = [each.ctypes.data for each in self._slots], os.getpid()
        self._pool, self._serving = ThreadPoolExecutor(MOST_THREADS), dict[int, Future[None]]()

    def run_together(self, steps: int, threads: int) -> bool:
        """It does nothing, and says so, unless enough helpers wake in time. A fork has none."""
        helpers = range(threads - 1)
        try:
            if has_all := os.getpid() == self._process and self._reserve(helpers):
                self.run(steps)
        finally:
            for helper in helpers:
                self._code.swap(self._addresses[helper], _RESERVED, _READY)
        return has_all

    def _reserve(self, helpers: Sequence[int]) -> bool:
        swap, deadline = self._code.swap, time.perf_counter() + _WAKING_SECONDS
        while helpers := [n for n in helpers if not swap(self._addresses[n], _READY, _RESERVED)]:
            for helper in helpers:
                if helper not in self._serving or self._serving[helper].done():
                    slot = self._slots[helper].ctypes
                    self._serving[helper] = self._pool.submit(self._code.serve, slot)
            if time.perf_counter() > deadline:
                return False
            time.sleep(0)  # A helper needs the interpreter's lock to start.
        return True

    def start(self, thread: int, steps: int) -> tuple[int, ...]:
        """The step that sets a reserved helper going."""
        return self._code.tell, self._addresses[thread - 1], steps, 0

    def tell(self, thread: int, progress: int) -> tuple[int, ...]:
        return self._code.tell, self._progress[thread].ctypes.data, progress, 0

    def wait(self, thread: int, progress: int) -> tuple[int, ...]:
        return self._code.wait, self._progress[thread].ctypes.data, progress, 0
