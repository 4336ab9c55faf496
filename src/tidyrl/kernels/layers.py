"""Dense layers over one flat vector of weights, forward and backward.

In a backward pass, an `error` is the loss's gradient with respect to some values.
"""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels import maths
from tidyrl.kernels.product import add_rows, empty, multiply, multiply_some
from tidyrl.support.compiled import compiled

# Where a layer's weight [inputs, outputs] and bias [outputs] start in the flat vector.
LAYER = np.dtype([(name, np.int64) for name in ("weight", "bias", "inputs", "outputs")])

ZERO, ONE = np.float32(0), np.float32(1)
# Many of a wide ReLU layer's units are 0 in a whole minibatch. Leaving them out changes no sum.
_SPARSE_FROM = 128


@compiled
def weight_of(flat: Array, layer: np.record) -> Array:
    end = layer.weight + layer.outputs * layer.inputs
    return flat[layer.weight : end].reshape(layer.inputs, layer.outputs)


@compiled
def _bias(flat: Array, layer: np.record) -> Array:
    return flat[layer.bias : layer.bias + layer.outputs].reshape(1, layer.outputs)


@compiled
def linear(weights: Array, layer: np.record, inputs: Array) -> Array:
    outputs = empty(len(inputs), layer.outputs)
    multiply(outputs, inputs, weight_of(weights, layer), _bias(weights, layer))
    return outputs


@compiled
def add_gradient(gradient: Array, layer: np.record, inputs: Array, error: Array) -> None:
    """`error` is that of the layer's outputs."""
    weight = weight_of(gradient, layer)
    if layer.outputs < 16 <= layer.inputs:  # A head fills more lanes when it lies on its side.
        turned = transposed(weight)
        multiply(turned, error.T, inputs, turned)
        for row in range(layer.inputs):
            for column in range(layer.outputs):
                weight[row, column] = turned[column, row]
    else:
        multiply(weight, inputs.T, error, weight)
    add_rows(_bias(gradient, layer)[0], error)


@compiled
def transposed(matrix: Array) -> Array:
    """In bands of rows, each of which stays in the cache until it has been read across."""
    (rows, columns), band = matrix.shape, 8
    turned = empty(columns, rows)
    for first in range(0, rows, band):
        for column in range(np.uint64(columns)):
            for row in range(np.uint64(first), np.uint64(min(first + band, rows))):
                turned[column, row] = matrix[row, column]
    return turned


@compiled
def input_error(weights: Array, layer: np.record, error: Array) -> Array:
    earlier, turned = empty(len(error), layer.inputs), transposed(weight_of(weights, layer))
    multiply(earlier, error, turned, np.zeros((1, layer.inputs), np.float32))
    return earlier


@compiled
def _is_sparse(layers: Array, depth: int, tanh: bool) -> bool:
    """Whether this layer's inputs are likely to be."""
    return bool(depth > 0 and not tanh and layers[depth].inputs >= _SPARSE_FROM)


@compiled
def _live_units(activated: Array) -> Array:
    totals = np.zeros(activated.shape[1], np.float32)
    add_rows(totals, activated)
    live, count = np.empty(len(totals), np.int64), 0
    for unit in range(len(totals)):
        live[count] = unit
        count += totals[unit] != 0
    return live[:count]


@compiled
def _live_input_error(weights: Array, layer: np.record, error: Array, live: Array) -> Array:
    """It turns the errors, and not the weights, of which there are more."""
    turned, zero = empty(layer.inputs, len(error)), np.zeros((1, len(error)), np.float32)
    turned.fill(0)
    multiply_some(turned, weight_of(weights, layer), transposed(error), zero, live, None)
    return transposed(turned)


@compiled
def mlp(weights: Array, layers: Array, tanh: bool, inputs: Array) -> list[Array]:
    """The inputs, then each layer's outputs."""
    values = [inputs]
    for depth in range(len(layers)):
        layer, before = layers[depth], values[-1]
        if _is_sparse(layers, depth, tanh):
            values.append(empty(len(before), layer.outputs))
            weight, bias = weight_of(weights, layer), _bias(weights, layer)
            multiply_some(values[-1], before, weight, bias, None, _live_units(before))
        else:
            values.append(linear(weights, layer, before))
        flat = values[-1].ravel()
        if tanh:
            for index in range(len(flat)):
                flat[index] = maths.tanh(flat[index])
        else:
            for index in range(len(flat)):
                flat[index] = ZERO if flat[index] < ZERO else flat[index]
    return values


@compiled
def mlp_backward(
    weights: Array, gradient: Array, layers: Array, tanh: bool, values: list[Array], error: Array
) -> None:
    """`values` is what `mlp` returned, and `error`, which is overwritten, is that of the last."""
    for depth in range(len(layers) - 1, -1, -1):
        _through_activation(tanh, values[depth + 1], error)
        layer, inputs = layers[depth], values[depth]
        if _is_sparse(layers, depth, tanh):
            weight, live = weight_of(gradient, layer), _live_units(inputs)
            multiply_some(weight, inputs.T, error, weight, live, None)
            add_rows(_bias(gradient, layer)[0], error)
            error = _live_input_error(weights, layer, error, live)
        else:
            add_gradient(gradient, layer, inputs, error)
            error = input_error(weights, layer, error) if depth else error


@compiled
def mlp_input_error(
    weights: Array, layers: Array, tanh: bool, values: list[Array], error: Array
) -> Array:
    """As `mlp_backward`, for the error of the inputs in place of the weights' gradient."""
    for depth in range(len(layers) - 1, -1, -1):
        _through_activation(tanh, values[depth + 1], error)
        if _is_sparse(layers, depth, tanh):
            error = _live_input_error(weights, layers[depth], error, _live_units(values[depth]))
        else:
            error = input_error(weights, layers[depth], error)
    return error


@compiled
def _through_activation(tanh: bool, activated: Array, error: Array) -> None:
    flat, outputs = error.ravel(), activated.ravel()
    if tanh:
        for index in range(len(flat)):
            flat[index] *= ONE - outputs[index] * outputs[index]
    else:
        for index in range(len(flat)):
            flat[index] *= ONE if outputs[index] > ZERO else ZERO
