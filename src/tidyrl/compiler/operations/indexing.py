"""Indexing by slices and by tensors. No shape may depend on a tensor's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import (
    INT,
    Node,
    Operand,
    UnsupportedError,
    broadcast,
    cast,
    detach,
    equal,
    iota,
    where,
)
from tidyrl.compiler.movement import axis_of, narrow, reshape, scatter, select, take, unsqueeze
from tidyrl.compiler.operations.table import effects, rule, state
from tidyrl.compiler.places import place_of_call
from tidyrl.compiler.reductions import any_true, total

# Among this few, it is quicker to look at them all than to fetch one.
_FEW = 32


def checked(index: Node, size: int, wraps: bool = False) -> Node:
    """Check an index, so that the call raises IndexError if it is out of range."""
    if index.dtype.kind != "i":
        raise UnsupportedError("indexing by a mask, whose result has no fixed shape")
    index = cast(index, INT)
    index = where(index < 0, index + size, index) if wraps else index
    effects.get().faults[any_true((index < 0) | (index >= size))] = None
    effects.get().places.append(place_of_call())
    return index


def _along(shape: tuple[int, ...], axis: int, index: Node) -> list[Node]:
    return [index if other == axis else iota(shape, other) for other in range(len(shape))]


def pick(x: Node, dim: int, index: Node) -> Node:
    """torch.gather, for an index that is known to be in range."""
    axis = axis_of(x, dim)
    for other in set(range(x.ndim)) - {axis}:
        x = narrow(x, other, 0, index.shape[other])
    if x.shape[axis] > _FEW or x.dtype.kind != "f":
        return take(x, _along(index.shape, axis, index), index.shape)
    options = unsqueeze(x, axis)
    is_chosen = equal(unsqueeze(index, axis + 1), iota(options.shape, axis + 1))
    return total(where(is_chosen, options, 0), axis + 1)


@rule("gather")
def gather(x: Node, dim: int, index: Node) -> Node:
    return pick(x, dim, checked(index, x.shape[dim]))


@rule("take_along_dim")
def take_along_dim(x: Node, indices: Node, dim: int) -> Node:
    shape = list(x.shape)
    shape[dim] = indices.shape[dim]
    return gather(x, dim, broadcast(indices, tuple(shape)))


def _by_tensors(x: Node, indices: dict[int, Node]) -> Node:
    """Index by several tensors.

    Their common shape takes the place of their axes, or goes first if those are apart.
    """
    common = np.broadcast_shapes(*(index.shape for index in indices.values()))
    others = [axis for axis in range(x.ndim) if axis not in indices]
    first = min(indices) if max(indices) - min(indices) < len(indices) else 0
    sizes = [x.shape[axis] for axis in others]
    shape, trailing = (*sizes[:first], *common, *sizes[first:]), (1,) * (len(others) - first)
    every = {axis: reshape(index, index.shape + trailing) for axis, index in indices.items()}
    for number, axis in enumerate(others):
        every[axis] = iota(shape, number if number < first else number + len(common))
    return take(x, [every[axis] for axis in range(x.ndim)], shape)


@rule("index_select")
def index_select(x: Node, dim: int, index: Node) -> Node:
    return _by_tensors(x, {axis_of(x, dim): checked(reshape(index, (-1,)), x.shape[dim])})


@rule("__getitem__", Tensor, kind="view")
def get_item(x: Node, key: Any) -> Node:
    items = list(key) if isinstance(key, tuple) else [key]
    used = sum(item is not None and item is not Ellipsis for item in items)
    axis, indices = 0, {}
    for item in items:
        if item is Ellipsis:
            axis += x.ndim - axis - used
        elif item is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(item, slice):
            span = range(x.shape[axis])[item]
            x, axis, used = narrow(x, axis, span.start, len(span), span.step), axis + 1, used - 1
        elif type(item) is int:
            x, used = select(x, axis, item), used - 1
        else:
            index = (
                item
                if isinstance(item, Node)
                else state(torch.tensor(np.array(item)), is_constant=True)
            )
            indices[axis] = checked(index, x.shape[axis], wraps=True)
            axis, used = axis + 1, used - 1
    return _by_tensors(x, indices) if indices else x


@rule("__setitem__", Tensor, kind="torch")
def set_item(x: Tensor, key: Any, value: Any) -> None:
    items = key if isinstance(key, tuple) else [key]
    if isinstance(key, Tensor) and key.dtype == torch.bool and np.ndim(value) == 0:
        x.masked_fill_(key.reshape(*key.shape, *[1] * (x.ndim - key.ndim)), value)
    elif any(isinstance(item, Tensor | Sequence | np.ndarray) for item in items):
        raise UnsupportedError("assigning through an index that is a tensor or a list")
    else:
        x[key].copy_(torch.as_tensor(value, dtype=x.dtype))


@rule("scatter")
def _scatter(x: Node, dim: int, index: Node, src: Any = None, *, value: Any = None) -> Node:
    if index.shape[dim] > _FEW or any(
        a != b
        for axis, (a, b) in enumerate(zip(x.shape, index.shape, strict=True))
        if axis != axis_of(x, dim)
    ):
        raise UnsupportedError(f"scatter of more than {_FEW} values, or into some rows only")
    index, values = checked(index, x.shape[dim]), value if src is None else src
    for number in range(index.shape[dim]):
        is_there = equal(narrow(index, dim, number, 1), iota(x.shape, axis_of(x, dim)))
        own: Operand = narrow(values, dim, number, 1) if isinstance(values, Node) else values
        x = where(is_there, cast(own, x.dtype), x)
    return x


@rule("scatter_add")
def scatter_add(x: Node, dim: int, index: Node, src: Node) -> Node:
    for axis, size in enumerate(index.shape):
        src = narrow(src, axis, 0, size)
    indices = _along(src.shape, axis_of(x, dim), checked(index, x.shape[dim]))
    return x + scatter(src, indices, x.shape)


@rule("index_add")
def index_add(x: Node, dim: int, index: Node, source: Node) -> Node:
    index = reshape(index, (-1, *[1] * (x.ndim - 1 - axis_of(x, dim))))
    return scatter_add(x, dim, broadcast(index, source.shape), source)


@rule("embedding", functional)
def embedding(index: Node, weight: Node, padding_idx: int | None = None, **options: Any) -> Node:
    if options["max_norm"] or options["scale_grad_by_freq"]:
        raise UnsupportedError("an embedding with max_norm or scale_grad_by_freq")
    rows = _by_tensors(weight, {0: checked(index, weight.shape[0])})
    if padding_idx is None:
        return rows
    return where(equal(unsqueeze(index, -1), padding_idx % weight.shape[0]), detach(rows), rows)


@rule("one_hot", functional)
def one_hot(index: Node, num_classes: int = -1) -> Node:
    if num_classes < 0:
        raise UnsupportedError("one_hot without num_classes")
    is_hot = equal(unsqueeze(checked(index, num_classes), -1), iota((num_classes,), 0))
    return cast(is_hot, INT)
