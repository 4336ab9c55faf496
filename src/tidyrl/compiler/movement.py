"""Operations that move elements and compute nothing.

A `view` reads its source through a Mapping. `assemble` is its inverse, and writes each of its parts
through one, later parts over earlier ones. `take` and `scatter` do the same by computed indices.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from tidyrl.compiler.graph import (
    Mapping,
    Node,
    Shape,
    broadcast,
    cast,
    constant,
    identity,
    node,
    overlap,
    promoted,
    view,
)

Part = tuple[Node, Mapping]


def axis_of(source: Node, axis: int, extra: int = 0) -> int:
    """An axis's number from the front, where `extra` more axes count."""
    count = max(source.ndim + extra, 1)
    if not -count <= axis < count:
        raise IndexError(f"axis {axis} is out of range")
    return axis % count


def arrange(source: Node, axes: Sequence[int | None]) -> Node:
    """View these axes in this order.

    None adds one of size 1, and one that is left out is read at 0.
    """
    shape = tuple(1 if axis is None else source.shape[axis] for axis in axes)
    steps = tuple(None if axis is None else (axis, 1) for axis in axes)
    return view(source, shape, Mapping((0,) * source.ndim, steps))


def transpose(source: Node, first: int = -2, second: int = -1) -> Node:
    axes = list(range(source.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return arrange(source, axes)


def unsqueeze(source: Node, axis: int) -> Node:
    axes: list[int | None] = list(range(source.ndim))
    axes.insert(axis_of(source, axis, 1), None)
    return arrange(source, axes)


def squeeze(source: Node, axes: Sequence[int]) -> Node:
    return arrange(source, [axis for axis in range(source.ndim) if axis not in axes])


def narrow(source: Node, axis: int, start: int, size: int, step: int = 1) -> Node:
    axis, starts = axis_of(source, axis), [0] * source.ndim
    if size and not (0 <= start < source.shape[axis] > start + (size - 1) * step):
        raise IndexError(f"{start} is out of range")
    shape, axes = list(source.shape), list(identity(source.shape).axes)
    starts[axis], shape[axis], axes[axis] = start, size, (axis, step)
    return view(source, tuple(shape), Mapping(tuple(starts), tuple(axes)))


def select(source: Node, axis: int, index: int) -> Node:
    start = index + source.shape[axis] if index < 0 else index
    return squeeze(narrow(source, axis, start, 1), [axis_of(source, axis)])


def assemble(shape: Shape, parts: Sequence[Part]) -> Node:
    """Build an array from parts, which must leave no element out."""
    dtype, parts = parts[0][0].dtype, [part for part in parts if part[0].size]
    if len(parts) == 1:
        (only, place), source = parts[0], (parts[0][0].arguments or [parts[0][0]])[0]
        if only.op == "view" and only.detail == place and source.shape == shape:
            return source
        if all(along is None or (along[1] == 1) for along in place.axes):
            back = {along[0]: (axis, 1) for axis, along in enumerate(place.axes) if along}
            axes = tuple(back.get(axis) for axis in range(len(shape)))
            return view(only, shape, Mapping((0,) * only.ndim, axes))
    values, places = [part[0] for part in parts], tuple(part[1] for part in parts)
    return node("assemble", values, shape, dtype, places)


def over_zeros(shape: Shape, parts: Sequence[Part]) -> Node:
    """Write parts, which must not overlap, over an array of zeros."""
    if sum(value.size for value, _ in parts) < math.prod(shape):
        parts = [(constant(0, shape, parts[0][0].dtype), identity(shape)), *parts]
    return assemble(shape, parts)


def padded(source: Node, axis: int, before: int, after: int, value: float = 0) -> Node:
    def filling(size: int) -> Node:
        shape = (*source.shape[:axis], size, *source.shape[axis + 1 :])
        return constant(value, shape, source.dtype)

    return concatenate([filling(before), source, filling(after)], axis)


def overwrite(whole: Node, part: Part) -> Node:
    covers = part[0].size == whole.size
    return assemble(whole.shape, [part] if covers else [(whole, identity(whole.shape)), part])


def parts_overlap(first: Part, second: Part) -> bool:
    """Whether two parts may overlap. It errs only by saying that they do."""
    return overlap(first[1].box(first[0].shape), second[1].box(second[0].shape))


def concatenate(sources: Sequence[Node], axis: int) -> Node:
    dtype = promoted(sources)
    sources = [source for source in sources if source.shape != (0,)] or sources[:1]
    axis, shape, parts = axis_of(sources[0], axis), list(sources[0].shape), []
    shape[axis] = 0
    for source in sources:
        if any(
            a != b for i, (a, b) in enumerate(zip(shape, source.shape, strict=True)) if i != axis
        ):
            raise ValueError("the shapes differ")
        starts = tuple(shape[axis] if other == axis else 0 for other in range(len(shape)))
        parts.append((cast(source, dtype), Mapping(starts, identity(source.shape).axes)))
        shape[axis] += source.shape[axis]
    return assemble(tuple(shape), parts)


def stack(sources: Sequence[Node], axis: int) -> Node:
    return concatenate([unsqueeze(source, axis) for source in sources], axis)


def reshape(source: Node, shape: Sequence[int]) -> Node:
    """Give a node another shape. To split an axis is a view, and to merge some is a copy."""
    known = -math.prod(shape)
    shape = tuple(source.size // known if size == -1 else size for size in shape)
    if math.prod(shape) != source.size:
        raise ValueError(f"{source.shape} cannot become {shape}")
    if not source.size or source.op == "constant":
        return constant(source.value or 0, shape, source.dtype)
    ends = [
        {math.prod(sizes[:axis]) for axis in range(len(sizes) + 1)}
        for sizes in (source.shape, shape)
    ]
    common = sorted(ends[0] & ends[1])
    merged = tuple(end // start for start, end in pairwise(common))
    whole = assemble(merged, [(source, _splitting(merged, source.shape))])
    return view(whole, shape, _splitting(merged, shape))


def _splitting(merged: Shape, shape: Shape) -> Mapping:
    axes: list[tuple[int, int] | None] = []
    axis, left = -1, 1
    for size in shape:
        if size > 1 and left == 1:
            axis += 1
            left = merged[axis]
        left //= size
        axes.append((axis, left) if size > 1 else None)
    return Mapping((0,) * len(merged), tuple(axes))


def take(source: Node, indices: Sequence[Node], shape: Shape) -> Node:
    """source[indices], with an index for every axis. One that is out of range is clamped."""
    return node(
        "take", [source, *(broadcast(index, shape) for index in indices)], shape, source.dtype
    )


def scatter(values: Node, indices: Sequence[Node], shape: Shape) -> Node:
    """Zeros, to which each value is added at its indices, in order."""
    if not values.size:
        return constant(0, shape, values.dtype)
    arguments = [values, *(broadcast(index, values.shape) for index in indices)]
    return node("scatter", arguments, shape, values.dtype)
