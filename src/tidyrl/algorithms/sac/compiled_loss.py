"""The twin of loss.py: its gradients, written out for the kernels."""

from typing import NamedTuple

import numpy as np
from numba import prange

from tidyrl.algorithms.sac.model import HIGHEST_LOG_STD, LOWEST_LOG_STD
from tidyrl.core.step import Array
from tidyrl.kernels import maths
from tidyrl.kernels.descent import rows_of
from tidyrl.kernels.layers import (
    add_gradient,
    input_error,
    linear,
    mlp,
    mlp_backward,
    mlp_input_error,
)
from tidyrl.kernels.network import standardise
from tidyrl.support.compiled import compiled, threaded


class Networks(NamedTuple):
    # Flat weights. The last of the actor's is the temperature's logarithm.
    actor: Array
    critics: Array
    targets: Array
    # As layers.LAYER, each ending in its head. The critics' are [2, layers].
    actor_layers: Array
    critic_layers: Array
    # As in a Network.
    source: Array
    scaling: Array
    tanh: bool


class Samples(NamedTuple):
    observations: Array
    unit: Array
    reward: Array
    discount: Array
    next_observations: Array


class Draw(NamedTuple):
    """Actions that the policy has drawn, and what their gradient needs."""

    values: list[Array]  # of the actor's pass
    unit: Array
    std: Array  # 0 where it is at a limit, and so has no gradient
    log_prob: Array


@compiled
def act(nets: Networks, observations: Array, z: Array) -> Array:
    """Unit actions. Where z is 0, they are the greedy ones."""
    rows = np.arange(len(observations))
    return _draw(nets, standardise(nets.source, nets.scaling, observations, rows), z, rows).unit


@threaded
def critic_gradient(nets: Networks, batch: Samples, z: Array, gradients: Array) -> float:
    """Leaves each part's share of the gradient in its row. Returns the loss."""
    sums, loss = np.empty(len(gradients)), 0.0
    for part in prange(len(gradients)):
        sums[part] = _critic_part(nets, batch, z, gradients, np.int64(part))
    for each in sums:
        loss += each
    return loss / len(z)


@threaded
def actor_gradient(
    nets: Networks, batch: Samples, z: Array, target_entropy: float, gradients: Array
) -> tuple[float, float]:
    """The same for the policy and the temperature. Returns the policy's loss and its entropy."""
    sums, loss, entropy = np.empty((len(gradients), 2)), 0.0, 0.0
    for part in prange(len(gradients)):
        sums[part, 0], sums[part, 1] = _actor_part(nets, batch, z, gradients, np.int64(part))
    for index in range(len(sums)):
        loss, entropy = loss + sums[index, 0], entropy + sums[index, 1]
    gradients[0, len(nets.actor) - 1] = entropy / len(z) - target_entropy
    return loss / len(z), entropy / len(z)


@compiled
def _critic_part(
    nets: Networks, batch: Samples, z: Array, gradients: Array, part: np.int64
) -> float:
    rows, gradient = rows_of(len(z), len(gradients), part), gradients[part]
    following = standardise(nets.source, nets.scaling, batch.next_observations, rows)
    drawn, temperature = _draw(nets, following, z, rows), maths.exp(float(nets.actor[-1]))
    following = _joined(following, drawn.unit)
    first = _forward(nets.targets, nets.critic_layers[0], nets.tanh, following)[-1]
    second = _forward(nets.targets, nets.critic_layers[1], nets.tanh, following)[-1]
    y = np.empty(len(rows))
    for row, at in enumerate(rows):
        value = min(first[row, 0], second[row, 0]) - temperature * drawn.log_prob[row]
        y[row] = batch.reward[at] + batch.discount[at] * value

    inputs = standardise(nets.source, nets.scaling, batch.observations, rows)
    inputs, loss = _joined(inputs, batch.unit[rows[0] : rows[-1] + 1]), 0.0
    gradient.fill(0)
    for critic in range(2):
        values = _forward(nets.critics, nets.critic_layers[critic], nets.tanh, inputs)
        error = values.pop()
        for row in range(len(rows)):
            miss = error[row, 0] - y[row]
            loss, error[row, 0] = loss + miss * miss / 2, miss / len(z)
        _backward(nets.critics, gradient, nets.critic_layers[critic], nets.tanh, values, error)
    return loss


@compiled
def _actor_part(
    nets: Networks, batch: Samples, z: Array, gradients: Array, part: np.int64
) -> tuple[float, float]:
    """With L = temperature log pi - Q, and u = mean + std z:

    dL/du = 2 temperature a - (1 - a^2) dQ/da        dL/dlog_std = std z dL/du - temperature
    """
    rows, gradient = rows_of(len(z), len(gradients), part), gradients[part]
    inputs = standardise(nets.source, nets.scaling, batch.observations, rows)
    drawn, temperature = _draw(nets, inputs, z, rows), maths.exp(float(nets.actor[-1]))
    lower, slopes = _lower_q(nets, _joined(inputs, drawn.unit))

    error, actions, loss, entropy = drawn.values.pop(), z.shape[1], 0.0, 0.0
    for row, at in enumerate(rows):
        loss += temperature * drawn.log_prob[row] - lower[row]
        entropy -= drawn.log_prob[row]
        for i in range(actions):
            a, std = float(drawn.unit[row, i]), drawn.std[row, i]
            of_u = 2 * temperature * a - (1 - a * a) * slopes[row, inputs.shape[1] + i]
            error[row, i] = of_u / len(z)
            error[row, actions + i] = (std * z[at, i] * of_u - temperature) / len(z) if std else 0
    gradient.fill(0)
    _backward(nets.actor, gradient, nets.actor_layers, nets.tanh, drawn.values, error)
    return loss, entropy


@compiled
def _lower_q(nets: Networks, inputs: Array) -> tuple[Array, Array]:
    """And its slope in each input. Each row goes back through its lower critic alone."""
    layers = nets.critic_layers
    passes = [_forward(nets.critics, layers[critic], nets.tanh, inputs) for critic in range(2)]
    lower, slopes = np.empty(len(inputs)), np.empty(inputs.shape, np.float32)
    for critic in range(2):
        rows, count = np.empty(len(inputs), np.int64), 0
        for row in range(len(inputs)):
            if (passes[1][-1][row, 0] < passes[0][-1][row, 0]) == critic:
                lower[row], rows[count], count = passes[critic][-1][row, 0], row, count + 1
        values = [_take(each, rows[:count]) for each in passes[critic][:-1]]
        error = input_error(nets.critics, layers[critic, -1], np.ones((count, 1), np.float32))
        error = mlp_input_error(nets.critics, layers[critic][:-1], nets.tanh, values, error)
        for row in range(count):
            for i in range(inputs.shape[1]):
                slopes[rows[row], i] = error[row, i]
    return lower, slopes


@compiled
def _draw(nets: Networks, inputs: Array, z: Array, rows: Array) -> Draw:
    values, actions = _forward(nets.actor, nets.actor_layers, nets.tanh, inputs), z.shape[1]
    outputs, log_prob = values[-1], np.zeros(len(rows))
    unit, stds = np.empty((len(rows), actions), np.float32), np.empty((len(rows), actions))
    for row, at in enumerate(rows):
        for i in range(actions):
            free = float(outputs[row, actions + i])
            log_std = min(max(free, LOWEST_LOG_STD), HIGHEST_LOG_STD)
            std, noise = maths.exp(log_std), float(z[at, i])
            u = outputs[row, i] + std * noise
            power = maths.exp(-2 * abs(u))
            unit[row, i] = np.copysign((1 - power) / (1 + power), u)  # tanh(u)
            stds[row, i] = std if free == log_std else 0
            squash = 2 * (maths.log(2 / (1 + power)) - abs(u))
            log_prob[row] -= 0.5 * noise * noise + log_std + maths.HALF_LOG_TAU + squash
    return Draw(values, unit, stds, log_prob)


@compiled
def _forward(weights: Array, layers: Array, tanh: bool, inputs: Array) -> list[Array]:
    """The inputs, then each layer's outputs, and last the head's."""
    values = mlp(weights, layers[:-1], tanh, inputs)
    values.append(linear(weights, layers[-1], values[-1]))
    return values


@compiled
def _backward(
    weights: Array, gradient: Array, layers: Array, tanh: bool, values: list[Array], error: Array
) -> None:
    """`values` are those before the head, and `error` is the head's."""
    add_gradient(gradient, layers[-1], values[-1], error)
    error = input_error(weights, layers[-1], error)
    mlp_backward(weights, gradient, layers[:-1], tanh, values, error)


@compiled
def _joined(left: Array, right: Array) -> Array:
    both = np.empty((len(left), left.shape[1] + right.shape[1]), np.float32)
    for row in range(len(left)):
        for i in range(left.shape[1]):
            both[row, i] = left[row, i]
        for i in range(right.shape[1]):
            both[row, left.shape[1] + i] = right[row, i]
    return both


@compiled
def _take(matrix: Array, rows: Array) -> Array:
    taken = np.empty((len(rows), matrix.shape[1]), np.float32)
    for row in range(len(rows)):
        source, copy = matrix[rows[row]], taken[row]
        for i in range(len(copy)):
            copy[i] = source[i]
    return taken
