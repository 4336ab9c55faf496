"""Convolutions and pooling. torch has channels before pixels, and the compiler has them last."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch.nn import functional

from tidyrl.compiler.convolution import Pair, Spacing, convolve, spread
from tidyrl.compiler.graph import Node, UnsupportedError, equal, where
from tidyrl.compiler.movement import arrange, concatenate, narrow, padded, squeeze, unsqueeze
from tidyrl.compiler.operations.table import rule
from tidyrl.compiler.reductions import total

_MOST_GROUPS = 8


def _pair(given: Any) -> Pair:
    values = (given,) if isinstance(given, int) else tuple(given)
    return values * (2 // len(values))


def _channels_last(x: Node) -> Node:
    if x.ndim != 4 or x.dtype.kind != "f":
        raise UnsupportedError("an image that is not in a batch, or not of floats")
    return arrange(x, (0, 2, 3, 1))


def _channels_first(x: Node, bias: Node | None = None) -> Node:
    return arrange(x if bias is None else x + bias, (0, 3, 1, 2))


def _framed(images: Node, padding: Pair, value: float = 0) -> Node:
    for axis, width in enumerate(padding, 1):
        images = padded(images, axis, width, width, value)
    return images


@rule("conv2d", torch)
def conv2d(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node:
    images, spacing = _channels_last(x), Spacing(_pair(stride), _pair(dilation))
    if padding == "same":
        for axis, gap in enumerate(spacing.dilation, 1):
            both = gap * (weight.shape[axis + 1] - 1)
            images = padded(images, axis, both // 2, both - both // 2)
    elif padding != "valid":
        images = _framed(images, _pair(padding))
    if groups > _MOST_GROUPS:
        raise UnsupportedError(f"a convolution of over {_MOST_GROUPS} groups")
    weights, channels = arrange(weight, (2, 3, 1, 0)), x.shape[1] // groups
    outputs = weight.shape[0] // groups
    parts = [
        convolve(
            narrow(images, 3, group * channels, channels),
            narrow(weights, 3, group * outputs, outputs),
            spacing,
        )
        for group in range(groups)
    ]
    return _channels_first(concatenate(parts, 3), bias)


@rule("conv1d", torch)
def conv1d(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node:
    padding = padding if isinstance(padding, str) else (0, _pair(padding)[0])
    stride, dilation = (1, _pair(stride)[0]), (1, _pair(dilation)[0])
    row = conv2d(unsqueeze(x, -2), unsqueeze(weight, -2), bias, stride, padding, dilation, groups)
    return squeeze(row, [2])


@rule("conv_transpose2d", torch)
def conv_transpose2d(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Node:
    if groups > 1:
        raise UnsupportedError("a transposed convolution in groups")
    spacing = Spacing(_pair(stride), _pair(dilation))
    sides = zip(x.shape[2:], weight.shape[2:], *spacing, _pair(output_padding), strict=True)
    size = tuple((n - 1) * step + (k - 1) * gap + 1 + more for n, k, step, gap, more in sides)
    images = spread(_channels_last(x), arrange(weight, (2, 3, 1, 0)), spacing, size)
    for axis, width in enumerate(_pair(padding), 1):
        images = narrow(images, axis, width, images.shape[axis] - 2 * width)
    return _channels_first(images, bias)


def _pooled(
    images: Node, window: Pair, stride: Pair, combine: Callable[[Node, Node], Node]
) -> Node:
    def at(offsets: Sequence[int]) -> Node:
        """The pixel with these offsets in every window."""
        pixels = images
        for axis, (offset, side, step) in enumerate(zip(offsets, window, stride, strict=True), 1):
            pixels = narrow(pixels, axis, offset, (images.shape[axis] - side) // step + 1, step)
        return pixels

    return reduce(combine, map(at, product(*map(range, window))))


def _first_highest(so_far: Node, other: Node) -> Node:
    """The higher of two values.

    At a tie the first gets all of the gradient, as in torch. NaN wins.
    """
    return where((so_far < other) | ~equal(other, other), other, so_far)


@rule("max_pool2d", functional)
def max_pool2d(
    x: Node, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **flags: Any
) -> Node:
    if any(flags.values()) or _pair(dilation) != (1, 1):
        raise UnsupportedError("pooling with dilation, ceil_mode or return_indices")
    images = _framed(_channels_last(x), _pair(padding), -math.inf)
    window, stride = _pair(kernel_size), _pair(stride or kernel_size)
    return _channels_first(_pooled(images, window, stride, _first_highest))


@rule("avg_pool2d", functional)
def avg_pool2d(
    x: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    if ceil_mode or (any(_pair(padding)) and not count_include_pad):
        raise UnsupportedError("pooling with ceil_mode, or without count_include_pad")
    images, window = _framed(_channels_last(x), _pair(padding)), _pair(kernel_size)
    sums = _pooled(images, window, _pair(stride or kernel_size), Node.__add__)
    return _channels_first(sums / (divisor_override or math.prod(window)))


@rule("adaptive_avg_pool2d", functional)
def adaptive_avg_pool2d(x: Node, output_size: Any) -> Node:
    sides = list(zip(x.shape[-2:], _pair(output_size), strict=True))
    if all(wanted == 1 for _, wanted in sides):
        return total(x, [x.ndim - 2, x.ndim - 1], keep=True) / math.prod(x.shape[-2:])
    if any(side % (wanted or side) for side, wanted in sides):
        raise UnsupportedError("adaptive pooling to a size that does not divide the image's")
    return avg_pool2d(x, [side // (wanted or side) for side, wanted in sides])
