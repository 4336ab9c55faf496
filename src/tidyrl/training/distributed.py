"""A Group of several processes, on torch.distributed: Gloo, and NCCL for sums on GPUs."""

import os
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add
from signal import Signals
from time import perf_counter, sleep
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous as open_store

from tidyrl.config.run_config import RunConfig, TrainConfig
from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.group import Group
from tidyrl.support.messages import pickled
from tidyrl.support.signals import StoppedError
from tidyrl.training.heartbeat import JOINING, TICK, Heartbeat, RankError, leave, rendezvous

_NEVER = timedelta(days=20)  # The heartbeat keeps the time, and can say who is late.
_TICK = timedelta(seconds=TICK)
_AWAKE_SECONDS = 0.005  # An answer that finds its rank asleep is slower to arrive.
_HEADER = 16  # bytes: a message's length, and the sender's stop signal
_yield_core = getattr(os, "sched_yield", partial(sleep, 0))  # Windows has only the second.


class TorchGroup(Group):
    def __init__(self, heartbeat: Heartbeat) -> None:
        self.heartbeat, self.rank = heartbeat, dist.get_rank()
        self.size = self.logical_world_size = dist.get_world_size()
        # By topic, the bytes that each rank sends. They grow until its messages fit.
        self.rooms: dict[str, list[int]] = {}
        self.own_signals, self.signals = list[Signals](), list[Signals]()

    def prepare(self, config: RunConfig) -> None:
        self.heartbeat.timeout = config.train.rank_timeout
        if config.device == "cuda" and torch.cuda.is_available():
            local = int(os.environ.get("LOCAL_RANK", 0))
            if local >= (count := torch.cuda.device_count()):
                raise UserError(f"device=cuda: each rank needs a GPU, and its machine has {count}.")
            torch.cuda.set_device(local)

    def gather(self, value: Any, topic: str = "") -> list[Any]:
        """Collect each rank's value in one trip. all_gather_object takes two, round a ring of all
        ranks.
        """
        data, rooms = pickled(value), self.rooms.setdefault(topic, [_HEADER] * self.size)
        header = np.array([len(data), next(iter(self.own_signals), 0)], "<i8")
        message = header.tobytes() + data
        while True:
            room = rooms[self.rank]
            sent = bytearray(message[:room].ljust(room, b"\0") * self.size)
            received = bytearray(sum(rooms))
            into, out = (torch.frombuffer(buffer, dtype=torch.uint8) for buffer in (received, sent))
            self._all_to_all(into, out, (rooms, [room] * self.size))
            starts = list(accumulate(rooms[:-1], initial=0))
            headers = [np.frombuffer(received, "<i8", 2, start).tolist() for start in starts]
            if all(_HEADER + size <= room for (size, _), room in zip(headers, rooms, strict=True)):
                break
            for rank, (size, _) in enumerate(headers):
                rooms[rank] = max(rooms[rank], _HEADER + size)
        self.signals[:] = [Signals(number) for _, number in headers if number]
        return [
            value if rank == self.rank else pickle.loads(memoryview(received)[start + _HEADER :])
            for rank, start in enumerate(starts)
        ]

    def sum(self, term: Callable[[int], Any]) -> Any:
        """Sum in rank order.

        Each rank adds up one slice, which moves as many bytes as all_reduce.
        """
        own = term(self.rank)
        padded = torch.nn.functional.pad(own, (0, -len(own) % self.size))
        self._all_to_all(chunks := torch.empty_like(padded), padded)
        self._all_to_all(padded, reduce(add, chunks.view(self.size, -1)).repeat(self.size))
        return padded[: len(own)]

    def pooled(self, signals: list[Signals]) -> list[Signals]:
        self.own_signals = signals
        return self.signals

    def _all_to_all(
        self, received: Tensor, sent: Tensor, sizes: tuple[Any, Any] = (None, None)
    ) -> None:
        if sent.is_cuda:
            self.gather(None)  # NCCL cannot be interrupted, so it starts once all have come.
            with self.heartbeat.waiting():
                dist.all_to_all_single(received, sent, group=self._nccl)
                torch.cuda.synchronize()
            return
        with self.heartbeat.waiting():
            self.heartbeat.check()
            work = dist.all_to_all_single(received, sent, *sizes, async_op=True)
            deadline = perf_counter() + _AWAKE_SECONDS
            while not work.is_completed() and perf_counter() < deadline:
                _yield_core()
            while not work.is_completed():
                self.heartbeat.check()
                with suppress(RuntimeError):
                    work.wait(_TICK)
            work.wait()

    @cached_property
    def _nccl(self) -> Any:
        return dist.new_group(backend="nccl", timeout=_NEVER)


@contextmanager
def joined(method: str) -> Iterator[TorchGroup]:
    """Join the ranks that torchrun has started. If one leaves this block by an error, all end."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    patience = timedelta(seconds=JOINING)
    store = rendezvous(next(open_store(method, rank, size, timeout=patience))[0], rank, size)
    heartbeat = Heartbeat(store, rank, size, TrainConfig.rank_timeout)
    try:
        with heartbeat.waiting():
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_NEVER)
        yield TorchGroup(heartbeat)
    except BaseException as raised:
        error = RankError("Interrupted.", 130) if isinstance(raised, KeyboardInterrupt) else raised
        message, code = str(error), error.exit_code if isinstance(error, TidyError) else 1
        if not isinstance(error, TidyError):
            traceback.print_exc()
            message = " ".join(line.strip() for line in traceback.format_exception_only(error))
        if not isinstance(error, RankError | StoppedError):
            message = f"{heartbeat.name(rank)}: {message}"
        heartbeat.report(message, code)
        leave(message, code)
    heartbeat.close()
    dist.destroy_process_group()
