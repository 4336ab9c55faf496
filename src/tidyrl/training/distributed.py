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
from torch.distributed.rendezvous import rendezvous

from tidyrl.core.errors import TidyError, UserError
from tidyrl.core.group import Group
from tidyrl.support.messages import pickled
from tidyrl.support.signals import StoppedError
from tidyrl.training.config import RunConfig, TrainConfig
from tidyrl.training.roll_call import JOINING, TICK, RankError, RollCall, leave, meet

_NEVER = timedelta(days=20)  # The roll call keeps the time, and can say who is late.
_TICK = timedelta(seconds=TICK)
_AWAKE_SECONDS = 0.005  # An answer that finds its rank asleep is slower to arrive.
_HEADER = 16  # bytes: a message's length, and the sender's stop signal
_yield_core = getattr(os, "sched_yield", partial(sleep, 0))  # Windows has only the second.


class TorchGroup(Group):
    def __init__(self, roll_call: RollCall) -> None:
        self.roll_call, self.rank = roll_call, dist.get_rank()
        self.size = self.terms = dist.get_world_size()
        # By topic, the bytes that each rank sends. They grow until its messages fit.
        self.rooms: dict[str, list[int]] = {}
        self.own_signals, self.signals = list[Signals](), list[Signals]()

    def prepare(self, config: RunConfig) -> None:
        self.roll_call.timeout = config.train.rank_timeout
        if config.device == "cuda" and torch.cuda.is_available():
            local = int(os.environ.get("LOCAL_RANK", 0))
            if local >= (count := torch.cuda.device_count()):
                raise UserError(f"device=cuda: each rank needs a GPU, and its machine has {count}.")
            torch.cuda.set_device(local)

    def gather(self, value: Any, topic: str = "") -> list[Any]:
        """It takes one trip, where all_gather_object takes two round a ring of all the ranks."""
        data, rooms = pickled(value), self.rooms.setdefault(topic, [_HEADER] * self.size)
        header = np.array([len(data), next(iter(self.own_signals), 0)], "<i8")
        message = header.tobytes() + data
        while True:
            room = rooms[self.rank]
            sent = bytearray(message[:room].ljust(room, b"\0") * self.size)
            received = bytearray(sum(rooms))
            into, out = (torch.frombuffer(each, dtype=torch.uint8) for each in (received, sent))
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
        """Each rank adds up one piece. That moves all_reduce's bytes, but the order is ours."""
        own = term(self.rank)
        padded = torch.nn.functional.pad(own, (0, -len(own) % self.size))
        self._all_to_all(pieces := torch.empty_like(padded), padded)
        self._all_to_all(padded, reduce(add, pieces.view(self.size, -1)).repeat(self.size))
        return padded[: len(own)]

    def pooled(self, signals: list[Signals]) -> list[Signals]:
        self.own_signals = signals
        return self.signals

    def _all_to_all(
        self, received: Tensor, sent: Tensor, sizes: tuple[Any, Any] = (None, None)
    ) -> None:
        if sent.is_cuda:
            self.gather(None)  # NCCL cannot be interrupted, so it starts once all have come.
            with self.roll_call.waiting():
                dist.all_to_all_single(received, sent, group=self._nccl)
                torch.cuda.synchronize()
            return
        with self.roll_call.waiting():
            self.roll_call.check()
            work = dist.all_to_all_single(received, sent, *sizes, async_op=True)
            deadline = perf_counter() + _AWAKE_SECONDS
            while not work.is_completed() and perf_counter() < deadline:
                _yield_core()
            while not work.is_completed():
                self.roll_call.check()
                with suppress(RuntimeError):
                    work.wait(_TICK)
            work.wait()

    @cached_property
    def _nccl(self) -> Any:
        return dist.new_group(backend="nccl", timeout=_NEVER)


@contextmanager
def joined(method: str) -> Iterator[TorchGroup]:
    """The ranks that torchrun has started. If one leaves this block by an error, all end."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    patience = timedelta(seconds=JOINING)
    store = meet(next(rendezvous(method, rank, size, timeout=patience))[0], rank, size)
    roll_call = RollCall(store, rank, size, TrainConfig.rank_timeout)
    try:
        with roll_call.waiting():
            dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_NEVER)
        yield TorchGroup(roll_call)
    except BaseException as raised:
        error = RankError("Interrupted.", 130) if isinstance(raised, KeyboardInterrupt) else raised
        message, code = str(error), error.exit_code if isinstance(error, TidyError) else 1
        if not isinstance(error, TidyError):
            traceback.print_exc()
            message = " ".join(each.strip() for each in traceback.format_exception_only(error))
        if not isinstance(error, RankError | StoppedError):
            message = f"{roll_call.name(rank)}: {message}"
        roll_call.report(message, code)
        leave(message, code)
    roll_call.close()
    dist.destroy_process_group()
