"""New tensors, random ones among them.

A random value is a hash of its own number and of the call's key, so it follows no order of work.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidyrl.compiler.differentiate import gradients
from tidyrl.compiler.graph import (
    DOUBLE,
    FLOAT,
    INT,
    Node,
    Operand,
    Shape,
    UnsupportedError,
    apply,
    broadcast,
    cast,
    constant,
    detach,
    equal,
    iota,
    promoted,
)
from tidyrl.compiler.movement import stack, unsqueeze
from tidyrl.compiler.noise import INCREMENT, MIXING
from tidyrl.compiler.operations.shapes import sizes
from tidyrl.compiler.operations.table import (
    OPERATIONS,
    TORCH_DTYPES,
    Operation,
    effects,
    rule,
    rules,
    state,
)
from tidyrl.compiler.reductions import first_highest


def filled(value: Operand, shape: Shape, dtype: np.dtype) -> Node:
    return broadcast(cast(value, dtype), shape)


def uniform(shape: Shape, dtype: np.dtype) -> Node:
    """Draw uniform numbers, never 0 or 1. The hash is SplitMix64, as in noise.py."""
    trace = effects.get()
    number = constant(trace.drawn, shape, INT)
    for axis in range(len(shape)):
        number += iota(shape, axis) * math.prod(shape[axis + 1 :])
    trace.drawn += math.prod(shape)
    z = trace.key + number * (INCREMENT - 2**64)
    for shift, factor in MIXING:
        z = (z ^ apply("shift_right", z, shift)) * (factor - 2**64)
    bits = np.finfo(dtype).nmant
    whole = cast(apply("shift_right", z, 64 - bits), np.dtype(f"i{dtype.itemsize}"))
    return (cast(whole, dtype) + 0.5) * 2.0**-bits


def normal(shape: Shape, dtype: np.dtype) -> Node:
    """Box and Muller's transform."""
    radius = apply("sqrt", apply("log", uniform(shape, dtype)) * -2)
    return radius * apply("cos", uniform(shape, dtype) * math.tau)


def _register_makers(name: str, make: Callable[[Shape, np.dtype], Node]) -> None:
    def new(*shape: Any, size: Any = None, dtype: np.dtype | None = None) -> Node:
        return make(sizes(shape or [size]), dtype or FLOAT)

    rule(name, torch)(new)
    rule(f"{name}_like", torch)(lambda x, *, dtype=None: make(x.shape, dtype or x.dtype))
    rule(f"new_{name}", Tensor)(lambda x, *shape, dtype=None: new(*shape, dtype=dtype or x.dtype))


_register_makers("zeros", partial(filled, 0))
_register_makers("empty", partial(filled, 0))
_register_makers("ones", partial(filled, 1))
_register_makers("rand", uniform)
_register_makers("randn", normal)


@rule("as_tensor", torch, kind="view")
def as_tensor(data: Any, dtype: np.dtype | None = None) -> Node:
    if isinstance(data, Node):
        return cast(data, dtype or data.dtype)
    if isinstance(data, int | float):
        return cast(data, dtype or promoted([data]))
    if isinstance(data, list | tuple) and any(isinstance(item, Node) for item in data):
        return detach(stack([as_tensor(item, dtype) for item in data], 0))
    return state(torch.tensor(data, dtype=dtype and TORCH_DTYPES[dtype]), is_constant=True)


@rule("arange", torch)
def arange(
    start: float = 0, end: float | None = None, step: float = 1, *, dtype: np.dtype | None = None
) -> Node:
    start, end = (0, start) if end is None else (start, end)
    values = start + step * np.arange(math.ceil((end - start) / step))
    return as_tensor(values, dtype or promoted([start, end, step]))


@rule("linspace", torch)
def linspace(start: float, end: float, steps: int, *, dtype: np.dtype | None = None) -> Node:
    shares = np.arange(steps) / max(steps - 1, 1)
    return as_tensor(start * (1 - shares) + end * shares, dtype or FLOAT)


@rule("randint", torch)
def randint(*span: Any, size: Any = None, dtype: np.dtype | None = None) -> Node:
    *_, low, high, size = (0, *span) if size is None else (0, *span, size)
    return cast(cast(uniform(tuple(size), DOUBLE) * (high - low), INT) + low, dtype or INT)


@rule("normal", torch)
def _normal(mean: Any, std: Any = 1.0, size: Any = None) -> Node:
    shape = size or np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in (mean, std)))
    return detach(normal(tuple(shape), promoted([mean, std, 1.0])) * std + mean)


@rule("bernoulli")
def bernoulli(x: Node, p: Operand | None = None) -> Node:
    return cast(uniform(x.shape, FLOAT) < (x if p is None else p), x.dtype)


@rule("multinomial")
def multinomial(weights: Node, num_samples: int, replacement: bool = False) -> Node:
    """Draw indices by their weights.

    The first of several exponential clocks to ring is each one in proportion to its rate.
    """
    if num_samples > 1 and not replacement:
        raise UnsupportedError("multinomial without replacement")
    shape = (*weights.shape[:-1], num_samples, weights.shape[-1])
    waits = -apply("log", uniform(shape, weights.dtype))
    return first_highest(unsqueeze(detach(weights), -2) / waits, -1)


@rule("grad", torch.autograd)
def grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> tuple[Node, ...]:
    if options["is_grads_batched"] or len(outputs) != 1 or not outputs[0].needs_gradient:
        raise UnsupportedError("a gradient of several results, or of one that has none")
    (weight,) = grad_outputs if isinstance(grad_outputs, list | tuple) else [grad_outputs]
    found = gradients(outputs[0] if weight is None else outputs[0] * detach(weight), inputs)
    return tuple(found if options["create_graph"] else map(detach, found))


rules(
    {
        "tensor": lambda data, dtype=None: detach(as_tensor(data, dtype)),
        "new_tensor": lambda x, data, dtype=None: detach(as_tensor(data, dtype or x.dtype)),
        "full": lambda size, fill_value, *, dtype=None: filled(
            fill_value, tuple(size), dtype or promoted([fill_value])
        ),
        "full_like": lambda x, fill_value, *, dtype=None: filled(
            fill_value, x.shape, dtype or x.dtype
        ),
        "new_full": lambda x, size, fill_value, *, dtype=None: filled(
            fill_value, tuple(size), dtype or x.dtype
        ),
        "eye": lambda n, *, dtype=None: cast(
            equal(iota((n, n), 0), iota((n, n), 1)), dtype or FLOAT
        ),
    }
)
_IN_PLACE: dict[str, Callable[..., Any]] = {
    "copy_": lambda x, source: source,
    "fill_": lambda x, value: value,
    "zero_": lambda x: 0,
    "normal_": lambda x, mean=0, std=1: normal(x.shape, x.dtype) * std + mean,
    "uniform_": lambda x, low=0, to=1: uniform(x.shape, x.dtype) * (to - low) + low,
    "exponential_": lambda x, lambd=1: -apply("log", uniform(x.shape, x.dtype)) / lambd,
}
for _name, _rule in _IN_PLACE.items():
    OPERATIONS[getattr(Tensor, _name)] = Operation(_rule, is_in_place=True)
