"""A gradient step whose work threads share.

A minibatch is cut into parts by its size alone, and each part sums a gradient of its own. The
weights are cut into a fixed number of spans. So no result depends on how many threads there are.
"""

import numpy as np
from numba import prange

from tidyrl.core.step import Array
from tidyrl.kernels.optimising import adam_step, sum_of_squares
from tidyrl.support.compiled import compiled, threaded

_SPANS = 8


def parts_of(size: int) -> int:
    """Each costs a pass over the weights, so it needs rows enough to be worth that."""
    return 1 if size < 64 else min(max(size // 128, 2), 8)


@compiled
def rows_of(size: int, parts: int, part: np.int64) -> Array:
    return np.arange(size * part // parts, size * (part + 1) // parts)


@threaded
def descend(
    weights: Array,
    gradients: Array,
    mean: Array,
    mean_square: Array,
    steps: Array,
    lr: float,
    max_norm: float,
    betas: tuple[float, float],
    epsilon: float,
) -> float:
    """Adam's step along the parts' sum, cut to `max_norm`. Returns the length that it had."""
    squares = np.empty(_SPANS)
    for span in prange(_SPANS):
        squares[span] = _add_parts(gradients, *_span(len(weights), np.int64(span)))
    total = 0.0
    for each in squares:
        total += each
    norm = np.sqrt(total)
    factor = np.float32(min(max_norm / (norm + 1e-6), 1.0))
    for span in prange(_SPANS):
        start, end = _span(len(weights), np.int64(span))
        _step(
            weights[start:end],
            gradients[0, start:end],
            mean[start:end],
            mean_square[start:end],
            steps[0],
            factor,
            lr,
            betas[0],
            betas[1],
            epsilon,
        )
    for index in range(len(steps)):
        steps[index] += 1
    return float(norm)


@compiled
def _span(size: int, span: np.int64) -> tuple[np.int64, np.int64]:
    """Each begins on a line of the cache."""
    width = -(-size // (16 * _SPANS)) * 16
    return min(span * width, np.int64(size)), min((span + 1) * width, np.int64(size))


@compiled
def _add_parts(gradients: Array, start: np.int64, end: np.int64) -> float:
    """Into the first. Returns the sum of its squares."""
    total = gradients[0, start:end]
    for part in range(1, len(gradients)):
        more = gradients[part, start:end]
        for i in range(len(total)):
            total[i] += more[i]
    return sum_of_squares(total)


@compiled
def _step(
    weights: Array,
    gradient: Array,
    mean: Array,
    mean_square: Array,
    steps: float,
    factor: np.float32,
    lr: float,
    beta: float,
    beta_square: float,
    epsilon: float,
) -> None:
    if factor < 1:
        for i in range(len(gradient)):
            gradient[i] *= factor
    count = np.full(1, steps, np.float32)
    adam_step(weights, gradient, mean, mean_square, count, lr, (beta, beta_square), epsilon)


@compiled
def follow(target: Array, weights: Array, share: np.float32) -> None:
    """Move the target this share of the way to the weights."""
    for i in range(len(target)):
        target[i] += share * (weights[i] - target[i])
