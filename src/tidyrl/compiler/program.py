"""A plan made ready to run: its kernels as machine code, and its buffers as memory."""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from tidyrl.compiler.emit import emit_loop
from tidyrl.compiler.emit_matrices import emit_product, emit_transposition
from tidyrl.compiler.graph import Node, Shape
from tidyrl.compiler.kernels import Buffer, Kernel, Loop, Place, Product
from tidyrl.compiler.plan import Plan
from tidyrl.compiler.schedule import LINE, allocate, in_lines, schedule, waits
from tidyrl.compiler.threads import MOST_THREADS, Threads, is_any_asleep, run_steps
from tidyrl.compiler.writer import Source
from tidyrl.core.step import Array
from tidyrl.native.calls import Call, ticks
from tidyrl.native.compiled import compiled
from tidyrl.native.machine import machine
from tidyrl.native.routine import Stage, When
from tidyrl.support.cores import ThreadChooser

# In cycles: the work that each further thread must have, and that between two choices of their
# number, since waking one takes a while.
_FOR_A_THREAD, _BETWEEN_CHOICES = 100_000, 10_000_000
# Some runs with one number of threads: that number less one, the addresses of the steps with and
# without them, how many runs it is to have and has had, their time, and when the latest began.
_STINT = np.dtype(
    [
        (name, np.int64)
        for name in ("helpers", "together", "alone", "length", "runs", "ticks", "began")
    ]
)


class Program:
    """A planned graph that can be run.

    Leaves with strides of their own are read where they lie. The others get an array here.
    """

    def __init__(self, plan: Plan, threads: Threads) -> None:
        self._plan, self._threads = plan, threads
        self._sources = [_source(kernel) for kernel in plan.kernels]
        self._kernels = machine().load([source.text for source in self._sources])
        lasting = dict.fromkeys(
            [*plan.buffers.values(), *(place.buffer for place, _ in plan.outputs)]
        )
        own = [buffer for buffer in lasting if not buffer.is_outside]
        *offsets, size = accumulate(map(in_lines, own), initial=0)
        self._memory, self._offsets = _aligned(size), dict(zip(own, offsets, strict=True))
        self._addresses = dict.fromkeys(lasting, 0)
        for leaf, buffer in plan.buffers.items():
            if leaf.op == "state":
                self._addresses[buffer] = leaf.detail.tensor.data_ptr()
        self._addresses |= {
            operand: self._memory.ctypes.data + self._offsets[operand] for operand in own
        }

        self.outputs = [self._array(place, shape) for place, shape in plan.outputs]
        self.inputs: dict[Node, Array] = {}
        for leaf, buffer in plan.buffers.items():
            if leaf.op == "constant":
                self._array(buffer.at(), ())[...] = leaf.value
            elif not buffer.is_outside:
                self.inputs[leaf] = self._array(buffer.at(), leaf.shape)

        cycles = sum(source.cycles for source in self._sources)
        most = min(1 + cycles // _FOR_A_THREAD, MOST_THREADS)
        self._chooser = ThreadChooser(most)
        # By the number of threads.
        self._steps = {1: self._steps_for(1)}
        self._stint = np.zeros(1, _STINT)
        self._stint["alone"] = self._steps[1].first
        self._stint["length"] = 4 + _BETWEEN_CHOICES // max(cycles, 1)
        self._begin_stint()
        running = Call(_run, self._stint, threads.functions, threads.slots)
        self.stages: list[Stage] = [running]
        if self._chooser.counts != [1]:
            self.stages = [
                When(Call(_begin, self._stint, threads.slots), [self._wake]),
                When(running, [self._end_stint]),
            ]

    def _array(self, place: Place, shape: Shape) -> Array:
        dtype = place.buffer.dtype
        offset = self._offsets[place.buffer] + place.offset * dtype.itemsize
        strides = [step * dtype.itemsize for step in place.strides]
        return np.ndarray(shape, dtype, self._memory, offset, strides)

    def _steps_for(self, count: int) -> "_Steps":
        return _Steps(
            self._plan.kernels, self._sources, self._kernels, self._addresses, self._threads, count
        )

    def point(self, leaf: Node, address: int) -> None:
        """Say where an argument with strides of its own lies."""
        buffer = self._plan.buffers[leaf]
        if moved := address - self._addresses[buffer]:
            self._addresses[buffer] = address
            for steps in self._steps.values():
                pointers = steps.pointers.data  # A memoryview is far quicker to index.
                for slot in steps.slots[buffer]:
                    pointers[slot] += moved

    def _wake(self) -> None:
        self._threads.wake(self._chooser.chosen - 1)

    def _begin_stint(self) -> None:
        if (count := self._chooser.choose()) not in self._steps:
            self._steps[count] = self._steps_for(count)
        stint = self._stint[0]
        stint["helpers"], stint["together"] = count - 1, self._steps[count].first
        stint["runs"] = stint["ticks"] = 0

    def _end_stint(self) -> None:
        self._chooser.record(float(self._stint[0]["ticks"]), int(self._stint[0]["runs"]))
        self._begin_stint()


@compiled
def _begin(stints: Array, slots: Array) -> bool:
    """Start timing a run. Returns whether a helper must first be woken."""
    stints[0].began = ticks()
    return is_any_asleep(slots, stints[0].helpers)


@compiled
def _run(stints: Array, functions: tuple[int, int], slots: Array) -> bool:
    """Run one stint. Returns whether it is over."""
    stint = stints[0]
    run_steps(functions, slots, stint.helpers, stint.together, stint.alone)
    stint.ticks += ticks() - stint.began
    stint.runs += 1
    return stint.runs >= stint.length


class _Steps:
    """A list of steps for each thread, with the memory that they work in."""

    def __init__(
        self,
        kernels: list[Kernel],
        sources: list[Source],
        code: list[int],
        lasting: dict[Buffer, int],
        threads: Threads,
        count: int,
    ) -> None:
        tasks = schedule(kernels, sources, count)
        offsets, size = allocate(kernels, tasks, set(lasting))
        self.memory = _aligned(size)
        start = self.memory.ctypes.data
        addresses = lasting | {buffer: start + offset for buffer, offset in offsets.items()}
        places = [place for source in sources for place in source.places]
        self.pointers = np.array(
            [addresses[b] + at * b.dtype.itemsize for b, at, _ in places], np.int64
        )
        self.slots: defaultdict[Buffer, list[int]] = defaultdict(list)
        for slot, place in enumerate(places):
            self.slots[place.buffer].append(slot)
        own = list(
            accumulate(
                (8 * len(source.places) for source in sources), initial=self.pointers.ctypes.data
            )
        )

        awaited = waits(kernels, tasks, offsets)
        told = {pair for waits in awaited for others in waits.values() for pair in others.items()}
        lists: list[list[tuple[int, ...]]] = [[] for _ in range(count)]
        for number, (kernel, its_threads) in enumerate(tasks):
            for part, thread in enumerate(its_threads):
                lists[thread] += [
                    threads.wait(*signal) for signal in awaited[number][thread].items()
                ]
                lists[thread].append((code[kernel], own[kernel], part, len(its_threads)))
                if (thread, number) in told:
                    lists[thread].append(threads.tell(thread, number))
        helpers, end = range(1, count), (0, 0, 0, 0)
        self.tables = [
            np.array([*lists[n], threads.tell(n, len(tasks)), end], np.int64) for n in helpers
        ]
        before = [threads.tell(thread, -1) for thread in range(count)]
        before += [threads.start(n, self.tables[n - 1].ctypes.data) for n in helpers]
        after = [threads.wait(helper, len(tasks)) for helper in helpers]
        self.tables.append(np.array([*before, *lists[0], *after, end], np.int64))
        self.first = self.tables[-1].ctypes.data


def _source(kernel: Kernel) -> Source:
    if isinstance(kernel, Loop):
        return emit_loop(kernel)
    if isinstance(kernel, Product):
        return emit_product(kernel, *machine().registers)
    return emit_transposition(kernel, machine().registers[0])


def _aligned(size: int) -> Array:
    memory = np.zeros(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :]
