"""From a graph to a list of kernels. The plan follows from shapes alone, and never from the CPU.

Element-wise work is fused into whichever kernel uses it. A batch lies with its rows innermost, so
that one instruction serves many samples, however few the features or the actions are.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tidyrl.compiler.graph import (
    ALIASES,
    INT,
    LEAVES,
    Mapping,
    Node,
    Shape,
    cast,
    constant,
    identity,
    in_order,
    node,
    where,
)
from tidyrl.compiler.kernels import (
    IMAGE_AXES,
    Buffer,
    Kernel,
    Loop,
    Place,
    Product,
    Transposition,
    laid_out,
    lane_for,
    ordered,
)
from tidyrl.compiler.maths import EXPANSIONS
from tidyrl.compiler.movement import parts_overlap, unsqueeze

_OWN_KERNEL = ("sum", "max", "product", "convolve", "assemble", "scatter")
# The longest chain of operations that is fused.
_DEEPEST = 40
# A product with fewer rows or columns than this is not worth a transposition.
_THIN = 8


class Plan(NamedTuple):
    kernels: list[Kernel]
    outputs: list[tuple[Place, Shape]]
    # By leaf.
    buffers: dict[Node, Buffer]


def plan(outputs: Sequence[Node], assignments: dict[Node, Node]) -> Plan:
    """Plan the kernels that compute the outputs.

    `assignments` are the new values of state leaves. Every read sees the old one.
    """
    results = [_computed(output) for output in outputs]
    values = [_computed(assigned, whole=True) for assigned in assignments.values()]
    order = in_order([*results, *values])
    planner, kept = _Planner(order), _worth_keeping(order, [*results, *values])
    for scheduled in order:
        if scheduled in kept:
            planner.compute(scheduled)
    for leaf, value in zip(assignments, values, strict=True):
        planner.assign(leaf, value)
    places = [planner.place(result) for result in results]
    leaves = {key: buffer for key, buffer in planner.buffers.items() if buffer.leaf}
    shaped = [(place, result.shape) for place, result in zip(places, results, strict=True)]
    return Plan(_without_idle_stores(planner.kernels, places), shaped, leaves)


def _source(of: Node) -> tuple[Node, Mapping]:
    """What lies beneath any views."""
    mapping = identity(of.shape)
    while of.op in ALIASES:
        if of.op == "view":
            mapping = of.detail.then(mapping)
        of = of.arguments[0]
    return of, mapping


def _computed(value: Node, whole: bool = False) -> Node:
    """A node that holds the value in a buffer of its own.

    A leaf is copied, since it may change. With `whole`, so is a view.
    """
    source, mapping = _source(value)
    if not value.size:
        return value
    if source.op in LEAVES or (
        whole and (source.shape, mapping) != (value.shape, identity(value.shape))
    ):
        return node("copy", [value], value.shape, value.dtype)
    return source if whole else value


def _worth_keeping(order: Sequence[Node], results: Iterable[Node]) -> set[Node]:
    """The nodes that get a buffer: all but element-wise work of which each result is used once."""
    kept, uses, depths = (
        {_source(result)[0] for result in results},
        Counter[Node](),
        Counter[Node](),
    )
    computed = [node for node in order if node.op not in LEAVES | ALIASES]
    for step in computed:
        for argument in dict.fromkeys(step.arguments):
            source, mapping = _source(argument)
            needs_buffer = step.op in ("product", "convolve") or (
                step.op == "take" and argument is step.arguments[0]
            )
            uses[source] += 2 if needs_buffer or mapping.repeated_axes(argument.shape) else 1
    for step in computed:
        depth = 1 + max(depths[_source(argument)[0]] for argument in step.arguments)
        if step.op in _OWN_KERNEL or uses[step] > 1 or depth > _DEEPEST:
            kept.add(step)
        depths[step] = 0 if step in kept else depth
    return {held for held in kept if held.op not in LEAVES}


class _Planner:
    def __init__(self, order: Sequence[Node]) -> None:
        # Of how many products each node is the right side.
        self.factors = Counter(node.arguments[1] for node in order if node.op == "product")
        # An ordered set.
        self.kernels: dict[Kernel, None] = {}
        self.buffers: dict[Node, Buffer] = {}
        self.writers: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
        # Loops whose results nothing has used yet, and which so may still join a later one.
        self.open: set[Kernel] = set()
        self.copies: dict[tuple[Place, Shape], Place] = {}

    def buffer(self, of: Node) -> Buffer:
        if of.op == "constant":  # It is data and not code, so other settings reuse the kernels.
            of = constant(of.value, (), of.dtype)
        if of not in self.buffers:
            is_copied = of.op == "argument" and of.detail.strides is None
            if is_copied or of.op in ("constant", "iota"):
                lane = next((axis for axis, size in enumerate(of.shape) if size > 1), 0)
                lane = of.ndim - 1 if of.ndim >= IMAGE_AXES else lane
                self.buffers[of] = laid_out(of.shape, of.dtype, lane, of)
            else:
                self.buffers[of] = Buffer(of.shape, of.dtype, of.detail.strides, of, True)
        return self.buffers[of]

    def place(self, of: Node, through: Mapping | None = None) -> Place:
        source, mapping = _source(of)
        mapping = mapping.then(through) if through else mapping
        if source.op == "constant":
            return Place(self.buffer(source), 0, (0,) * len(mapping.axes))
        return self.buffer(source).at(mapping)

    def fused(self, of: Node, through: Mapping, reads: list[Place]) -> Node:
        """One element of a node, in terms of the buffers that it `reads`."""
        source, mapping = _source(of)
        if source.value in (0, 1):
            return constant(source.value, (), source.dtype)
        if source.op in LEAVES or source in self.buffers:
            reads.append(place := self.place(of, through))
            return node("index" if source.op == "iota" else "load", (), (), of.dtype, place)
        mapping = mapping.then(through)
        if source.op == "take":
            return self.gather(source, mapping, reads)
        arguments = {
            argument: self.fused(argument, mapping, reads)
            for argument in dict.fromkeys(source.arguments)
        }
        numbers = [arguments[argument] for argument in source.arguments]
        if source.op in EXPANSIONS:
            return EXPANSIONS[source.op](*numbers)
        return node(source.op, numbers, (), source.dtype)

    def gather(self, taken: Node, through: Mapping, reads: list[Place]) -> Node:
        """Plan a gather.

        In images, an index that only counts along becomes a stride, and so is no gather.
        """
        table, *indices = taken.arguments
        place = self.place(table)
        self.open.difference_update(self.writers[place.buffer])
        first, computed = place._replace(strides=(0,) * len(through.axes)), []
        for index, size, step in zip(indices, table.shape, place.strides, strict=True):
            if table.ndim >= IMAGE_AXES and _source(index)[0].op == "iota":
                _, start, counts = self.place(index, through)
                strides = (a + b * step for a, b in zip(first.strides, counts, strict=True))
                first = Place(first.buffer, first.offset + start * step, tuple(strides))
            else:
                computed.append((index, size, step))
        offset = self.offset(computed, through, reads)
        reads.append(first)
        return node("gather", [offset], (), taken.dtype, first)

    def offset(
        self, indices: Iterable[tuple[Node, int, int]], through: Mapping, reads: list[Place]
    ) -> Node:
        """An element's offset, from the index of each axis, with that axis's size and stride."""
        offset = constant(0, (), INT)
        for subscript, size, step in indices:
            index = cast(self.fused(subscript, through, reads), INT)
            if index.op != "index":
                index = where(index < 0, 0, where(index < size, index, size - 1))
            offset += index * step
        return offset

    def compute(self, result: Node) -> None:
        if result.op == "product":
            self.multiply(result)
        elif result.op == "convolve":
            self.convolve(result)
        elif result.op == "assemble":
            self.assemble(result)
        elif result.op == "scatter":
            self.scatter(result)
        elif result.op in ("sum", "max"):
            self.buffers[result] = self.reduce(result.op, result.arguments[0], result.shape)
        else:
            value, reads, lane = self.element(result)
            buffer = self.buffers[result] = laid_out(result.shape, result.dtype, lane)
            self.add_loop(Loop(result.shape, lane, [(buffer.at(), value)], reads))

    def element(self, of: Node) -> tuple[Node, list[Place], int]:
        reads: list[Place] = []
        value = self.fused(of, identity(of.shape), reads)
        return value, reads, lane_for(of.shape, reads)

    def reduce(self, op: str, terms: Node, shape: Shape, lane: int | None = None) -> Buffer:
        value, reads, own_lane = self.element(terms)
        if lane is None:
            lane = own_lane if shape[own_lane] > 1 else lane_for(shape, ())
        buffer = laid_out(shape, terms.dtype, lane)
        self.add(Loop(terms.shape, own_lane, [(buffer.at(), value)], reads, op))
        return buffer

    def assemble(self, result: Node) -> None:
        parts = list(zip(result.arguments, result.detail, strict=True))
        elements = [self.element(value) for value, _ in parts]
        votes = Counter[int]()
        for (value, mapping), (number, _, lane) in zip(parts, elements, strict=True):
            if number.op != "constant" and value.shape and (along := mapping.axes[lane]):
                votes[along[0]] += value.size
        axis = votes.most_common(1)[0][0] if votes else lane_for(result.shape, ())
        if result.ndim == 2 and result.arguments[0].ndim >= IMAGE_AXES:
            axis = lane_for(result.shape, ())  # Flattened images lie as any other batch does.
        buffer = self.buffers[result] = laid_out(result.shape, result.dtype, axis)
        for index, (part, (number, reads, lane)) in enumerate(zip(parts, elements, strict=True)):
            place, shape = buffer.at(part[1]), part[0].shape
            if any(parts_overlap(part, earlier) for earlier in parts[:index]):
                self.open.difference_update(self.writers[buffer])
            if number.op == "constant":
                lane = lane_for(shape, [place])
            self.add_loop(Loop(shape, lane, [(place, number)], reads))

    def scatter(self, result: Node) -> None:
        (values, *indices), last = result.arguments, result.ndim - 1
        buffer = self.buffers[result] = laid_out(result.shape, result.dtype, last)
        self.add(Loop(result.shape, last, [(buffer.at(), constant(0, (), result.dtype))], []))
        value, reads, _ = self.element(values)
        axes = zip(indices, result.shape, buffer.strides, strict=True)
        offset = self.offset(axes, identity(values.shape), reads)
        reads.append(first := Place(buffer, 0, (0,) * values.ndim))
        added = node(
            "add", [node("gather", [offset], (), value.dtype, first), value], (), value.dtype
        )
        self.add(Loop(values.shape, 0, [(first, added)], reads, "scatter"))

    def multiply(self, result: Node) -> None:
        """Plan a product.

        Its lanes run along the result's rows if the left side lies so, and else its columns.
        """
        (rows, columns), (left, right) = result.shape, result.arguments
        terms, first, second = left.shape[1], self.place(left), self.place(right)
        by_rows, by_columns = first.strides[0] == 1, second.strides[0] == 1
        # A few rows fill only half a vector, which is worth two transpositions where it recurs.
        is_short = rows <= _THIN and columns >= 8 * _THIN and self.factors[right] > 2
        if by_rows and not is_short and (rows >= min(columns, 4) or not by_columns):
            buffer = laid_out(result.shape, result.dtype, 0)
            self.add(Product(columns, rows, terms, second, _turned(first), _turned(buffer.at())))
        elif by_rows or by_columns or min(rows, columns) >= _THIN:
            buffer, second = (
                laid_out(result.shape, result.dtype, 1),
                self.by_rows(second, right.shape),
            )
            self.add(Product(rows, columns, terms, first, _turned(second), buffer.at()))
            if by_rows and is_short:
                buffer = self.by_rows(buffer.at(), result.shape).buffer
        else:
            pairs = unsqueeze(left, 1) * unsqueeze(right, 0)
            buffer = self.reduce("sum", pairs, (rows, columns, 1), lane=int(columns > 1))
            buffer.shape, buffer.strides = result.shape, buffer.strides[:2]
        self.buffers[result] = buffer

    def convolve(self, result: Node) -> None:
        """A product whose rows are windows, which are read where they lie. Its lanes are outputs.

        Rows and terms each go in the order in which the images lie.
        """
        (images, weights), (stride, dilation) = result.arguments, result.detail
        scalars, vectors, outputs = self.place(images), self.place(weights), result.shape[3]
        sample, down, across, channel = scalars.strides
        row_steps = (sample, down * stride[0], across * stride[1])
        term_steps = (down * dilation[0], across * dilation[1], channel)
        row_order, term_order = (
            sorted(range(3), key=lambda axis: -abs(steps[axis]))
            for steps in (row_steps, term_steps)
        )
        if (step := _merged_stride(vectors, weights.shape, term_order)) is None:
            copy = ordered(weights.shape, weights.dtype, [*term_order, 3]).at()
            number = node("load", (), (), weights.dtype, vectors)
            self.add(Loop(weights.shape, 3, [(copy, number)], [vectors]))
            vectors, step = copy, outputs
        buffer = self.buffers[result] = ordered(result.shape, result.dtype, [*row_order, 3])
        self.add(
            Product(
                *(math.prod(result.shape[:3]), outputs, math.prod(weights.shape[:3])),
                *(scalars, vectors._replace(strides=(step, 1)), Place(buffer, 0, (outputs, 1))),
                row_axes=[(result.shape[axis], row_steps[axis]) for axis in row_order],
                term_axes=[(weights.shape[axis], term_steps[axis]) for axis in term_order],
            )
        )

    def by_rows(self, place: Place, shape: Shape) -> Place:
        """A matrix with its rows innermost."""
        if place.strides[0] != 1 and (place, shape) not in self.copies:
            copy = self.copies[place, shape] = laid_out(shape, place.buffer.dtype, 0).at()
            if place.strides[1] == 1:
                self.add(Transposition(shape[0], shape[1], [place], [copy]))
            else:
                number = node("load", (), (), place.buffer.dtype, place)
                self.add(Loop(shape, 0, [(copy, number)], [place]))
        return self.copies.get((place, shape), place)

    def add(self, kernel: Kernel) -> None:
        self.kernels[kernel] = None
        for place in kernel.reads:
            self.open.difference_update(self.writers[place.buffer])
        for place in kernel.writes:
            self.writers[place.buffer].append(kernel)

    def add_loop(self, loop: Loop) -> None:
        """Add a loop.

        It takes in the open loops of its shape whose elements it reads as they are written.
        """
        for buffer in dict.fromkeys(place.buffer for place in loop.reads):
            for other in list(self.writers[buffer]):
                if other in self.open and isinstance(other, Loop) and _can_join(other, loop):
                    del self.kernels[other]
                    self.open.remove(other)
                    for place in other.writes:
                        self.writers[place.buffer].remove(other)
                    loop.reads = other.reads + [p for p in loop.reads if p not in other.writes]
                    loop.stores = other.stores + loop.stores
        self.add(loop)
        self.open.add(loop)

    def assign(self, leaf: Node, value: Node) -> None:
        """Write a leaf's new value, in the loop that computes it unless the old one is needed after
        that.
        """
        target, computed = self.buffer(leaf).at(), self.buffers[value].at()
        store = (target, node("load", (), (), value.dtype, computed))
        kernels, maker = list(self.kernels), self.writers[computed.buffer][-1]
        if isinstance(maker, Loop) and not maker.reduction and maker.shape == leaf.shape:
            later = [p for kernel in kernels[kernels.index(maker) + 1 :] for p in kernel.reads]
            others = [place for place in maker.reads if place != target]
            if computed in maker.writes and all(
                p.buffer is not target.buffer for p in later + others
            ):
                maker.stores.append(store)
                return
        self.add(Loop(leaf.shape, lane_for(leaf.shape, [target]), [store], [computed]))


def _merged_stride(place: Place, shape: Shape, order: Sequence[int]) -> int | None:
    """The stride of these axes as one, if they lie so and the last axis lies together."""
    axes = [(shape[axis], place.strides[axis]) for axis in order if shape[axis] > 1]
    merges = all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))
    if not merges or (shape[-1] > 1 and place.strides[-1] != 1):
        return None
    return axes[-1][1] if axes else 0


def _turned(place: Place) -> Place:
    return place._replace(strides=place.strides[::-1])


def _can_join(earlier: Loop, later: Loop) -> bool:
    written = {place.buffer for place in earlier.writes}
    return (earlier.shape, earlier.lane) == (later.shape, later.lane) and all(
        place in earlier.writes for place in later.reads if place.buffer in written
    )


def _without_idle_stores(kernels: Iterable[Kernel], outputs: Sequence[Place]) -> list[Kernel]:
    """Drop the stores that nothing reads. Within a loop, a value is passed on directly."""
    kernels = list(kernels)
    read = {place.buffer for place in (*outputs, *(p for kernel in kernels for p in kernel.reads))}
    for loop in kernels:
        if isinstance(loop, Loop) and len(loop.stores) > 1:
            known: dict[Node, Node] = {}
            for place, value in loop.stores:
                for visited in in_order([value]):
                    if visited not in known:
                        arguments = [known[argument] for argument in visited.arguments]
                        known[visited] = node(
                            visited.op, arguments, (), visited.dtype, visited.detail
                        )
                if not place.buffer.leaf:
                    known[node("load", (), (), value.dtype, place)] = known[value]
            needed = [
                store for store in loop.stores if store[0].buffer in read or store[0].buffer.leaf
            ]
            loop.stores = [(place, known[value]) for place, value in needed]
    return kernels
