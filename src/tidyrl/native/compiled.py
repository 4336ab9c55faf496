"""numba's compiler, with a cache that cannot go stale."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import Event
from typing import Any, TypeVar

from numba import get_num_threads, njit, set_num_threads, threading_layer
from numba.core import event
from threadpoolctl import threadpool_limits

from tidyrl.core.errors import UserError
from tidyrl.support.console import say
from tidyrl.support.files import sha256
from tidyrl.support.startup import find_a_place_for_caches
from tidyrl.user_code import source

Function = TypeVar("Function", bound=Callable[..., Any])

_forked_with_threads = Event()


def compiled(function: Function, **options: bool | str) -> Function:
    """Compile a function with numba, and cache it.

    numba checks only a function's own file, and misses an edit to what that file imports.

    So the name under which it is cached carries a hash of all of that source. Without fastmath,
    each operation is rounded as it is written, whatever the CPU: none is fused or reordered.
    """
    function.__qualname__ += f"_{_source_hash(function.__module__)}"
    return njit(function, cache=True, error_model="numpy", fastmath=False, **options)


def inlined(function: Function) -> Function:
    """As `compiled`, and written out afresh wherever it is called."""
    return compiled(function, forceinline=True)


def threaded(function: Function) -> Function:
    """As `compiled`, and the turns of its `prange` loop run side by side."""
    return compiled(function, parallel=True)


def use_threads(count: int) -> None:
    """Set the number of threads for the `threaded` functions that are called from now on."""
    refuse_unsafe_fork()
    _start_threads()
    set_num_threads(count)


def refuse_unsafe_fork() -> None:
    """Refuse a fork of a process that has used GNU OpenMP, in which numba skips every threaded
    loop.
    """
    if _forked_with_threads.is_set():
        raise UserError(
            "This process is a fork of one that has started numba's threads, which cannot run in "
            'a fork. Start it with multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    with suppress(ValueError):  # No threads have been started.
        if threading_layer() == "omp" and sys.platform == "linux":
            _forked_with_threads.set()


@cache
def _start_threads() -> None:
    with threadpool_limits():  # numba resizes a pool that it may share with torch.
        get_num_threads()


@cache
def _source_hash(module: str) -> str:
    return sha256(b"\0".join(source.collect([module]).files.values()))[:12]


class _Notice(event.Listener):  # type: ignore[misc]
    """Says why nothing seems to happen. Code that comes from the cache raises no such event."""

    def __init__(self) -> None:
        self.starts: list[float] = []  # of the compilations within one another
        self.seconds, self.next_line = 0.0, 2.0

    def on_start(self, _: Any) -> None:
        self.starts.append(time.monotonic())

    def on_end(self, _: Any) -> None:
        seconds = self.seconds + time.monotonic() - self.starts[0]
        self.starts.pop()
        self.seconds = self.seconds if self.starts else seconds
        if seconds >= self.next_line:
            self.next_line = seconds + 10
            say(f"Compiling: {seconds:.0f} s so far. Later runs reuse tidyrl's compiled code.")


find_a_place_for_caches()  # numba refuses to define a cached function without one.
event.register("numba:compile", _Notice())
if os.name == "posix":
    os.register_at_fork(after_in_child=_note_fork)
    if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
        _note_fork()  # The fork came before this import.
