"""Writes one kernel as the text of an LLVM function: kernel(pointers, part, parts).

No instruction has a fast-math flag, so LLVM neither fuses nor reorders any arithmetic.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from tidyrl.compiler.kernels import Place
from tidyrl.native.machine import NAME

# A register, or a whole number.
Index = str | int


class Source(NamedTuple):
    text: str
    # What its pointers point to.
    places: list[Place]
    # About how long it takes, and whether it can be done in parts.
    cycles: int
    can_split: bool


def element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector_type(dtype: np.dtype, width: int) -> str:
    return f"<{width} x {element_type(dtype)}>"


def splat(value: float, dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return f"splat ({element_type(dtype)} 0x{struct.pack('>d', value).hex()})"
    return f"splat ({element_type(dtype)} {int(value)})"


def _in_memory(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


class Writer:
    def __init__(self) -> None:
        self.start: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.pointers: dict[Place, str] = {}
        self.numbers, self.block = count(), "entry"

    def source(self, cycles: float, can_split: bool = True) -> Source:
        head = f"define void {NAME}(ptr %pointers, i64 %part, i64 %parts) #0 {{\nentry:"
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        lines = [head, *self.start, *self.lines, "ret void\n}", *self.declarations, attributes]
        return Source("\n".join(lines), list(self.pointers), int(cycles) + 30, can_split)

    def __call__(self, instruction: str) -> str:
        """Write an instruction. Returns the register that holds its result."""
        self.lines.append(f"{(name := f'%v{next(self.numbers)}')} = {instruction}")
        return name

    def call(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """Call an intrinsic, with a type and a value for each argument."""
        self.declarations[
            f"declare {result} @llvm.{name}({', '.join(t for t, _ in arguments)})"
        ] = None
        call = f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self(call)
        self.lines.append(call)
        return ""

    def maths(self, name: str, dtype: np.dtype, width: int, *arguments: str) -> str:
        kind = vector_type(dtype, width)
        return self.call(
            f"{name}.{mangled(dtype, width)}", kind, *((kind, argument) for argument in arguments)
        )

    def loop(
        self,
        start: Index,
        end: Index,
        body: Callable[..., Sequence[str] | None],
        carried: Sequence[tuple[str, str]] = (),
    ) -> list[str]:
        """Write a loop.

        `body` gets the index and the values that are `carried`, and returns their next ones.
        """
        if isinstance(start, int) and isinstance(end, int) and end - start <= 1:
            values = [value for _, value in carried]
            return list(body(start, *values) or ()) if end > start else values
        label, before = f"loop{next(self.numbers)}", self.block
        runs = self(f"icmp slt i64 {start}, {end}")
        self.lines += [f"br i1 {runs}, label %{label}, label %{label}.end", f"{label}:"]
        at, self.block = len(self.lines), label
        names = [f"%{label}.{number}" for number in range(1 + len(carried))]
        following = [*(body(*names) or ())]
        following.insert(0, self(f"add nsw i64 {names[0]}, 1"))
        again = self(f"icmp slt i64 {following[0]}, {end}")
        self.lines += [f"br i1 {again}, label %{label}, label %{label}.end", f"{label}.end:"]
        choices = [
            f"phi {kind} [{first}, %{before}], [{value}, %{self.block}]"
            for (kind, first), value in zip([("i64", start), *carried], following, strict=True)
        ]
        self.lines[at:at] = map("{} = {}".format, names, choices)
        self.block = f"{label}.end"
        return [self(choice) for choice in choices[1:]]

    def blocks(
        self, size: int, block: int, is_shared: bool, body: Callable[[Index, int], None]
    ) -> None:
        """Write a loop over blocks.

        `body` gets the start and the size of each block. If `is_shared`, of this part's only.
        """
        whole, rest = divmod(size, block)
        if whole:
            start, end = self.share(whole) if is_shared else (0, whole)
            self.loop(start, end, lambda number: body(self.dot([number], [block]), block))
        if rest:
            start, end = self.share(1) if is_shared else (0, 1)
            self.loop(start, end, lambda _: body(whole * block, rest))

    def share(self, size: int) -> tuple[str, str]:
        parts = ("%part", self("add i64 %part, 1"))
        start, end = (self(f"udiv i64 {self(f'mul i64 {part}, {size}')}, %parts") for part in parts)
        return start, end

    def dot(self, indices: Sequence[Index], strides: Sequence[int]) -> Index:
        pairs = list(zip(indices, strides, strict=True))
        result: Index = sum(index * step for index, step in pairs if isinstance(index, int))
        for index, step in pairs:
            if isinstance(index, str) and step:
                term = index if step == 1 else self(f"mul nsw i64 {index}, {step}")
                result = term if result == 0 else self(f"add nsw i64 {term}, {result}")
        return result

    def pointer(self, place: Place) -> str:
        if place not in self.pointers:
            name = self.pointers[place] = f"%p{len(self.pointers)}"
            self.start.append(f"{name}.at = getelementptr ptr, ptr %pointers, i64 {name[2:]}")
            self.start.append(f"{name} = load ptr, ptr {name}.at")
        return self.pointers[place]

    def scratch(self, words: int) -> str:
        """A pointer to memory on the calling thread's stack."""
        self.start.append(f"{(name := f'%v{next(self.numbers)}')} = alloca i64, i64 {words}")
        return name

    def moved(self, pointer: str, dtype: np.dtype, offset: Index) -> str:
        kind = element_type(_in_memory(dtype))
        return (
            pointer if offset == 0 else self(f"getelementptr {kind}, ptr {pointer}, i64 {offset}")
        )

    def repeat(self, value: Index, dtype: np.dtype, width: int) -> str:
        kind = vector_type(dtype, 1)
        first = self(f"insertelement {kind} poison, {element_type(dtype)} {value}, i64 0")
        return self.shuffle(kind, first, "poison", [0] * width)

    def shuffle(self, kind: str, first: str, second: str, lanes: Sequence[int]) -> str:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self(f"shufflevector {kind} {first}, {kind} {second}, {mask}")

    def load(self, pointer: str, dtype: np.dtype, width: int, step: int | str = 1) -> str:
        """Write a load.

        `step` is from one lane to the next, or a register with an offset for each.
        """
        stored = _in_memory(dtype)
        kind, size = vector_type(stored, width), stored.itemsize
        if step == 0:
            value = self.repeat(self(f"load {element_type(stored)}, ptr {pointer}"), stored, width)
        elif step == 1 or (width == 1 and isinstance(step, int)):
            value = self(f"load {kind}, ptr {pointer}, align {size}")
        else:
            name = f"masked.gather.{mangled(stored, width)}.v{width}p0"
            value = self.call(
                name, kind, *self._spread(pointer, stored, width, step), (kind, "poison")
            )
        return self(f"icmp ne {kind} {value}, zeroinitializer") if dtype.kind == "b" else value

    def store(
        self, value: str, pointer: str, dtype: np.dtype, width: int, step: int | str = 1
    ) -> None:
        kind = vector_type(stored := _in_memory(dtype), width)
        if dtype.kind == "b":
            value = self(f"zext <{width} x i1> {value} to {kind}")
        if step == 1 or (width == 1 and isinstance(step, int)):
            self.lines.append(f"store {kind} {value}, ptr {pointer}, align {stored.itemsize}")
        else:
            name = f"masked.scatter.{mangled(stored, width)}.v{width}p0"
            self.call(name, "void", (kind, value), *self._spread(pointer, stored, width, step))

    def _spread(
        self, pointer: str, dtype: np.dtype, width: int, step: int | str
    ) -> list[tuple[str, str]]:
        offsets = ramp(step, width) if isinstance(step, int) else step
        pointers = self(
            f"getelementptr {element_type(dtype)}, ptr {pointer}, <{width} x i64> {offsets}"
        )
        mask = (f"<{width} x i1>", "splat (i1 1)")
        return [(f"<{width} x ptr>", pointers), ("i32", str(dtype.itemsize)), mask]


def ramp(step: int, width: int) -> str:
    return f"<{', '.join(f'i64 {lane * step}' for lane in range(width))}>"


def mangled(dtype: np.dtype, width: int) -> str:
    return f"v{width}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
