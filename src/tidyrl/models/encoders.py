"""Encoders turn prepared observations into features.

An encoder is built from the shapes of its inputs: [size] for a vector, [actions, features] for
features per action, and [channels, height, width] for an image. It returns [N, width], or
[N, actions, width] to give each action features of its own.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from tidyrl.core.errors import UserError, suggest
from tidyrl.models.config import ModelConfig
from tidyrl.user_code.plugins import load_named, name_and_options, with_options

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(widths: Sequence[int], activation: str, norm: bool = False) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.append(orthogonal(nn.Linear(inputs, outputs)))
        if norm:
            layers.append(nn.LayerNorm(outputs))
        layers.append(nn.Tanh() if activation == "tanh" and not norm else nn.ReLU(inplace=True))
    return layers


class CNN(nn.Module):
    """The network of the Nature DQN paper, or a small one for images too small for it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, height, width = shape
        large = min(height, width) >= 36
        # Each layer's channels, kernel, stride and padding.
        plan = (
            [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
            if large
            else [(16, 3, 1, 1), (32, 3, 2, 1)]
        )
        self.width = 512 if large else 128
        self.layers = nn.Sequential()
        for outputs, kernel, stride, padding in plan:
            self.layers.append(orthogonal(nn.Conv2d(channels, outputs, kernel, stride, padding)))
            self.layers.append(nn.ReLU(inplace=True))
            channels = outputs
            height, width = (
                (side + 2 * padding - kernel) // stride + 1 for side in (height, width)
            )
        self.layers.append(nn.Flatten())
        self.layers.extend(mlp([channels * height * width, self.width], "relu"))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class MixedEncoder(nn.Module):
    """A CNN for each image and one MLP for all the rest, side by side."""

    def __init__(
        self, shapes: Shapes, config: ModelConfig, convolve: bool, norm: bool = False
    ) -> None:
        super().__init__()
        self.images = [name for name, shape in shapes.items() if len(shape) == 3 and convolve]
        self.others = [name for name in shapes if name not in self.images]
        self.cnns = nn.ModuleList(CNN(shapes[name]) for name in self.images)
        size = sum(math.prod(shapes[name]) for name in self.others)
        self.mlp = mlp([size, *config.hidden] if size else [], config.activation, norm)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        parts = [cnn(inputs[name]) for name, cnn in zip(self.images, self.cnns, strict=True)]
        if self.others:
            parts.append(self.mlp(join([inputs[name].flatten(1) for name in self.others])))
        return join(parts)


class PerActionEncoder(nn.Module):
    """One MLP, shared by all actions, reads each action's features and the common ones."""

    def __init__(self, shapes: Shapes, config: ModelConfig) -> None:
        super().__init__()
        self.actions = next(shape[0] for shape in shapes.values() if len(shape) == 2)
        size = sum(shape[-1] for shape in shapes.values())
        self.mlp = mlp([size, *config.hidden], config.activation)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        parts = [
            part if part.dim() == 3 else part[:, None].expand(-1, self.actions, -1)
            for part in inputs.values()
        ]
        return self.mlp(join(parts))


def join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def build_encoder(shapes: Shapes, config: ModelConfig, for_actor: bool) -> nn.Module:
    is_apart = not for_actor and config.critic_encoder is not None
    key, entry = (
        ("model.critic_encoder", config.critic_encoder)
        if is_apart
        else ("model.encoder", config.encoder)
    )
    name, options = name_and_options(entry or "")
    if ":" in name:
        encoder: nn.Module = with_options(load_named(name, key), key, entry or "", "shapes")(shapes)
        return encoder
    if name not in (known := ("auto", "mlp")):
        remedy = suggest(name, (*known, "my_module:MyEncoder"))
        raise UserError(f"{key}: there is no encoder {name!r}. {remedy}")
    if options:
        raise UserError(f"{key}: {name} takes no options. Set model.hidden and model.activation.")
    if for_actor and name == "auto" and any(len(shape) == 2 for shape in shapes.values()):
        return PerActionEncoder(shapes, config)
    norm = config.critic_norm and not for_actor
    return MixedEncoder(shapes, config, convolve=name == "auto", norm=norm)
