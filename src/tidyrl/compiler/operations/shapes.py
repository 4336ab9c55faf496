"""Views, joining and splitting, and changes of dtype."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import (
    Mapping,
    Node,
    UnsupportedError,
    broadcast,
    cast,
    constant,
    identity,
    iota,
    where,
)
from tidyrl.compiler.movement import (
    arrange,
    assemble,
    axis_of,
    concatenate,
    narrow,
    reshape,
    select,
    squeeze,
    stack,
    transpose,
    unsqueeze,
)
from tidyrl.compiler.operations.table import rule, rules


def sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """Read sizes as torch takes them: one by one, or as one sequence."""
    return tuple(map(int, given[0] if given and isinstance(given[0], Sequence) else given))


@rule("expand broadcast_to", kind="view")
def expand(x: Node, *shape: Any, size: Any = None) -> Node:
    wanted = sizes(shape or [size])
    own = (1,) * (len(wanted) - x.ndim) + x.shape
    return broadcast(
        x, tuple(old if new == -1 else new for old, new in zip(own, wanted, strict=True))
    )


@rule("flatten", kind="view")
def flatten(x: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:]))


@rule("unflatten", kind="view")
def unflatten(x: Node, dim: int, sizes: Sequence[int]) -> Node:
    return reshape(x, (*x.shape[: axis_of(x, dim)], *sizes, *x.shape[axis_of(x, dim) + 1 :]))


@rule("squeeze", kind="view")
def _squeeze(x: Node, dim: Any = None) -> Node:
    axes = range(x.ndim) if dim is None or not x.ndim else np.ravel(dim)
    return squeeze(x, [axis_of(x, axis) for axis in axes if x.shape[axis] == 1])


@rule("movedim moveaxis", kind="view")
def movedim(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(axis_of(x, destination), axes.pop(source))
    return arrange(x, axes)


@rule("split split_with_sizes", kind="view")
def split(x: Node, split_size: Any, dim: int = 0) -> tuple[Node, ...]:
    length, parts = x.shape[dim], split_size
    if isinstance(split_size, int):
        parts = [min(split_size, length - start) for start in range(0, length, split_size)]
    if sum(parts) != length:
        raise ValueError("the sizes do not add up")
    return tuple(
        narrow(x, dim, *span) for span in zip(accumulate([0, *parts]), parts, strict=False)
    )


@rule("repeat tile")
def repeat(x: Node, *counts: Any) -> Node:
    times = (1,) * (x.ndim - len(sizes(counts))) + sizes(counts)
    x = reshape(x, (1,) * (len(times) - x.ndim) + x.shape)
    spaced = arrange(x, [dimension for axis in range(x.ndim) for dimension in (None, axis)])
    pairs = list(zip(times, x.shape, strict=True))
    return reshape(broadcast(spaced, sum(pairs, ())), [a * b for a, b in pairs])


@rule("repeat_interleave")
def repeat_interleave(x: Node, repeats: int, dim: int | None = None) -> Node:
    x, axis = (flatten(x), 0) if dim is None else (x, axis_of(x, dim))
    shape = (*x.shape[: axis + 1], int(repeats), *x.shape[axis + 1 :])
    return flatten(broadcast(unsqueeze(x, axis + 1), shape), axis, axis + 1)


@rule("flip")
def flip(x: Node, *axes: Any, dims: Any = None) -> Node:
    for axis in sizes(axes or [dims]):
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@rule("roll")
def roll(x: Node, shifts: int, dims: int) -> Node:
    cut = -shifts % x.shape[dims]
    return concatenate(split(x, [cut, x.shape[dims] - cut], dims)[::-1], dims)


@rule("pad", functional)
def pad(x: Node, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Node:
    if mode != "constant" or min(pad) < 0:
        raise UnsupportedError("padding other than with a constant")
    before, after = ([0] * (x.ndim - len(pad) // 2) + list(pad[i::2])[::-1] for i in (0, 1))
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    inside = Mapping(tuple(before), identity(x.shape).axes)
    return assemble(shape, [(constant(value or 0, shape, x.dtype), identity(shape)), (x, inside)])


def _above_diagonal(x: Node) -> Node:
    return iota(x.shape, x.ndim - 1) - iota(x.shape, x.ndim - 2)


@rule("to type_as", Tensor, kind="view")
def to(x: Node, *targets: Any, dtype: np.dtype | None = None) -> Node:
    for target in targets:
        dtype = target if isinstance(target, np.dtype) else getattr(target, "dtype", dtype)
    if dtype is None and not all(str(target) == "cpu" for target in targets):
        raise UnsupportedError(f"a conversion to {targets}")
    return cast(x, dtype or x.dtype)


rule("type", Tensor, kind="view")(cast)
_DTYPES = {"float": "f4", "double": "f8", "long": "i8", "int": "i4", "short": "i2", "bool": "?"}
for _name, _dtype in _DTYPES.items():
    rule(_name, Tensor, kind="view")(partial(cast, dtype=np.dtype(_dtype)))

rules(
    {
        "view reshape": lambda x, *shape: reshape(x, sizes(shape)),
        "view_as reshape_as": lambda x, other: reshape(x, other.shape),
        "expand_as": lambda x, other: broadcast(x, other.shape),
        "ravel": flatten,
        "unsqueeze": lambda x, dim: unsqueeze(x, dim),
        "permute": lambda x, *dims: arrange(x, [axis_of(x, axis) for axis in sizes(dims)]),
        "transpose swapaxes": lambda x, dim0, dim1: transpose(x, dim0, dim1),
        "t T": lambda x: arrange(x, range(x.ndim)[::-1]),
        "mT": transpose,
        "narrow": lambda x, dim, start, length: narrow(x, dim, start % x.shape[dim], length),
        "select": lambda x, dim, index: select(x, dim, index),
        "chunk": lambda x, chunks, dim=0: split(x, -(-x.shape[dim] // chunks), dim),
        "unbind": lambda x, dim=0: tuple(select(x, dim, i) for i in range(x.shape[dim])),
        "cpu __pos__": lambda x: x,
    },
    kind="view",
)
rules(
    {
        "clone": lambda x: x,
        "cat concat concatenate": lambda tensors, dim=0: concatenate(tensors, dim),
        "stack": lambda tensors, dim=0: stack(tensors, dim),
        "hstack": lambda tensors: concatenate(tensors, min(1, tensors[0].ndim - 1)),
        "broadcast_tensors": lambda *tensors: tuple(
            broadcast(x, np.broadcast_shapes(*(tensor.shape for tensor in tensors)))
            for x in tensors
        ),
        "tril": lambda x, diagonal=0: where(_above_diagonal(x) <= diagonal, x, False),
        "triu": lambda x, diagonal=0: where(_above_diagonal(x) >= diagonal, x, False),
    }
)
