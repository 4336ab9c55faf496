"""Dense layers over one flat vector of weights, forward and backward.

In a backward pass, an `error` is the loss's gradient with respect to some values.
"""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels import maths
from tidyrl.kernels.product import add_rows, empty, multiply
from tidyrl.support.compiled import compiled

# Where a layer's weight [inputs, outputs] and bias [outputs] start in the flat vector.
LAYER = np.dtype([(name, np.int64) for name in ("weight", "bias", "inputs", "outputs")])

ZERO, ONE = np.float32(0), np.float32(1)


@compiled
def _weight(flat: Array, layer: np.record) -> Array:
    end = layer.weight + layer.outputs * layer.inputs
    return flat[layer.weight : end].reshape(layer.inputs, layer.outputs)


@compiled
def _bias(flat: Array, layer: np.record) -> Array:
    return flat[layer.bias : layer.bias + layer.outputs].reshape(1, layer.outputs)


@compiled
def linear(weights: Array, layer: np.record, inputs: Array) -> Array:
    outputs = empty(len(inputs), layer.outputs)
    multiply(outputs, inputs, _weight(weights, layer), _bias(weights, layer))
    return outputs


@compiled
def add_gradient(gradient: Array, layer: np.record, inputs: Array, error: Array) -> None:
    """`error` is that of the layer's outputs."""
    weight = _weight(gradient, layer)
    if layer.outputs < 16 <= layer.inputs:  # A head fills more lanes when it lies on its side.
        turned = transposed(gradient, layer)
        multiply(turned, error.T, inputs, turned)
        for row in range(layer.inputs):
            for column in range(layer.outputs):
                weight[row, column] = turned[column, row]
    else:
        multiply(weight, inputs.T, error, weight)
    add_rows(_bias(gradient, layer)[0], error)


@compiled
def transposed(weights: Array, layer: np.record) -> Array:
    weight, turned = _weight(weights, layer), empty(layer.outputs, layer.inputs)
    for row in range(layer.outputs):
        for column in range(layer.inputs):
            turned[row, column] = weight[column, row]
    return turned


@compiled
def input_error(weights: Array, layer: np.record, error: Array) -> Array:
    earlier = empty(len(error), layer.inputs)
    multiply(earlier, error, transposed(weights, layer), np.zeros((1, layer.inputs), np.float32))
    return earlier


@compiled
def mlp(weights: Array, layers: Array, tanh: bool, inputs: Array) -> list[Array]:
    """The inputs, then each layer's outputs."""
    values = [inputs]
    for layer in layers:
        values.append(linear(weights, layer, values[-1]))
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
        flat, outputs = error.ravel(), values[depth + 1].ravel()
        if tanh:
            for index in range(len(flat)):
                flat[index] *= ONE - outputs[index] * outputs[index]
        else:
            for index in range(len(flat)):
                flat[index] *= ONE if outputs[index] > ZERO else ZERO
        add_gradient(gradient, layers[depth], values[depth], error)
        if depth:
            error = input_error(weights, layers[depth], error)
