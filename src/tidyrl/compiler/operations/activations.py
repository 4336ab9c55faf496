"""Activation functions, as torch.nn's documentation defines them."""

import math
from functools import partial
from typing import Any

import numpy as np
from torch.nn import functional

from tidyrl.compiler.graph import Node, apply, cast, detach, where
from tidyrl.compiler.movement import arrange, narrow
from tidyrl.compiler.operations.arithmetic import clamp
from tidyrl.compiler.operations.table import rule, rules
from tidyrl.compiler.reductions import highest, total


def _shifted(x: Node, dim: int, dtype: np.dtype | None) -> Node:
    x = cast(x, dtype or x.dtype)
    return x - highest(detach(x), int(dim), keep=True)


@rule("softmax")
def softmax(x: Node, dim: int, dtype: np.dtype | None = None) -> Node:
    weights = apply("exp", _shifted(x, dim, dtype))
    return weights / total(weights, dim, keep=True)


@rule("log_softmax")
def log_softmax(x: Node, dim: int, dtype: np.dtype | None = None) -> Node:
    x = _shifted(x, dim, dtype)
    return x - apply("log", total(apply("exp", x), dim, keep=True))


@rule("softplus")
def softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    scaled = x * beta
    smooth = apply("log1p", apply("exp", clamp(scaled, None, threshold)))
    return where(scaled > threshold, x, smooth * (1 / beta))


@rule("elu")
def elu(x: Node, alpha: float = 1) -> Node:
    return where(x > 0, x, apply("expm1", clamp(x, None, 0)) * alpha)


def celu(x: Node, alpha: float = 1) -> Node:
    return elu(x / alpha) * alpha


def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    return where(x > 0, x, x * negative_slope)


@rule("gelu")
def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        step = apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


@rule("hardtanh")
def hardtanh(x: Node, min_val: float = -1, max_val: float = 1) -> Node:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@rule("glu")
def glu(x: Node, dim: int = -1) -> Node:
    half = x.shape[dim] // 2
    return narrow(x, dim, 0, half) * apply("sigmoid", narrow(x, dim, half, half))


@rule("prelu")
def prelu(x: Node, weight: Node) -> Node:
    axes: list[Any] = [0] + [None] * (x.ndim - 2)
    return where(x > 0, x, x * arrange(weight, axes))


rule("relu")(partial(apply, "relu"))
rules(
    {
        "relu6": lambda x: hardtanh(x, 0, 6),
        "leaky_relu": leaky_relu,
        "celu": celu,
        "selu": lambda x: elu(x, 1.6732632423543772) * 1.0507009873554805,
        "silu": lambda x: x * apply("sigmoid", x),
        "mish": lambda x: x * apply("tanh", softplus(x)),
        "logsigmoid": lambda x: -softplus(-x),
        "softsign": lambda x: x / (abs(x) + 1),
        "hardsigmoid": lambda x: hardtanh(x + 3, 0, 6) / 6,
        "hardswish": lambda x: x * hardtanh(x + 3, 0, 6) / 6,
    },
    functional,
)
