"""The twin of the loss in update.py: its gradient, written out for the kernels."""

from typing import NamedTuple

import numpy as np
from numba import prange

from tidyrl.core.step import Array
from tidyrl.kernels.acting import softmax
from tidyrl.kernels.descent import rows_of
from tidyrl.kernels.maths import HALF_LOG_TAU, exp
from tidyrl.kernels.network import Network, actor_backward, actor_step
from tidyrl.support.compiled import compiled, threaded


class Samples(NamedTuple):
    observations: Array
    action_mask: Array
    discrete: Array
    continuous: Array


@threaded
def loss_of(net: Network, batch: Samples, gradients: Array, backward: bool) -> float:
    """If `backward`, it also leaves each part's share of the gradient in its row."""
    sums, loss = np.empty(len(gradients)), 0.0
    for part in prange(len(gradients)):
        sums[part] = _part(net, batch, gradients, backward, np.int64(part))
    for each in sums:
        loss += each
    return loss / len(batch.discrete)


@compiled
def _part(net: Network, batch: Samples, gradients: Array, backward: bool, part: np.int64) -> float:
    """d loss / d logit[i] = p[i] - [i = a]        d loss / d mean = -z / std"""
    size, edges, choices = len(batch.discrete), net.edges, net.edges[-1]
    rows = rows_of(size, len(gradients), part)
    if not len(rows):
        return 0.0
    tower, head, outputs = actor_step(net, batch.observations, rows)
    p = softmax(outputs, batch.action_mask[rows[0] : rows[-1] + 1], edges)
    error, loss = np.empty(outputs.shape, np.float32), 0.0
    for row, at in enumerate(rows):
        for i in range(choices):
            error[row, i] = p[row, i] / size
        for branch in range(len(edges) - 1):
            taken = edges[branch] + batch.discrete[at, branch]
            loss -= outputs[row, taken]
            error[row, taken] -= 1 / size
        for i in range(batch.continuous.shape[1]):
            log_std = float(net.weights[net.log_std + i])
            z = (batch.continuous[at, i] - outputs[row, choices + i]) * exp(-log_std)
            loss += 0.5 * z * z + log_std + HALF_LOG_TAU
            error[row, choices + i] = -z * exp(-log_std) / size
    if backward:
        gradients[part].fill(0)
        actor_backward(net, gradients[part], tower, head, error, np.empty((0, 0), np.float32))
    return loss
