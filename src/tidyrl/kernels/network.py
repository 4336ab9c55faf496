"""An actor-critic as plain arrays, and the passes through its towers."""

from typing import Any, NamedTuple

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels import per_action
from tidyrl.kernels.cells import Unrolled, memory_size, unroll, unroll_backward
from tidyrl.kernels.layers import add_gradient, input_error, linear, mlp, mlp_backward
from tidyrl.support.compiled import compiled

# Rows that go through a tower together, few enough for their values to stay in the cache.
BLOCK = 128


class Network(NamedTuple):
    weights: Array  # all parameters, flat
    # Which value of the flattened observations each input reads, and [4, inputs]: the category
    # that it tests for or else NaN, and the mean, scale and limit that standardise it.
    source: Array
    scaling: Array
    # As layers.LAYER: each tower's hidden layers, then its cell's two if `recurrent`, and its head.
    actor: Array
    critic: Array
    recurrent: bool
    shared: bool  # The critic is only a head, on the actor's tower.
    tanh: bool
    # With features per action, [actions, features]: the inputs that each action reads.
    per_action: Array
    edges: Array  # where each branch starts among the choices, and where the last ends
    log_std: int  # where it starts in the weights


class Tower(NamedTuple):
    """The values of a pass through an encoder, and through the cell after it."""

    encoded: list[Array]  # the inputs, then each layer's outputs
    common: Array  # the last of those, or its mean over the actions
    first: Array
    unrolled: Unrolled
    features: Array  # what the heads read


@compiled
def prepare(net: Network, observations: Array, rows: Array) -> Array:
    return standardise(net.source, net.scaling, observations, rows)


@compiled
def standardise(source: Array, scaling: Array, observations: Array, rows: Array) -> Array:
    category, mean, scale, limit = scaling[0], scaling[1], scaling[2], scaling[3]
    inputs = np.empty((len(rows), len(source)), np.float32)
    for row in range(len(rows)):
        for i in range(len(source)):
            inputs[row, i] = observations[rows[row], source[i]]
        for i in range(len(source)):
            scaled = (inputs[row, i] - mean[i]) * scale[i]
            scaled = limit[i] if scaled > limit[i] else scaled
            scaled = -limit[i] if scaled < -limit[i] else scaled
            matches = np.float32(inputs[row, i] == category[i])
            inputs[row, i] = matches if category[i] == category[i] else scaled
    return inputs


@compiled
def actor(net: Network, inputs: Array, first: Array, memory: Array) -> tuple[Tower, Array, Array]:
    """Its tower, its head's outputs, and [T * N, choices + continuous values]: logits, then means.

    The inputs are T steps of N sequences. They advance `memory` [N, ...], and forget at `first`.
    """
    actions = len(net.per_action)
    inputs = per_action.spread(inputs, net.per_action) if actions else inputs
    tower = _tower(net, net.actor, actions, inputs, first, memory, np.int64(0))
    head = linear(net.weights, net.actor[-1], tower.features)
    return tower, head, per_action.logits(tower.encoded[-1], head) if actions else head


@compiled
def actor_step(net: Network, observations: Array, rows: Array) -> tuple[Tower, Array, Array]:
    """`actor` on these rows of the observations, for a network without memory."""
    first, memory = np.zeros((1, len(rows)), np.bool_), np.empty((len(rows), 0), np.float32)
    return actor(net, prepare(net, observations, rows), first, memory)


@compiled
def critic(net: Network, inputs: Array, first: Array, memory: Array) -> Tower:
    """A separate critic's tower. Its memory lies after the actor's."""
    start = memory_size(_cell(net, net.actor))
    return _tower(net, net.critic, np.int64(0), inputs, first, memory, start)


@compiled
def value_head(net: Network, tower: Tower) -> Array:
    """[T * N, 1]"""
    return linear(net.weights, net.critic[-1], tower.features)


@compiled
def value_head_backward(net: Network, gradient: Array, tower: Tower, error: Array) -> Array:
    """Returns the error of the tower's features."""
    add_gradient(gradient, net.critic[-1], tower.features, error)
    return input_error(net.weights, net.critic[-1], error)


@compiled
def critic_backward(net: Network, gradient: Array, tower: Tower, error: Array) -> None:
    """`error` is that of the tower's features."""
    error = _cell_backward(net, gradient, net.critic, tower, error)
    mlp_backward(net.weights, gradient, _hidden(net, net.critic), net.tanh, tower.encoded, error)


@compiled
def actor_backward(
    net: Network, gradient: Array, tower: Tower, head: Array, error: Array, from_critic: Array
) -> None:
    """`error` is the logits' and the means'. A shared critic adds one of the tower's features."""
    actions = len(net.per_action)
    head_error = per_action.weighted_sum(tower.encoded[-1], error) if actions else error
    add_gradient(gradient, net.actor[-1], tower.features, head_error)
    earlier = input_error(net.weights, net.actor[-1], head_error)
    for row in range(len(from_critic)):
        for i in range(from_critic.shape[1]):
            earlier[row, i] += from_critic[row, i]
    earlier = _cell_backward(net, gradient, net.actor, tower, earlier)
    earlier = per_action.feature_error(error, head, earlier) if actions else earlier
    mlp_backward(net.weights, gradient, _hidden(net, net.actor), net.tanh, tower.encoded, earlier)


@compiled
def _hidden(net: Network, layers: Array) -> Array:
    return layers[: -3 if net.recurrent else -1]


@compiled
def _cell(net: Network, layers: Array) -> Array:
    return layers[-3 if net.recurrent else -1 : -1]


@compiled
def _tower(
    net: Network,
    layers: Array,
    actions: Any,
    inputs: Array,
    first: Array,
    memory: Array,
    start: Any,
) -> Tower:
    encoded = mlp(net.weights, _hidden(net, layers), net.tanh, inputs)
    common = per_action.mean(encoded[-1], actions) if actions else encoded[-1]
    unrolled = Unrolled(common, common, common)
    if net.recurrent:
        unrolled = unroll(net.weights, _cell(net, layers), common, first, memory, start)
    return Tower(encoded, common, first, unrolled, unrolled.outputs)


@compiled
def _cell_backward(
    net: Network, gradient: Array, layers: Array, tower: Tower, error: Array
) -> Array:
    if not net.recurrent:
        return error
    cell = _cell(net, layers)
    return unroll_backward(
        net.weights, gradient, cell, tower.common, tower.first, tower.unrolled, error
    )
