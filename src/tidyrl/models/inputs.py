"""From the env's arrays to what a network can read. These layers travel with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from tidyrl.core.spec import ArraySpec
from tidyrl.models.config import ModelConfig


class Normaliser(nn.Module):
    """Standardises the last axis. Its statistics change only in `update`."""

    LIMIT, EPSILON, LARGEST = 10.0, 1e-8, 1e38
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(width, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean.float()) * self.scale()).clamp(-self.LIMIT, self.LIMIT)

    def scale(self) -> Tensor:
        variance = self.variance.float()
        scale = (variance + self.EPSILON).rsqrt()
        # float32 holds the root of a variance that it cannot hold.
        return torch.where(variance > self.LARGEST, self.variance.rsqrt().float(), scale)

    def update(self, values: Tensor) -> None:
        """Pool the moments of a batch with those so far (Chan, Golub and LeVeque)."""
        samples = values.reshape(-1, len(self.mean)).double()
        mean = samples.mean(dim=0)
        variance = (samples - mean).square().mean(dim=0)
        self.count += len(samples)
        share, shift = len(samples) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance) + share * (1 - share) * shift**2


class PreciseNormaliser(Normaliser):
    """A normaliser in the observation's own dtype, with no epsilon, so that any units will do.

    A value that has never varied by more than its rounding becomes 0.
    """

    ROUNDING = 1e-14

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.variance.zero_()  # Pooling with a first guess of 1 would round a tiny variance away.

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.mean.to(values.dtype)) * self.scale().to(values.dtype)
        return scaled.float().clamp(-self.LIMIT, self.LIMIT)

    def scale(self) -> Tensor:
        deviation = self.variance.sqrt()
        varies = deviation > self.ROUNDING * self.mean.abs()
        return varies / torch.where(varies, deviation, torch.ones_like(deviation))


class Numbers(nn.Module):
    """A vector becomes [N, size]; features per action stay [N, actions, features]."""

    def __init__(self, spec: ArraySpec, normalise: bool) -> None:
        super().__init__()
        self.shape = spec.shape if spec.kind == "per_action" else (spec.size,)
        self.is_double = spec.dtype == "float64" and spec.precise
        kind = PreciseNormaliser if spec.precise else Normaliser if normalise else nn.Identity
        self.normaliser = kind(self.shape[-1])

    def forward(self, values: Tensor) -> Tensor:
        values = values.double() if self.is_double else values.float()
        return self.normaliser(values.reshape(-1, *self.shape))


class OneHot(nn.Module):
    """Categories become [N, sum of classes]."""

    element: Tensor
    value: Tensor

    def __init__(self, spec: ArraySpec) -> None:
        super().__init__()
        self.size, self.shape = spec.size, (sum(spec.classes),)
        element = np.repeat(np.arange(spec.size), spec.classes)
        ranges = zip(spec.start, spec.classes, strict=True)
        value = np.concatenate([start + np.arange(count) for start, count in ranges])
        self.register_buffer("element", torch.from_numpy(element), persistent=False)
        self.register_buffer("value", torch.from_numpy(value), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, self.size)[:, self.element] == self.value).float()


class Pixels(nn.Module):
    """An image becomes [N, channels, height, width], with the brightest value at 1."""

    def __init__(self, spec: ArraySpec, interleave: bool = False) -> None:
        super().__init__()
        self.spec, self.interleave = spec, interleave
        # A fourth axis, in front, holds stacked frames. Their channels are laid side by side.
        frames, *axes = (1, 1, *spec.shape)[-4:]
        channels, height, width = (axes[2], axes[0], axes[1]) if spec.channels_last else axes
        self.shape = (frames * channels, height, width)

    def forward(self, values: Tensor) -> Tensor:
        if self.spec.channels_last:
            values = values.permute(*((0, 3, 1, 2), (0, 1, 4, 2, 3))[values.dim() - 4])
        values = values.reshape(-1, *self.shape)
        if self.interleave:
            # The same values, laid out channels-last, which convolutions on a CPU much prefer.
            values = torch.stack(values.unbind(1), dim=3).permute(0, 3, 1, 2)
        if values.dtype != torch.uint8:
            return values / self.spec.brightest
        return values.short().float().div_(self.spec.brightest)  # A direct cast is far slower.


class Inputs(nn.Module):
    """Prepares each named observation, in order of name."""

    def __init__(self, specs: dict[str, ArraySpec], config: ModelConfig) -> None:
        super().__init__()
        layers = {name: _layer(specs[name], config) for name in sorted(specs)}
        self.shapes: dict[str, tuple[int, ...]] = {name: layers[name].shape for name in layers}
        self.layers = nn.ModuleList(layers.values())

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        pairs = zip(self.shapes, self.layers, strict=True)
        return {name: layer(observation[name]) for name, layer in pairs}

    def update(self, observation: dict[str, Tensor]) -> None:
        for name, normaliser in self.normalisers().items():
            normaliser.update(torch.as_tensor(observation[name]))

    def normalisers(self) -> dict[str, Normaliser]:
        return {
            name: layer.normaliser
            for name, layer in zip(self.shapes, self.layers, strict=True)
            if isinstance(layer, Numbers) and isinstance(layer.normaliser, Normaliser)
        }


def update_each(inputs: list[Inputs], observation: dict[str, Tensor]) -> None:
    for module in inputs:
        module.update(observation)


def _layer(spec: ArraySpec, config: ModelConfig) -> Numbers | OneHot | Pixels:
    if spec.kind == "image":
        return Pixels(spec, interleave=config.encoder == "auto")
    return OneHot(spec) if spec.kind == "categorical" else Numbers(spec, config.normalise)
