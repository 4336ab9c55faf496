"""An Env whose rows are shared out among processes. It gives the results that one would."""

import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import numpy as np
import psutil
from joblib.externals.loky.backend.context import get_context
from joblib.externals.loky.backend.reduction import dumps
from threadpoolctl import threadpool_limits

from tidyrl.core.errors import TidyError
from tidyrl.core.protocols import Env
from tidyrl.envs.checks import EnvStoppedError
from tidyrl.envs.shares import SharedEnv
from tidyrl.envs.watch import IDLE, LAST_CHANCE_SECONDS, Cursor, hang_error
from tidyrl.support.children import end_children_with_this_process, is_alive
from tidyrl.support.messages import pickled
from tidyrl.support.signals import default_in_children
from tidyrl.support.startup import STOP_SIGNALS
from tidyrl.user_code.watch import watch_own_code

# From the indices of some rows to their env.
Make: TypeAlias = Callable[[Sequence[int]], Env]

AWAKE_SECONDS = 0.002
_TICK_SECONDS = 0.25
_CLOSING_SECONDS = 10


class WorkerEnv(SharedEnv):
    def __init__(
        self, make: Make, workers: int, trainer_share: bool, timeout: float, indices: Sequence[int]
    ) -> None:
        """With `trainer_share`, this process steps the last share, while it would be waiting."""
        count = min(workers + trainer_share, len(indices))
        ends = np.linspace(0, len(indices), count + 1).astype(int).tolist()
        super().__init__(shares := [slice(*pair) for pair in pairwise(ends)])
        self.workers: list[_Worker] = []
        self.own = make(indices[shares[-1]]) if trainer_share else None
        try:
            for share in shares[: count - trainer_share]:
                self.workers.append(_Worker(make, indices, share, trainer_share, timeout))
            specs = [worker.answer() for worker in self.workers]
        except BaseException:
            self.close()
            raise
        self.spec = self.own.spec if self.own else specs[0]

    def close(self) -> None:
        for worker in self.workers:
            worker.pipe.close()
        for worker in self.workers:
            worker.end()
        if self.own:
            self.own.close()

    def call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        asked = {
            number: worker for number, worker in enumerate(self.workers) if number in arguments
        }
        for number, worker in asked.items():
            with suppress(OSError):  # `answer` reports the death.
                worker.pipe.send_bytes(pickled((method, arguments[number])))
        own = {n: getattr(self.own, method)(*arguments[n]) for n in arguments if n not in asked}
        return {number: worker.answer() for number, worker in asked.items()} | own


class _Worker:
    """The trainer's end of one process, which leads a group with all that its envs start."""

    def __init__(
        self, make: Make, indices: Sequence[int], share: slice, eager: bool, timeout: float
    ) -> None:
        self.indices, self.share, self.eager, self.timeout = indices, share, eager, timeout
        self.has_failed = False
        with tempfile.NamedTemporaryFile(prefix="tidyrl-cursor-", delete=False) as file:
            file.write(np.int64(IDLE).tobytes())
        self.cursor_file, self.cursor = file.name, _shared_number(file.name)
        # Unlike spawn, loky carries a notebook's classes and never re-runs the user's script.
        context = get_context("loky")
        self.pipe, theirs = context.Pipe()
        arguments = (theirs, bytes(dumps(make)), indices[share], eager, file.name, os.getpid())
        self.process = context.Process(target=_serve, args=arguments)
        self.process.daemon = True
        self.process.start()
        theirs.close()

    def answer(self) -> Any:
        try:
            if self.eager:
                _stay_awake(self.pipe)
            self._wait()
            result = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(timeout=LAST_CHANCE_SECONDS)
            raise EnvStoppedError(
                f"the process of env row {self._row()} died with exit code {self.process.exitcode}"
            ) from None
        if isinstance(result, Exception):
            result.add_note(f"In env row {self._row()}.")
            raise result
        return result

    def _wait(self) -> None:
        """Wait for the worker's answer, or its death.

        An env's own children may hold the pipe open after the worker has died.
        """
        last, waited = IDLE, 0.0
        while not self.pipe.poll(_TICK_SECONDS):
            if not self.process.is_alive():
                raise EOFError
            stalled = last == self.cursor[0] != IDLE
            last, waited = self.cursor[0], waited + _TICK_SECONDS if stalled else 0
            if 0 < self.timeout <= waited:
                self.has_failed = True
                raise hang_error(self._row(), self.timeout)

    def _row(self) -> int:
        index = self.cursor[0]
        return self.indices.index(index) if index in self.indices else int(self.share.start)

    def end(self) -> None:
        if not self.has_failed:
            self.process.join(timeout=_CLOSING_SECONDS)
        if self.process.is_alive():
            psutil.Process(self.process.pid).kill()
        _kill_group(self.process.pid)
        self.process.join()
        self.cursor.release()  # Windows removes no file that is mapped.
        with suppress(OSError):
            os.unlink(self.cursor_file)


def _kill_group(leader: int) -> None:
    """Kill a worker and all that it started. On Windows, its group ends with the leader."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def _shared_number(file: str) -> Any:
    with open(file, "r+b") as opened:
        return memoryview(mmap.mmap(opened.fileno(), 0)).cast("q")


def _serve(
    pipe: Connection, make: bytes, indices: Sequence[int], eager: bool, cursor: str, trainer: int
) -> None:
    """Run a worker.

    `make` comes pickled, so that the user's modules are imported only once they are watched.
    """
    watch_own_code()
    _become_worker(parent := psutil.Process(trainer))
    Cursor.at = _shared_number(cursor)
    with suppress(OSError):
        os.unlink(cursor)
    try:
        with closing(pickle.loads(make)(indices)) as env, threadpool_limits(1):
            pipe.send(env.spec)
            try:
                while request := _next_request(pipe, eager):
                    pipe.send_bytes(pickled(getattr(env, request[0])(*request[1])))
            except Exception as error:  # Closing the env would move the cursor, and may hang.
                _report(pipe, error)
                _next_request(pipe, eager=False)
    except Exception as error:
        _report(pipe, error)
    finally:
        if not is_alive(parent):
            _kill_group(os.getpid())


def _report(pipe: Connection, error: Exception) -> None:
    report = RuntimeError(f"An env worker failed: {error!r}\n{traceback.format_exc()}")
    with suppress(OSError):
        pipe.send(error if isinstance(error, TidyError) else report)


def _become_worker(trainer: psutil.Process) -> None:
    """Set a worker's process up.

    An env starts processes here as it would anywhere, and none of them outlives the trainer.
    """
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)
    for stop in STOP_SIGNALS:  # The trainer needs its workers until it has checkpointed.
        signal.signal(stop, lambda *_: None)
    end_children_with_this_process()
    if sys.platform != "win32":
        os.setpgid(0, 0)
    default_in_children(STOP_SIGNALS, lambda: True)

    def end_with_trainer() -> None:
        while is_alive(trainer):
            time.sleep(_TICK_SECONDS)
        time.sleep(LAST_CHANCE_SECONDS)
        _kill_group(os.getpid())
        os._exit(1)

    threading.Thread(target=end_with_trainer, daemon=True).start()


def _stay_awake(pipe: Connection) -> None:
    """Poll the pipe for a moment.

    Waking a process can take longer than a step, so one with a core to itself waits a little.
    """
    deadline = time.perf_counter() + AWAKE_SECONDS
    while not pipe.poll() and time.perf_counter() < deadline:
        pass


def _next_request(pipe: Connection, eager: bool) -> Any:
    with suppress(EOFError, OSError):
        if eager:
            _stay_awake(pipe)
        return pipe.recv()
