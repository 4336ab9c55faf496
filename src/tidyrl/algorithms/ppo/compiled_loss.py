"""The twin of loss.py: its gradient, written out for the kernels.

A minibatch is cut into parts by its size alone. Each part has sums of its own, and these are added
in order. So it makes no difference which thread took which part, or how many threads there are.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from tidyrl.core.step import Array
from tidyrl.kernels.acting import softmax
from tidyrl.kernels.maths import HALF_LOG_TAU, exp, exp_each
from tidyrl.kernels.network import (
    BLOCK,
    Network,
    Tower,
    actor,
    actor_backward,
    critic,
    critic_backward,
    prepare,
    value_head,
    value_head_backward,
)
from tidyrl.kernels.optimising import sum_of_squares
from tidyrl.kernels.product import add_rows
from tidyrl.support.compiled import compiled, threaded

POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION, GRAD_NORM = range(6)
MOST_PARTS = 16


class Samples(NamedTuple):
    observations: Array
    action_mask: Array
    discrete: Array
    continuous: Array
    log_prob: Array
    advantage: Array
    target: Array
    memory: Array
    first: Array


class Objective(NamedTuple):
    clip: float
    value_coef: float
    entropy_coef: float


class Sums(NamedTuple):
    gradients: Array  # a row for each part of a minibatch
    statistics: Array  # for each part, a row for the actor and one for the critic


@compiled
def parts_of(count: int) -> int:
    return min(-(-count // BLOCK), MOST_PARTS)


@compiled
def advantages_of(advantage: Array, positions: Array, standardise: bool) -> Array:
    chosen, mean, spread = np.empty(positions.size), 0.0, 0.0
    for row, position in enumerate(positions.flat):
        chosen[row] = advantage[position]
        mean += chosen[row]
    if standardise and len(chosen) > 1:
        for row in range(len(chosen)):
            chosen[row] -= mean / len(chosen)
            spread += chosen[row] * chosen[row]
        for row in range(len(chosen)):
            chosen[row] /= np.sqrt(spread / (len(chosen) - 1)) + 1e-8
    return chosen.reshape(positions.shape)


@compiled
def sum_share(
    net: Network,
    samples: Samples,
    objective: Objective,
    sums: Sums,
    positions: Array,
    advantages: Array,
    shares: int,
    share: int,
) -> None:
    """Sum the gradient and the statistics over one thread's share of a minibatch's parts.

    `positions` is [T, N], and a part has whole sequences. Towers of equal cost are best given to
    different threads, which then share no weights.
    """
    paired = shares % 2 == 0 and not (len(net.per_action) or net.shared)
    teams = shares // 2 if paired else shares
    for_actor, for_critic = share < teams, share >= teams or not paired
    (length, count), parts, team = positions.shape, parts_of(positions.size), share % teams
    middle = net.actor[-1].bias + net.actor[-1].outputs  # where the critic's weights begin
    block = max(BLOCK // max(len(net.per_action) // 2, 1) // length, 1)
    for part in range(parts * team // teams, parts * (team + 1) // teams):
        gradient, statistics = sums.gradients[part], sums.statistics[part]
        gradient[0 if for_actor else middle : len(gradient) if for_critic else middle].fill(0)
        statistics[0 if for_actor else 1 : 2 if for_critic else 1].fill(0)
        last = count * (part + 1) // parts
        for start in range(count * part // parts, last, block):
            end = min(start + block, last)
            rows, advantage, first, memory = _sequences(samples, positions, advantages, start, end)
            inputs, none = prepare(net, samples.observations, rows), np.empty((0, 0), np.float32)
            of_value = (samples.target, rows, objective.value_coef, statistics[1])
            if for_actor:
                tower, head, outputs = actor(net, inputs, first, memory)
                error = _policy_error(
                    net, gradient, samples, rows, advantage, outputs, objective, statistics[0]
                )
                more = _value_error(net, gradient, tower, *of_value) if net.shared else none
                actor_backward(net, gradient, tower, head, error, more)
            if for_critic and not net.shared:
                tower = critic(net, inputs, first, memory)
                critic_backward(net, gradient, tower, _value_error(net, gradient, tower, *of_value))


@threaded
def sum_shares(
    net: Network,
    samples: Samples,
    objective: Objective,
    sums: Sums,
    positions: Array,
    advantages: Array,
    shares: int,
) -> None:
    for share in prange(shares):
        sum_share(net, samples, objective, sums, positions, advantages, shares, np.int64(share))  # type: ignore[arg-type]


@compiled
def average(sums: Sums, count: int, max_grad_norm: float) -> Array:
    """Leaves the clipped mean gradient in the first row. Returns the mean statistics."""
    gradient, statistics, parts = sums.gradients[0], np.zeros(GRAD_NORM + 1), parts_of(count)
    if parts > 1:
        add_rows(gradient, sums.gradients[1:parts])
    for part in range(parts):
        for i in range(GRAD_NORM):
            statistics[i] += (sums.statistics[part, 0, i] + sums.statistics[part, 1, i]) / count
    statistics[GRAD_NORM] = np.sqrt(sum_of_squares(gradient)) / count
    factor = np.float32(min(max_grad_norm / (statistics[GRAD_NORM] + 1e-6), 1.0) / count)
    for i in range(len(gradient)):
        gradient[i] *= factor
    return statistics


@compiled
def _sequences(
    samples: Samples, positions: Array, advantages: Array, start: int, end: int
) -> tuple[Array, Array, Array, Array]:
    """Their rows and advantages [T * N], where they forget [T, N], and their first memory."""
    length, count = len(positions), end - start
    rows, advantage = np.empty(length * count, np.int64), np.empty(length * count)
    first = np.empty((length, count), np.bool_)
    for t in range(length):
        for n in range(count):
            rows[t * count + n] = positions[t, start + n]
            advantage[t * count + n] = advantages[t, start + n]
            first[t, n] = samples.first[positions[t, start + n]]
    memory = np.empty((count, samples.memory.shape[1]), np.float32)
    for n in range(count):
        for i in range(memory.shape[1]):
            memory[n, i] = samples.memory[rows[n], i]
    return rows, advantage, first, memory


@compiled
def _value_error(
    net: Network,
    gradient: Array,
    tower: Tower,
    target: Array,
    rows: Array,
    value_coef: float,
    statistics: Array,
) -> Array:
    """The error of the tower's features. It also adds to the head's gradient and the statistics."""
    error = value_head(net, tower)
    for row in range(len(rows)):
        miss = error[row, 0] - target[rows[row]]
        statistics[VALUE_LOSS] += miss * miss
        error[row, 0] = 2 * value_coef * miss
    return value_head_backward(net, gradient, tower, error)


@compiled
def _policy_error(
    net: Network,
    gradient: Array,
    samples: Samples,
    rows: Array,
    advantage: Array,
    outputs: Array,
    objective: Objective,
    statistics: Array,
) -> Array:
    """The error of the actor's outputs. It also adds to log_std's gradient and the statistics.

    d log p(a) / d logit[i] = [i = a] - p[i]        d H / d logit[i] = -p[i] (log p[i] + H)
    d log p(x) / d mean = z / std                   d log p(x) / d log_std = z^2 - 1
    """
    edges, discrete, continuous = net.edges, samples.discrete, samples.continuous
    choices, clip, bonus = edges[-1], objective.clip, objective.entropy_coef
    mask = np.empty((len(rows), choices), np.bool_)
    for row in range(len(rows)):
        for i in range(choices):
            mask[row, i] = samples.action_mask[rows[row], i]
    p, error = softmax(outputs, mask, edges), np.empty(outputs.shape, np.float32)
    log_std = net.weights[net.log_std : net.log_std + continuous.shape[1]]
    z, std = np.empty((len(rows), len(log_std))), np.empty(len(log_std))
    for i in range(len(std)):
        std[i] = exp(float(log_std[i]))

    log_ratios = np.empty(len(rows))
    for row, at in enumerate(rows):
        log_ratio = -float(samples.log_prob[at])
        for branch in range(len(edges) - 1):
            log_ratio += outputs[row, edges[branch] + discrete[at, branch]]
        for i in range(len(std)):
            z[row, i] = (continuous[at, i] - outputs[row, choices + i]) / std[i]
            log_ratio -= 0.5 * z[row, i] * z[row, i] + log_std[i] + HALF_LOG_TAU
        log_ratios[row] = log_ratio
    ratios = exp_each(log_ratios)

    for row, at in enumerate(rows):
        ratio, log_ratio = ratios[row], log_ratios[row]
        free, clipped = ratio * advantage[row], min(max(ratio, 1 - clip), 1 + clip) * advantage[row]
        pull = -free if free <= clipped else 0.0  # the error of log p
        statistics[POLICY_LOSS] -= min(free, clipped)
        statistics[APPROX_KL] += ratio - 1 - log_ratio
        statistics[CLIP_FRACTION] += abs(ratio - 1) > clip

        for branch in range(len(edges) - 1):
            entropy = 0.0
            for i in range(edges[branch], edges[branch + 1]):
                entropy -= p[row, i] * outputs[row, i]
            for i in range(edges[branch], edges[branch + 1]):
                error[row, i] = p[row, i] * (bonus * (outputs[row, i] + entropy) - pull)
            error[row, edges[branch] + discrete[at, branch]] += pull
            statistics[ENTROPY] += entropy
        for i in range(len(std)):
            error[row, choices + i] = pull * z[row, i] / std[i]
            gradient[net.log_std + i] += pull * (z[row, i] * z[row, i] - 1) - bonus
            statistics[ENTROPY] += log_std[i] + HALF_LOG_TAU + 0.5
    return error
