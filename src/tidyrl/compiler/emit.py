"""A Loop as LLVM IR. Its vectors have the same lanes on every CPU, whatever its registers hold.

A sum across the lanes keeps a running sum in each, and then adds those in a fixed tree. Any other
sum goes from its first term to its last. Threads share out results, and never a sum.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tidyrl.compiler.graph import INT, Node, in_order, node
from tidyrl.compiler.kernels import Loop, Place
from tidyrl.compiler.maths import maximum
from tidyrl.compiler.writer import Index, Source, Writer, mangled, ramp, splat, vector_type

LANES = 16
# For floats, for signed integers, and for unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv",) * 3,
    "quotient": ("", "sdiv", "udiv"),
    "shift_right": ("lshr",) * 3,
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
}
_INTRINSICS = {"sqrt": "sqrt", "fma": "fma", "floor": "floor", "round": "roundeven", "abs": "fabs"}


def emit_loop(loop: Loop) -> Source:
    return _Emitter(loop).source()


class _Emitter:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.write = loop, Writer()
        self.numbers = in_order(value for _, value in loop.stores)
        places = [number.detail for number in self.numbers if isinstance(number.detail, Place)]
        # The loops, with the lanes' last. Those that can be are joined into one.
        self.sizes: list[int] = []
        self.strides: dict[Place, list[int]] = {place: [] for place in (*places, *loop.writes)}
        for axis in sorted(range(len(loop.shape)), key=lambda axis: axis == loop.lane):
            if (size := loop.shape[axis]) > 1:
                self._add_loop(size, {place: place.strides[axis] for place in self.strides})
        if not self.sizes:
            self._add_loop(1, dict.fromkeys(self.strides, 1))
        # What is the same in every turn is loaded once.
        self.fixed = {
            number: self.write.load(self.write.pointer(number.detail), number.dtype, 1)
            for number in self.numbers
            if number.op == "load" and not any(number.detail.strides)
        }

    def _add_loop(self, size: int, steps: dict[Place, int]) -> None:
        joins = bool(self.sizes) and all(s[-1] == size * steps[p] for p, s in self.strides.items())
        self.sizes.append(size * (self.sizes.pop() if joins else 1))
        for place, strides in self.strides.items():
            strides[len(self.sizes) - 1 :] = [steps[place]]

    def source(self) -> Source:
        *outer, lane = range(len(self.sizes))
        moves = self.strides[self.loop.writes[0]]
        kept = [axis for axis in outer if moves[axis]]
        reduced = [axis for axis in outer if not moves[axis]]
        is_long = self.sizes[lane] >= 8 * LANES and bool(moves[lane])
        self.shared = lane if is_long else kept[0] if kept else None
        if self.loop.reduction == "scatter":
            self.nest([*outer, lane], {}, self.scatter)
        elif not moves[lane]:
            self.nest(kept, {}, lambda at: self.across_lanes(at, reduced))
        else:

            def lanes(at: dict[int, Index]) -> None:
                def block(start: Index, width: int) -> None:
                    self.along_lanes(at | {lane: start}, width, reduced)

                self.write.blocks(self.sizes[lane], LANES, is_long, block)

            self.nest(kept, {}, lanes)
        fetches = sum(abs(strides[-1]) > 1 for strides in self.strides.values())
        fetches += sum(number.op == "gather" for number in self.numbers)
        turns = math.prod(self.sizes[:-1]) * -(-self.sizes[-1] // LANES)
        cycles = turns * (3 + len(self.numbers) / 3 + fetches * LANES)
        return self.write.source(cycles, can_split=self.shared is not None)

    def nest(
        self,
        axes: Sequence[int],
        at: dict[int, Index],
        body: Callable[..., Sequence[str] | None],
        carried: Sequence[tuple[str, str]] = (),
    ) -> Sequence[str] | None:
        if not axes:
            return body(at, *(value for _, value in carried))
        axis, kinds = axes[0], [kind for kind, _ in carried]

        def turn(index: Index, *values: str) -> Sequence[str] | None:
            return self.nest(
                axes[1:], at | {axis: index}, body, list(zip(kinds, values, strict=True))
            )

        size = self.sizes[axis]
        start, end = self.write.share(size) if axis == self.shared else (0, size)
        return self.write.loop(start, end, turn, carried)

    def along_lanes(self, at: dict[int, Index], width: int, reduced: Sequence[int]) -> None:
        """Emit a loop in which each lane has a result of its own."""
        if self.loop.reduction:

            def turn(at: dict[int, Index], so_far: str) -> list[str]:
                return [self.combine(so_far, self.values(at, width)[0], width)]

            results = self.nest(reduced, at, turn, [self.neutral(width)]) or ()
        else:
            results = self.values(at, width)
        for result, place in zip(results, self.loop.writes, strict=True):
            step = self.strides[place][-1]
            self.write.store(result, self.address(place, at), place.buffer.dtype, width, step)

    def across_lanes(self, at: dict[int, Index], reduced: Sequence[int]) -> None:
        write, lane, size = self.write, len(self.sizes) - 1, self.sizes[-1]
        place = self.loop.writes[0]
        dtype = place.buffer.dtype
        width = 4 * LANES if size >= 16 * LANES else min(LANES, 1 << (size - 1).bit_length())
        whole, rest = divmod(size, width)

        def run(at: dict[int, Index], so_far: str) -> list[str]:
            def turn(block: Index, so_far: str) -> list[str]:
                (terms,) = self.values(at | {lane: write.dot([block], [width])}, width)
                return [self.combine(so_far, terms, width)]

            (so_far,) = write.loop(0, whole, turn, [(vector_type(dtype, width), so_far)])
            if not rest:
                return [so_far]
            (terms,), (kind, neutral) = (
                self.values(at | {lane: whole * width}, rest),
                self.neutral(rest),
            )
            filled = write.shuffle(
                kind, terms, neutral, [min(position, rest) for position in range(width)]
            )
            return [self.combine(so_far, filled, width)]

        (result,) = self.nest(reduced, at, run, [self.neutral(width)]) or ()
        for half in (width >> level for level in range(1, width.bit_length())):
            kind, ends = vector_type(dtype, 2 * half), (range(half), range(half, 2 * half))
            low, high = (write.shuffle(kind, result, "poison", lanes) for lanes in ends)
            result = self.combine(low, high, half)
        write.store(result, self.address(place, at), dtype, 1)

    def scatter(self, at: dict[int, Index]) -> None:
        """Emit a scatter, one element at a time, since two may go to the same place."""
        (place, added), known = self.loop.stores[0], self.evaluate(self.numbers, {}, at, 1)
        offset = known[added.arguments[0].arguments[0]]
        self.write.store(known[added], self.write.pointer(place), added.dtype, 1, offset)

    def neutral(self, width: int) -> tuple[str, str]:
        dtype, value = self.loop.writes[0].buffer.dtype, 0.0
        if self.loop.reduction == "max" and dtype.kind != "b":
            value = -math.inf if dtype.kind == "f" else np.iinfo(dtype).min
        return vector_type(dtype, width), splat(value, dtype)

    def combine(self, first: str, second: str, width: int) -> str:
        dtype = self.loop.writes[0].buffer.dtype
        a, b = (node("register", (), (), dtype, number) for number in range(2))
        result = a + b if self.loop.reduction == "sum" else maximum(a, b)
        return self.evaluate(in_order([result]), {a: first, b: second}, {}, width)[result]

    def offset(self, place: Place, at: dict[int, Index]) -> Index:
        return self.write.dot(list(at.values()), [self.strides[place][axis] for axis in at])

    def address(self, place: Place, at: dict[int, Index]) -> str:
        return self.write.moved(
            self.write.pointer(place), place.buffer.dtype, self.offset(place, at)
        )

    def values(self, at: dict[int, Index], width: int) -> list[str]:
        known = self.evaluate(self.numbers, {}, at, width)
        return [known[value] for _, value in self.loop.stores]

    def evaluate(
        self, numbers: Sequence[Node], known: dict[Node, str], at: dict[int, Index], width: int
    ) -> dict[Node, str]:
        for number in numbers:
            if number not in known:
                arguments = [known[argument] for argument in number.arguments]
                is_read = isinstance(number.detail, Place)
                known[number] = (
                    self.read(number, arguments, at, width)
                    if is_read
                    else _compute(self.write, number, arguments, width)
                )
        return known

    def read(self, number: Node, arguments: Sequence[str], at: dict[int, Index], width: int) -> str:
        write, place, step = self.write, number.detail, self.strides[number.detail][-1]
        if number in self.fixed:
            return write.shuffle(
                vector_type(number.dtype, 1), self.fixed[number], "poison", [0] * width
            )
        if number.op == "gather" and not any(place.strides):
            return write.load(write.pointer(place), number.dtype, width, arguments[0])
        if number.op == "gather":
            return self.gather(number, arguments[0], at, width)
        if number.op == "load":
            return write.load(self.address(place, at), number.dtype, width, step)
        first = write.repeat(write.dot([self.offset(place, at), place.offset], [1, 1]), INT, width)
        return write(f"add <{width} x i64> {first}, {ramp(step, width)}")

    def gather(self, number: Node, offsets: str, at: dict[int, Index], width: int) -> str:
        """Emit a gather from a place that moves with the loops.

        Lanes that share an offset need one load.
        """
        write, step, dtype = self.write, self.strides[number.detail][-1], number.dtype
        start, kind = self.address(number.detail, at), vector_type(INT, width)
        places = (n.detail for n in in_order(number.arguments) if isinstance(n.detail, Place))
        if any(self.strides[place][-1] for place in places):
            return write.load(
                start, dtype, width, write(f"add {kind} {offsets}, {ramp(step, width)}")
            )
        offset = write(f"extractelement {kind} {offsets}, i64 0")
        return write.load(write.moved(start, dtype, offset), dtype, width, step)


def _compute(write: Writer, number: Node, arguments: Sequence[str], width: int) -> str:
    op, result = number.op, vector_type(number.dtype, width)
    if op == "constant":
        return splat(number.value, number.dtype)
    dtype = number.arguments[0].dtype
    kind, first = vector_type(dtype, width), arguments[0]
    if op in _INSTRUCTIONS:
        instruction = _INSTRUCTIONS[op][{"f": 0, "i": 1}.get(dtype.kind, 2)]
        return write(f"{instruction} {kind} {first}, {arguments[1]}")
    if op == "where":
        return write(f"select {kind} {first}, {result} {arguments[1]}, {result} {arguments[2]}")
    if op == "negate":
        return write(
            f"fneg {kind} {first}" if dtype.kind == "f" else f"sub {kind} zeroinitializer, {first}"
        )
    if op == "bits":
        return write(f"bitcast {kind} {first} to {result}")
    if op == "cast":
        return _cast(write, first, dtype, number.dtype, width)
    return write.maths(_INTRINSICS[op], dtype, width, *arguments)


def _cast(write: Writer, value: str, old: np.dtype, new: np.dtype, width: int) -> str:
    before, after, is_signed = vector_type(old, width), vector_type(new, width), old.kind == "i"
    if new.kind == "b":
        test = "fcmp une" if old.kind == "f" else "icmp ne"
        return write(f"{test} {before} {value}, zeroinitializer")
    if old.kind == "f" and new.kind != "f":  # CPUs differ on what is out of range.
        types = f"{mangled(new, width)}.{mangled(old, width)}"
        return write.call(
            f"fpto{'s' if new.kind == 'i' else 'u'}i.sat.{types}", after, (before, value)
        )
    if before == after:
        return value
    narrows = new.itemsize < old.itemsize
    if old.kind == "f":
        instruction = "fptrunc" if narrows else "fpext"
    elif new.kind == "f":
        instruction = "sitofp" if is_signed else "uitofp"
    else:
        instruction = "trunc" if narrows else "sext" if is_signed else "zext"
    return write(f"{instruction} {before} {value} to {after}")
