"""Choosing actions, as models/heads.py does."""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels.maths import HALF_LOG_TAU, exp, exp_each, log_each
from tidyrl.kernels.network import BLOCK, Network, actor, critic, prepare, value_head
from tidyrl.support.compiled import compiled

_ILLEGAL = np.float32(-1e30)


@compiled
def softmax(outputs: Array, mask: Array, edges: Array) -> Array:
    """The probability of each choice within its branch. The logits become their logarithms."""
    (count, choices), branches = mask.shape, len(edges) - 1
    shifted, totals = np.empty(count * choices), np.empty(count * branches)
    for row in range(count):
        for branch in range(branches):
            highest = _ILLEGAL
            for i in range(edges[branch], edges[branch + 1]):
                outputs[row, i] = outputs[row, i] if mask[row, i] else _ILLEGAL
                highest = max(highest, outputs[row, i])
            for i in range(edges[branch], edges[branch + 1]):
                outputs[row, i] -= highest
                shifted[row * choices + i] = outputs[row, i] if mask[row, i] else 0
    powers, probabilities = exp_each(shifted), np.empty(mask.shape, np.float32)
    for row in range(count):
        for branch in range(branches):
            total = np.float32(0)
            for i in range(edges[branch], edges[branch + 1]):
                probabilities[row, i] = powers[row * choices + i] if mask[row, i] else 0
                total += probabilities[row, i]
            totals[row * branches + branch] = total
    logs = log_each(totals)
    for row in range(count):
        for branch in range(branches):
            for i in range(edges[branch], edges[branch + 1]):
                outputs[row, i] -= np.float32(logs[row * branches + branch])
                probabilities[row, i] /= np.float32(totals[row * branches + branch])
    return probabilities


@compiled
def decide(
    net: Network, observations: Array, mask: Array, memory: Array, gumbel: Array, normal: Array
) -> tuple[Array, Array, Array, Array]:
    """From the noise that it is given: discrete and continuous actions, log_prob and the value.

    It advances `memory`. The value is left out, as empty, if `value` can find it later for less.
    """
    count, edges, choices = len(mask), net.edges, mask.shape[1]
    inputs, first = prepare(net, observations, np.arange(count)), _going_on(count)
    tower, _, outputs = actor(net, inputs, first, memory)
    values = np.empty(0, np.float32)
    if net.shared or net.recurrent:
        tower = tower if net.shared else critic(net, inputs, first, memory)
        values = value_head(net, tower).reshape(count)
    softmax(outputs, mask, edges)
    discrete = np.empty((count, len(edges) - 1), np.int64)
    continuous, log_prob = np.empty(normal.shape, np.float32), np.zeros(count, np.float32)
    for row in range(count):
        for branch in range(len(edges) - 1):
            best = edges[branch]
            for i in range(best + 1, edges[branch + 1]):
                if outputs[row, i] + gumbel[row, i] > outputs[row, best] + gumbel[row, best]:
                    best = i
            discrete[row, branch] = best - edges[branch]
            log_prob[row] += outputs[row, best]
        for i in range(normal.shape[1]):
            log_std, z = float(net.weights[net.log_std + i]), normal[row, i]
            continuous[row, i] = outputs[row, choices + i] + exp(log_std) * z
            log_prob[row] -= 0.5 * z * z + log_std + HALF_LOG_TAU
    return discrete, continuous, log_prob, values


@compiled
def greedy(
    net: Network,
    members: Array,
    observations: Array,
    mask: Array,
    memory: Array,
    bounds: Array,
    tie: float,
) -> tuple[Array, Array]:
    """The likeliest actions. `members` has one row of weights for all observations, or one each."""
    count, edges, choices = len(mask), net.edges, mask.shape[1]
    discrete = np.empty((count, len(edges) - 1), np.int64)
    continuous = np.empty((count, bounds.shape[1]), np.float32)
    share = count // len(members)
    for member in range(len(members)):
        rows = np.arange(member * share, (member + 1) * share)
        own = Network(members[member], *net[1:])
        inputs = prepare(own, observations, rows)
        outputs = actor(own, inputs, _going_on(share), memory[rows[0] : rows[0] + share])[-1]
        for at, row in enumerate(rows):
            for branch in range(len(edges) - 1):
                highest, best = _ILLEGAL, edges[branch]
                for i in range(edges[branch], edges[branch + 1]):
                    outputs[at, i] = outputs[at, i] if mask[row, i] else _ILLEGAL
                    highest = max(highest, outputs[at, i])
                while outputs[at, best] < highest - tie:
                    best += 1
                discrete[row, branch] = best - edges[branch]
            for i in range(bounds.shape[1]):
                continuous[row, i] = min(max(outputs[at, choices + i], bounds[0, i]), bounds[1, i])
    return discrete, continuous


@compiled
def value(net: Network, observations: Array, memory: Array) -> Array:
    """It advances `memory`."""
    values = np.empty(len(observations), np.float32)
    for start in range(0, len(values), BLOCK):
        rows = np.arange(start, min(start + BLOCK, len(values)))
        seen = (
            prepare(net, observations, rows),
            _going_on(len(rows)),
            memory[start : start + BLOCK],
        )
        outputs = value_head(net, actor(net, *seen)[0] if net.shared else critic(net, *seen))
        for row in rows:
            values[row] = outputs[row - start, 0]
    return values


@compiled
def _going_on(count: int) -> Array:
    """One step, in which no row forgets."""
    return np.zeros((1, count), np.bool_)
