"""The twin of loss.py: its gradient, written out for the kernels."""

from typing import NamedTuple

import numpy as np
from numba import prange

from tidyrl.core.step import Array
from tidyrl.kernels.descent import rows_of
from tidyrl.kernels.network import (
    Network,
    Tower,
    actor_backward,
    actor_step,
    value_head,
    value_head_backward,
)
from tidyrl.support.compiled import compiled, threaded


class Samples(NamedTuple):
    observations: Array
    discrete: Array
    reward: Array
    discount: Array
    next_observations: Array
    next_mask: Array


@threaded
def gradient_of(
    net: Network, target: Array, batch: Samples, duelling: bool, gradients: Array
) -> tuple[float, float]:
    """Leaves each part's share of the gradient in its row. Returns the loss, and the mean Q."""
    sums, loss, q = np.empty((len(gradients), 2)), 0.0, 0.0
    for part in prange(len(gradients)):
        sums[part, 0], sums[part, 1] = _part(
            net, target, batch, duelling, gradients, np.int64(part)
        )
    for index in range(len(sums)):
        loss, q = loss + sums[index, 0], q + sums[index, 1]
    return loss / len(batch.reward), q / len(batch.reward)


@compiled
def _part(
    net: Network, target: Array, batch: Samples, duelling: bool, gradients: Array, part: np.int64
) -> tuple[float, float]:
    size, gradient = len(batch.reward), gradients[part]
    rows = rows_of(size, len(gradients), part)
    valued = _q_values(Network(target, *net[1:]), batch.next_observations, rows, duelling)[-1]
    choosing = actor_step(net, batch.next_observations, rows)[-1]  # V changes no choice.
    tower, head, q = _q_values(net, batch.observations, rows, duelling)

    error, value_error = np.zeros(q.shape, np.float32), np.empty((len(rows), 1), np.float32)
    loss, total, actions = 0.0, 0.0, q.shape[1]
    for row, at in enumerate(rows):
        best, taken = -1, batch.discrete[at, 0]
        for i in range(actions):
            if batch.next_mask[at, i] and (best < 0 or choosing[row, i] > choosing[row, best]):
                best = i
        miss = float(q[row, taken]) - (batch.reward[at] + batch.discount[at] * valued[row, best])
        slope = min(max(miss, -1.0), 1.0)  # of the Huber loss
        loss, total = loss + slope * (miss - slope / 2), total + q[row, taken]
        value_error[row, 0] = slope / size
        for i in range(actions):
            error[row, i] = slope / size * ((i == taken) - duelling / actions)

    gradient.fill(0)
    none = np.empty((0, 0), np.float32)
    more = value_head_backward(net, gradient, tower, value_error) if duelling else none
    actor_backward(net, gradient, tower, head, error, more)
    return loss, total


@compiled
def _q_values(
    net: Network, observations: Array, rows: Array, duelling: bool
) -> tuple[Tower, Array, Array]:
    tower, head, q = actor_step(net, observations, rows)
    if duelling:
        value = value_head(net, tower)
        for row in range(len(q)):
            total = np.float32(0)
            for i in range(q.shape[1]):
                total += q[row, i]
            for i in range(q.shape[1]):
                q[row, i] += value[row, 0] - total / np.float32(q.shape[1])
    return tower, head, q
