"""The twin of models/inputs.py: tables by which the kernels prepare observations."""

import math
from typing import Any

import numpy as np

from tidyrl.core.step import Array, Observation
from tidyrl.kernels.statistics import moments
from tidyrl.models.inputs import Inputs, Normaliser, Numbers, OneHot, PreciseNormaliser


class CompiledInputs:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.names = inputs, list(inputs.shapes)
        self.source, self.scaling = _tables(inputs)
        layers = zip(self.names, inputs.layers, strict=True)
        # The kernels read float32, so these are standardised before they get there.
        self.doubles = {name: layer.normaliser for name, layer in layers if _is_double(layer)}

    def update(self, observation: Observation) -> None:
        update_normaliser(self.inputs, observation)
        self.follow_normaliser()

    def follow_normaliser(self) -> None:
        """Call it when the model's normaliser has changed."""
        if self.inputs.normalisers():
            self.scaling[:] = _tables(self.inputs)[1]

    def flat(self, observation: dict[str, Any]) -> Array:
        """All parts side by side, as the kernels read them."""
        if self.doubles:
            observation = observation | {
                name: _standardised(observation[name], normaliser)
                for name, normaliser in self.doubles.items()
            }
        first = observation[self.names[0]]
        if len(self.names) == 1 and first.ndim == 2:
            return np.ascontiguousarray(first, np.float32)
        rows = [observation[name].reshape(len(first), -1) for name in self.names]
        return np.concatenate(rows, axis=1, dtype=np.float32, casting="unsafe")


def _is_double(layer: Any) -> bool:
    return isinstance(layer, Numbers) and layer.is_double


def _standardised(values: Array, normaliser: Any) -> Array:
    centred = values.reshape(len(values), -1) - normaliser.mean.numpy()
    return (centred * normaliser.exact_scale()).clip(-normaliser.LIMIT, normaliser.LIMIT)


def update_normaliser(inputs: Inputs, observation: Observation) -> None:
    """The twin of `Inputs.update`."""
    for name, normaliser in inputs.normalisers().items():
        count, mean, variance = (each.numpy() for each in normaliser.buffers())
        dtype = np.float64 if isinstance(normaliser, PreciseNormaliser) else np.float32
        samples = np.ascontiguousarray(observation[name], dtype).reshape(-1, len(mean))
        new_mean, new_variance = moments(samples)
        count += len(samples)
        share, shift = len(samples) / count, new_mean - mean
        mean += share * shift
        variance += share * (new_variance - variance) + share * (1 - share) * np.square(shift)


def _tables(inputs: Inputs) -> tuple[Array, Array]:
    """What `inputs` does, as a Network's source and scaling."""
    tables, start = [], 0
    for shape, layer in zip(inputs.shapes.values(), inputs.layers, strict=True):
        width = size = math.prod(shape)
        fields: list[Any] = [start + np.arange(width), np.nan, 0, 1, np.inf]
        if isinstance(layer, OneHot):
            fields[:2], size = (start + layer.element.numpy(), layer.value.numpy()), layer.size
        elif isinstance(normaliser := layer.normaliser, Normaliser) and not _is_double(layer):
            fields[2:] = normaliser.mean.numpy(), normaliser.exact_scale(), normaliser.LIMIT
        tables.append([np.resize(field, width) for field in fields])
        start += size
    source, *numbers = map(np.concatenate, zip(*tables, strict=True))
    return source.astype(np.uint32), np.array(numbers, np.float32)
