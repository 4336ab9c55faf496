"""Sums, maxima and products of matrices. The plan fixes the order of their terms."""

import math
from collections.abc import Sequence

import numpy as np

from tidyrl.compiler.graph import (
    BOOL,
    INT,
    Node,
    UnsupportedError,
    broadcast,
    cast,
    constant,
    equal,
    iota,
    node,
    where,
)
from tidyrl.compiler.movement import arrange, axis_of, reshape, squeeze, transpose, unsqueeze

Axes = int | Sequence[int] | None


def axes_of(source: Node, axes: Axes) -> tuple[int, ...]:
    if isinstance(axes, int):
        axes = [axes]
    return tuple(
        sorted({axis_of(source, axis) for axis in axes})
        if axes and source.ndim
        else range(source.ndim)
    )


def count_of(source: Node, axes: Axes) -> int:
    return math.prod(source.shape[axis] for axis in axes_of(source, axes))


def _reduce(op: str, source: Node, axes: Axes, keep: bool) -> Node:
    if source.dtype == np.float16:
        raise UnsupportedError("arithmetic in float16")
    axes = axes_of(source, axes)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if not source.size:
        source = constant(0, shape, source.dtype)
    result = source if shape == source.shape else node(op, [source], shape, source.dtype)
    return result if keep else squeeze(result, axes)


def total(source: Node, axes: Axes = None, keep: bool = False) -> Node:
    return _reduce("sum", source if source.dtype.kind == "f" else cast(source, INT), axes, keep)


def mean(source: Node, axes: Axes = None, keep: bool = False) -> Node:
    return total(source, axes, keep) / count_of(source, axes)


def highest(source: Node, axes: Axes = None, keep: bool = False) -> Node:
    if not count_of(source, axes):
        raise ValueError("there is no element")
    return _reduce("max", source, axes, keep)


def reversed_order(source: Node) -> Node:
    """Values whose highest is at the source's lowest. It is its own inverse."""
    return -source if source.dtype.kind == "f" else ~source


def lowest(source: Node, axes: Axes = None, keep: bool = False) -> Node:
    return reversed_order(highest(reversed_order(source), axes, keep))


def first_highest(source: Node, axis: int, keep: bool = False) -> Node:
    """The index of the first highest value. NaN is higher than any number."""
    is_highest = equal(source, highest(source, axis, keep=True)) | ~equal(source, source)
    indices = where(is_highest, iota(source.shape, axis_of(source, axis)), source.shape[axis])
    return lowest(indices, axis, keep)


def any_true(source: Node, axes: Axes = None, keep: bool = False) -> Node:
    return _reduce("max", cast(source, BOOL), axes, keep)


def product(left: Node, right: Node) -> Node:
    """left @ right.T, of [m, k] and [n, k]."""
    (rows, terms), (columns, others) = left.shape, right.shape
    if terms != others or left.dtype != right.dtype:
        raise ValueError("the matrices do not fit")
    if terms <= 1 or left.dtype.kind != "f" or left.dtype == np.float16:
        return cast(total(unsqueeze(left, 1) * unsqueeze(right, 0), 2), left.dtype)
    return node("product", [left, right], (rows, columns), left.dtype)


def linear(source: Node, weight: Node, bias: Node | None = None) -> Node:
    """A linear layer over the last axis.

    The rows are merged with the first axis innermost, as it lies.
    """
    if weight.ndim == 1:
        return squeeze(linear(source, unsqueeze(weight, 0), bias), [source.ndim - 1])
    last = source.ndim - 1
    order = [*range(1, last), 0, last] if last else [0]
    rows = arrange(source, order)
    result = product(reshape(rows, (math.prod(rows.shape[:-1]), rows.shape[-1])), weight)
    if bias is not None:
        result = result + bias
    result = reshape(result, (*rows.shape[:-1], weight.shape[0]))
    return arrange(result, [order.index(axis) for axis in range(source.ndim)])


def matmul(left: Node, right: Node) -> Node:
    if right.ndim <= 2:
        return linear(left, transpose(right) if right.ndim == 2 else right)
    if left.ndim == 1:
        return squeeze(result := matmul(unsqueeze(left, 0), right), [result.ndim - 2])
    if left.shape[-1] != right.shape[-2]:
        raise ValueError("the matrices do not fit")
    left, right = unsqueeze(left, -1), unsqueeze(right, -3)
    shape = np.broadcast_shapes(left.shape, right.shape)
    return total(broadcast(left, shape) * right, -2)
