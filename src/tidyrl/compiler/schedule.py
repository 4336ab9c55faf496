"""Which thread runs which kernel, and where the buffers lie. Neither changes a result."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tidyrl.compiler.kernels import Buffer, Kernel
from tidyrl.compiler.writer import Source

LINE = 64
# In cycles: what it takes to hear from another thread, and the shortest kernel worth splitting.
_DELAY, _SPLIT = 1500, 8000


class Task(NamedTuple):
    kernel: int
    # Each of these does a part.
    threads: tuple[int, ...]


def _conflicts(kernels: Sequence[Kernel], memory: dict[Buffer, Hashable]) -> list[set[int]]:
    """For each kernel, the earlier ones that must be done first. `memory` is what buffers share."""
    writers: defaultdict[Hashable, list[int]] = defaultdict(list)
    readers: defaultdict[Hashable, list[int]] = defaultdict(list)
    before = []
    for number, kernel in enumerate(kernels):
        reads = {memory.get(place.buffer, place.buffer) for place in kernel.reads}
        writes = {memory.get(place.buffer, place.buffer) for place in kernel.writes}
        before.append({other for buffer in reads | writes for other in writers[buffer]})
        for buffer in writes:
            before[-1].update(readers.pop(buffer, ()))
            writers[buffer] = [number]
        for buffer in reads - writes:
            readers[buffer].append(number)
    return before


def schedule(kernels: Sequence[Kernel], sources: Sequence[Source], threads: int) -> list[Task]:
    """Give the kernels to threads.

    The kernel with the longest chain behind it goes first, to the thread that is free first.

    So an actor and a critic each get a thread. A kernel is split among all of them if its chain
    would otherwise leave some idle.
    """
    if threads == 1:
        return [Task(number, (0,)) for number in range(len(kernels))]
    before, after = _conflicts(kernels, {}), defaultdict(list)
    chains = [source.cycles for source in sources]
    for number in reversed(range(len(kernels))):
        for other in before[number]:
            after[other].append(number)
            chains[other] = max(chains[other], sources[other].cycles + chains[number])
    left, waiting = sum(source.cycles for source in sources), list(map(len, before))
    ready = sorted((-chains[number], number) for number, count in enumerate(waiting) if not count)
    free_at, tasks, ends = [0] * threads, dict[int, Task](), dict[int, int]()
    while ready:
        number = heapq.heappop(ready)[1]
        cycles = sources[number].cycles
        # What another thread has computed must first come over.
        starts = [
            max([free, *(ends[other] for other in before[number])])
            + sum(_DELAY for other in before[number] if tasks[other].threads != (thread,))
            for thread, free in enumerate(free_at)
        ]
        idle = sum(max(free_at) - moment for moment in free_at)
        is_critical = (chains[number] - idle) * threads > 1.15 * left
        if sources[number].can_split and cycles >= _SPLIT and is_critical:
            tasks[number], ends[number] = (
                Task(number, (*range(threads),)),
                max(starts) + cycles // threads,
            )
        else:
            thread = starts.index(min(starts))
            tasks[number], ends[number] = Task(number, (thread,)), starts[thread] + cycles
        for thread in tasks[number].threads:
            free_at[thread] = ends[number]
        left -= cycles
        for other in after[number]:
            waiting[other] -= 1
            if not waiting[other]:
                heapq.heappush(ready, (-chains[other], other))
    return list(tasks.values())


def allocate(
    kernels: Sequence[Kernel], tasks: Sequence[Task], lasting: set[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `lasting`, and the size of them all.

    A buffer takes the memory that the same threads have freed last, which is still in their cache.
    """
    users: defaultdict[Buffer, list[Task]] = defaultdict(list)
    for task in tasks:
        for place in (*kernels[task.kernel].reads, *kernels[task.kernel].writes):
            users[place.buffer].append(task)
    offsets: dict[Buffer, int] = {}
    free: defaultdict[Hashable, list[int]] = defaultdict(list)
    end = 0
    for task in tasks:
        kernel = kernels[task.kernel]
        for buffer in (place.buffer for place in kernel.writes):
            if buffer not in offsets and buffer not in lasting:
                pool = free[buffer.nbytes, task.threads]
                offsets[buffer] = pool.pop() if pool else end
                end = max(end, offsets[buffer] + in_lines(buffer))
        for buffer in dict.fromkeys(place.buffer for place in (*kernel.reads, *kernel.writes)):
            if buffer in offsets and users[buffer][-1] is task:
                threads = tuple(
                    sorted({thread for user in users[buffer] for thread in user.threads})
                )
                free[buffer.nbytes, threads].append(offsets[buffer])
    return offsets, end


def in_lines(buffer: Buffer) -> int:
    return (buffer.nbytes // LINE + 1) * LINE


def waits(
    kernels: Sequence[Kernel], tasks: Sequence[Task], offsets: dict[Buffer, int]
) -> list[dict[int, dict[int, int]]]:
    """For each task and each of its threads: by other thread, the last task to wait for."""
    before = _conflicts([kernels[task.kernel] for task in tasks], dict(offsets))
    known: defaultdict[tuple[int, int], int] = defaultdict(lambda: -1)
    result: list[dict[int, dict[int, int]]] = []
    for task, earlier in zip(tasks, before, strict=True):
        result.append({thread: {} for thread in task.threads})
        for thread, awaited in result[-1].items():
            for number in sorted(earlier):
                for other in tasks[number].threads:
                    if other != thread and known[thread, other] < number:
                        known[thread, other] = awaited[other] = number
    return result
