"""Telling which rank has failed, and why. Gloo says only that some connection has closed.

Each rank keeps posting its state in torch.distributed's store, and reading those of the others.
"""

import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]

from tidyrl.core.errors import TidyError

# In seconds: for all ranks to start, between two posts, without one until a rank counts as gone,
# and for a rank to end by itself once the run has failed.
JOINING, TICK, SILENCE, GRACE = 120, 0.25, 3, 15


class RankError(TidyError):
    """The run has failed or been stopped, on this rank or on another."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class RankStatus(NamedTuple):
    host: str
    tick: int = 0
    waiting: bool = False
    failure: tuple[str, int] | None = None  # the message, and the exit code


def rendezvous(store: Store, rank: int, size: int) -> Store:
    """Meet the other ranks, in a part of the store that is this attempt's alone. torchrun keeps the
    store.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"hello/{rank}", own)
        try:
            attempt = store.get(f"welcome/{own}").decode()
        except RuntimeError:
            raise RankError(f"Rank 0 did not answer within {JOINING} s of the start.") from None
    shared = PrefixStore(attempt if rank else own, store)
    shared.set(f"post/{rank}", json.dumps(RankStatus(socket.gethostname())))
    deadline = time.monotonic() + JOINING
    while absent := [other for other in range(size) if not shared.check([f"post/{other}"])]:
        if time.monotonic() > deadline:
            raise RankError(f"Rank {absent[0]} did not join within {JOINING} s.")
        for other in absent if rank == 0 else ():
            if store.check([f"hello/{other}"]):
                store.set(f"welcome/{store.get(f'hello/{other}').decode()}", own)
        time.sleep(TICK / 5)
    return shared


class Heartbeat:
    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self.store, self.rank, self.timeout = store, rank, timeout
        self.keys = [f"post/{other}" for other in range(size)]
        self.statuses = self._read()
        # In ticks, which stand still while this process is paused.
        self.quiet, self.waited = [0] * size, 0
        self.is_waiting, self.ended = False, threading.Event()
        self.failure: tuple[str, int] | None = None
        # A lost network blocks the first, so the second never touches the store.
        jobs = (self._exchange, self._keep_time)
        self.threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in self.threads:
            thread.start()

    def name(self, rank: int) -> str:
        return f"Rank {rank} on {self.statuses[rank].host}"

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wait for the other ranks.

        An error of torch's within this block is put down to one of them.
        """
        self.waited, self.is_waiting = 0, True
        try:
            yield
        except RuntimeError as error:
            self._blame(error)
        finally:
            self.is_waiting = False

    def check(self) -> None:
        if self.failure:
            raise RankError(*self.failure)

    def report(self, message: str, exit_code: int) -> None:
        """Report a failure. Returns once the other ranks know, or cannot be told."""
        self.failure = self.failure or (message, exit_code)
        for _ in range(round(SILENCE / TICK)):
            time.sleep(TICK)
            if all(status.failure or n in self._silent() for n, status in enumerate(self.statuses)):
                return

    def close(self) -> None:
        self.ended.set()
        for thread in self.threads:
            thread.join(SILENCE)

    def _blame(self, error: RuntimeError) -> NoReturn:
        for _ in range(round(2 * SILENCE / TICK)):
            if not self.failure and not self._silent():
                time.sleep(TICK)
        cause = self._absence("has died, or cannot be reached") or f"The network failed: {error}"
        self.failure = self.failure or (cause, 1)
        raise RankError(*self.failure) from None

    def _silent(self) -> list[int]:
        return [rank for rank, ticks in enumerate(self.quiet) if ticks * TICK >= SILENCE]

    def _absence(self, what: str) -> str | None:
        """Name a silent rank.

        If this rank's own status does not come back, it is the store that is gone.
        """
        if self.rank in (silent := self._silent()):
            return f"The machine of {self.name(0).replace('Rank', 'rank')} {what}."
        return f"{self.name(silent[0])} {what}." if silent else None

    def _hang(self) -> str:
        busy = [rank for rank, status in enumerate(self.statuses) if not status.waiting]
        cause = self._absence(f"has not answered for {self.timeout:g} s")
        who = self.name(busy[0]) if busy else "The network"
        late = cause or f"{who} has kept the others waiting for {self.timeout:g} s."
        return f"{late} If it is only slow, raise train.rank_timeout."

    def _read(self) -> list[RankStatus]:
        return [RankStatus(*json.loads(stored)) for stored in self.store.multi_get(self.keys)]

    def _exchange(self) -> None:
        with suppress(RuntimeError):
            while not self.ended.wait(TICK):
                host, tick, *_ = self.statuses[self.rank]
                own = RankStatus(host, tick + 1, self.is_waiting, self.failure)
                self.store.set(self.keys[self.rank], json.dumps(own))
                earlier, self.statuses = self.statuses, self._read()
                for rank, status in enumerate(self.statuses):
                    self.failure = self.failure or status.failure
                    if status.tick != earlier[rank].tick:
                        self.quiet[rank] = 0

    def _keep_time(self) -> None:
        failed_for = 0.0
        while not self.ended.wait(TICK):
            for rank in range(len(self.quiet)):
                self.quiet[rank] += 1
            self.waited += self.is_waiting
            if self.is_waiting and self.waited * TICK >= self.timeout:
                self.failure = self.failure or (self._hang(), 1)
            if self.failure and (failed_for := failed_for + TICK) >= GRACE:
                leave(*self.failure)


def leave(message: str, exit_code: int) -> NoReturn:
    """Exit at once. Python's own exit would wait for a message that will never come."""
    sys.stdout.flush()
    print(message, file=sys.stderr, flush=True)
    os._exit(exit_code)
