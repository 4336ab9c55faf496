"""What a plan is made of: buffers, places in them, and the kernels that read and write those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tidyrl.compiler.graph import Mapping, Node, Shape, identity

Axes = Sequence[tuple[int, int]]
# What has this many axes is a batch of images, and lies with each sample's values together.
IMAGE_AXES = 4


@dataclass(eq=False)
class Buffer:
    shape: Shape
    dtype: np.dtype
    # In elements.
    strides: tuple[int, ...]
    # The leaf that it holds. All others are the program's own.
    leaf: Node | None = None
    # Whether it is a tensor's own memory.
    is_outside: bool = False

    @property
    def nbytes(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize if all(self.shape) else 0

    def at(self, mapping: Mapping | None = None) -> "Place":
        mapping = mapping or identity(self.shape)
        offset = sum(a * b for a, b in zip(mapping.starts, self.strides, strict=True))
        steps = (self.strides[along[0]] * along[1] if along else 0 for along in mapping.axes)
        return Place(self, offset, tuple(steps))


def laid_out(shape: Shape, dtype: np.dtype, lane: int, leaf: Node | None = None) -> Buffer:
    """A buffer with the axis `lane` innermost, and the others in their order."""
    strides, step = [1] * len(shape), shape[lane] if shape else 1
    if step % 64 == 0:  # Otherwise its rows would all fall into the same few sets of the cache.
        step += 16
    for axis in reversed(range(len(shape))):
        if axis != lane:
            strides[axis], step = step, step * shape[axis]
    return Buffer(shape, dtype, tuple(strides), leaf)


def ordered(shape: Shape, dtype: np.dtype, order: Sequence[int]) -> Buffer:
    """A buffer with its axes in this order, outermost first, and no gaps."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return Buffer(shape, dtype, tuple(strides))


class Place(NamedTuple):
    """An element of a buffer for each turn of a kernel's loops."""

    buffer: Buffer
    offset: int
    # By loop.
    strides: tuple[int, ...]


@dataclass(eq=False)
class Loop:
    """A nest of loops, whose axis `lane` is done many elements at a time.

    Its values are graphs of single numbers. Their leaves are `load` and `index`, of a Place, and
    `gather`, of a Place and a computed offset.
    """

    shape: Shape
    lane: int
    stores: list[tuple[Place, Node]]
    reads: list[Place]
    # `sum` or `max` over the axes along which its one store does not move, or `scatter`.
    reduction: str = ""

    @property
    def writes(self) -> list[Place]:
        return [place for place, _ in self.stores]


@dataclass(eq=False)
class Product:
    """result[row, lane] = the sum of scalars[row, k] vectors[k, lane], from the first k on."""

    rows: int
    lanes: int
    terms: int
    scalars: Place
    vectors: Place
    result: Place
    # In a convolution, a row and a term each stand for several indices. These are their sizes and
    # their strides in the scalars, outermost first.
    row_axes: Axes = ()
    term_axes: Axes = ()
    reads: list[Place] = field(init=False)
    writes: list[Place] = field(init=False)

    def __post_init__(self) -> None:
        self.reads, self.writes = [self.scalars, self.vectors], [self.result]


@dataclass(eq=False)
class Transposition:
    """Copies [rows, columns] from where each row lies together to where each column does."""

    rows: int
    columns: int
    reads: list[Place]
    writes: list[Place]


Kernel = Loop | Product | Transposition


def lane_for(shape: Shape, reads: Sequence[Place]) -> int:
    """The axis along which most of what is read lies together. Weights give way to activations."""
    votes = [(size > 1) / (axis + 2) for axis, size in enumerate(shape)]
    for place in reads:
        elements = math.prod(size for size, step in zip(shape, place.strides, strict=True) if step)
        is_state = place.buffer.leaf is not None and place.buffer.leaf.op in ("state", "iota")
        for axis, step in enumerate(place.strides):
            if step == 1 and shape[axis] > 1:
                votes[axis] += elements * (1 if is_state else 1024)
    return votes.index(max(votes)) if votes else 0
