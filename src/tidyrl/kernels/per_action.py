"""An actor with features for each action, as [N * actions, width], forward and backward."""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels.lanes import WIDEST, load, multiply_add, store, zeros
from tidyrl.kernels.maths import fma
from tidyrl.kernels.product import empty
from tidyrl.support.compiled import compiled


@compiled
def spread(inputs: Array, per_action: Array) -> Array:
    """[N, inputs] becomes [N * actions, features]."""
    source = per_action.ravel()
    values = empty(len(inputs), len(source))
    for row in range(len(inputs)):
        for i in range(len(source)):
            values[row, i] = inputs[row, source[i]]
    return values.reshape(len(inputs) * len(per_action), per_action.shape[1])


@compiled
def weighted_sum(features: Array, factors: Array) -> Array:
    """Over the actions, with factors [N, actions]."""
    (count, actions), width, zero = factors.shape, features.shape[1], zeros(WIDEST)
    sums = empty(count, width)
    for row in range(count):
        for column in range(0, width, WIDEST):
            total = zero
            for action in range(actions):
                at = (row * actions + action) * width + column
                total = multiply_add(
                    factors[row, action], load(features, at, width - column, zero), total
                )
            store(sums, row * width + column, width - column, total)
    return sums


@compiled
def mean(features: Array, actions: int) -> Array:
    shape = (len(features) // actions, actions)
    return weighted_sum(features, np.full(shape, 1 / actions, np.float32))


@compiled
def logits(features: Array, query: Array) -> Array:
    """The product of each action's features with its row's query."""
    actions = len(features) // len(query)
    products = empty(len(query), actions)
    for row in range(len(query)):
        for action in range(actions):
            total, own = np.float32(0), features[row * actions + action]
            for i in range(len(own)):
                total = fma(own[i], query[row, i], total)
            products[row, action] = total
    return products


@compiled
def feature_error(logit_error: Array, query: Array, mean_error: Array) -> Array:
    (count, actions), width, zero = logit_error.shape, query.shape[1], zeros(WIDEST)
    error, share = empty(count * actions, width), np.float32(1 / actions)
    for row in range(count):
        for i in range(width):
            mean_error[row, i] *= share
        for column in range(0, width, WIDEST):
            asked = load(query, row * width + column, width - column, zero)
            common = load(mean_error, row * width + column, width - column, zero)
            for action in range(actions):
                total = multiply_add(logit_error[row, action], asked, common)
                store(error, (row * actions + action) * width + column, width - column, total)
    return error
