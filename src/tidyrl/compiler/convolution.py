"""Convolutions, of images [N, H, W, channels] with weights [height, width, channels, outputs].

There is one operation. Both of its gradients are convolutions too, and so have gradients in turn.
"""

from typing import NamedTuple

from tidyrl.compiler.graph import Node, node
from tidyrl.compiler.movement import arrange, narrow, padded, reshape

Pair = tuple[int, ...]


class Spacing(NamedTuple):
    """In pixels, down and across: from one window to the next, and between a window's own."""

    stride: Pair
    dilation: Pair = (1, 1)


def convolve(images: Node, weights: Node, spacing: Spacing, size: Pair | None = None) -> Node:
    """result[n, y, x, o] = the sum over i, j and c of weights[i, j, c, o] times the image's

    [n, y stride + i dilation, x stride + j dilation, c]. Without a `size`, all windows that fit.
    """
    sides = zip(images.shape[1:3], weights.shape[:2], *spacing, strict=True)
    size = size or tuple((side - gap * (k - 1) - 1) // step + 1 for side, k, step, gap in sides)
    if images.shape[3] != weights.shape[2] or images.dtype != weights.dtype or min(size) < 1:
        raise ValueError("the weights do not fit the images")
    shape = (images.shape[0], *size, weights.shape[3])
    return node("convolve", [images, weights], shape, images.dtype, spacing)


def gradients_of(grad: Node, result: Node, images: Node, weights: Node) -> tuple[Node, Node]:
    """The gradients of a convolution.

    For the weights', samples and channels change places, and so do stride and dilation.
    """
    stride, dilation = spacing = result.detail
    by_channel, as_weights = arrange(images, (3, 1, 2, 0)), arrange(grad, (1, 2, 0, 3))
    of_weights = convolve(by_channel, as_weights, Spacing(dilation, stride), weights.shape[:2])
    return spread(grad, weights, spacing, images.shape[1:3]), arrange(of_weights, (1, 2, 0, 3))


def spread(values: Node, weights: Node, spacing: Spacing, size: Pair) -> Node:
    """The transpose of `convolve`: each value, times the weights, is added to its window.

    The pixels fall into cells of one stride by one stride. A cell gets its sums from a few
    neighbouring values, so a convolution of stride 1 gives all of its pixels side by side.
    """
    stride, dilation = spacing
    for axis in (0, 1):
        weights = _dilated(weights, axis, dilation[axis])
    # How many cells a window reaches, and how many there are.
    reach = [-(-side // step) for side, step in zip(weights.shape, stride, strict=False)]
    cells = [-(-side // step) for side, step in zip(size, stride, strict=True)]
    channels, outputs = weights.shape[2:]
    for axis in (0, 1):
        weights = padded(weights, axis, 0, reach[axis] * stride[axis] - weights.shape[axis])
        after = max(cells[axis] - values.shape[axis + 1], 0)
        values = padded(values, axis + 1, reach[axis] - 1, after)
    weights = reshape(weights, (reach[0], stride[0], reach[1], stride[1], channels, outputs))
    for axis, count in ((0, reach[0]), (2, reach[1])):
        weights = narrow(weights, axis, count - 1, count, -1)
    weights = reshape(arrange(weights, (0, 2, 5, 1, 3, 4)), (*reach, outputs, -1))
    sums = convolve(values, weights, Spacing((1, 1)), tuple(cells))
    sums = arrange(reshape(sums, (-1, *cells, *stride, channels)), (0, 1, 3, 2, 4, 5))
    pixels = reshape(sums, (-1, cells[0] * stride[0], cells[1] * stride[1], channels))
    return narrow(narrow(pixels, 1, 0, size[0]), 2, 0, size[1])


def _dilated(weights: Node, axis: int, gap: int) -> Node:
    """Put zeros between the weights along an axis."""
    if gap == 1:
        return weights
    shape, side = list(weights.shape), weights.shape[axis]
    apart = padded(
        reshape(weights, (*shape[: axis + 1], 1, *shape[axis + 1 :])), axis + 1, 0, gap - 1
    )
    shape[axis] = side * gap
    return narrow(reshape(apart, shape), axis, 0, (side - 1) * gap + 1)
