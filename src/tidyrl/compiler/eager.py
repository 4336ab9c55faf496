"""What torch computes outside any compiled function: a model's first weights, and leaks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tidyrl.compiler.function import Compiler
from tidyrl.compiler.noise import FlatNoise
from tidyrl.compiler.operations.table import OPERATIONS, effects
from tidyrl.compiler.places import is_called_from, is_envs, name_of, place_of_call
from tidyrl.compiler.scalars import exp_each
from tidyrl.compiler.trace import QUESTIONS
from tidyrl.compiler.trees import flatten, map_tree
from tidyrl.native.compiled import compiled

# What rounds once at the most, and so alike on every CPU. So do their forms that work in place.
_EXACT_NAMES = """
abs add all amax amin any argmax argmin as_tensor bool cat ceil chunk clamp clip clone concat
constant contiguous copy cpu data data_ptr detach diag div double empty empty_like eq equal expand
expand_as eye fill flatten flip float floor full full_like gather ge grad grad_fn gt index_select
int is_leaf isfinite isinf isnan item le long lt masked_fill max maximum min minimum mT mul narrow
ne neg new_empty new_full new_ones new_tensor new_zeros nonzero numpy one_hot ones ones_like permute
randint random randperm ravel repeat requires_grad reshape select sign split square squeeze stack
stride sub T t tensor to tolist transpose tril triu unbind unsqueeze untyped_storage view view_as
where zero zeros zeros_like and array contains deepcopy format getitem iadd idiv imul index invert
isub iter itruediv or radd repr rmul rsub set setitem truediv backward_hooks
has_compatible_shallow_copy_type
parse_to is_contiguous is_tensor type type_as storage_offset relu len pad roll movedim unflatten
"""
_EXACT = QUESTIONS | frozenset(_EXACT_NAMES.split())


def is_exact(function: Any, args: Any, options: dict[str, Any]) -> bool:
    """Whether a torch function rounds alike on every CPU.

    With `alpha`, a sum is fused on some CPUs only. Whole numbers are never rounded.
    """
    if name_of(function).strip("_") in _EXACT or name_of(function) in _EXACT:
        return "alpha" not in options
    values: list[Any] = []
    flatten([args, options], values, [])
    is_whole = [isinstance(item, Tensor) and not item.is_floating_point() for item in values]
    return all(is_whole) and name_of(function) in (
        "arange",
        "sum",
        "cumsum",
        "argsort",
        "__floordiv__",
    )


class Leaks(TorchFunctionMode):
    """A block in which the first arithmetic that torch rounds becomes the compiler's `refusal`."""

    def __init__(self, compiler: Compiler) -> None:
        super().__init__()
        self.compiler = compiler

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_known = self.compiler.refusal or effects.get(None)
        if not (is_known or is_exact(function, args, kwargs) or is_envs()):
            self.compiler.refusal = (
                f"{name_of(function)} at {place_of_call()}, outside any compiled function"
            )
        return function(*args, **kwargs)


class _FirstWeights(TorchFunctionMode):
    """torch's initialisers with our own random numbers, and any other arithmetic compiled."""

    def __init__(self, compiler: Compiler, rng: np.random.Generator) -> None:
        super().__init__()
        self.compiler, self.rng, self.noise = compiler, rng, FlatNoise(rng)
        self.draws: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys((Tensor.uniform_, nn.init.uniform_), self.uniform),
            **dict.fromkeys((Tensor.normal_, nn.init.normal_), self.normal),
            nn.init.kaiming_uniform_: self.kaiming_uniform,
            torch.linalg.qr: _qr,
        }

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in self.draws and not kwargs.get("generator"):
            return self.draws[function](
                *args, **{k: v for k, v in kwargs.items() if k != "generator"}
            )
        # A forward pass is run here only to learn a shape.
        if is_exact(function, args, kwargs) or is_called_from(nn.Module._call_impl.__code__):
            return function(*args, **kwargs)
        own = Compiler()
        result = own.function(lambda: function(*args, **kwargs)).on_device()
        self.compiler.refusal = self.compiler.refusal or own.refusal
        if function in OPERATIONS and OPERATIONS[function].is_in_place:
            return args[0]
        return map_tree(
            lambda each: torch.from_numpy(each) if isinstance(each, np.ndarray) else each, result
        )

    def uniform(self, tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
        return _filled(tensor, a + (b - a) * self.rng.random(tensor.numel()))

    def normal(self, tensor: Tensor, mean: float = 0, std: float = 1) -> Tensor:
        return _filled(tensor, mean + std * self.noise.standard_normal((tensor.numel(),)))

    def kaiming_uniform(self, tensor: Tensor, a: float, mode: Any, nonlinearity: Any) -> Tensor:
        fan = tensor.numel() // max(tensor.shape[0 if mode == "fan_in" else 1], 1)
        bound = nn.init.calculate_gain(nonlinearity, a) * math.sqrt(3 / max(fan, 1))
        return self.uniform(tensor, -bound, bound)

    def truncated_normal(
        self, tensor: Tensor, mean: float, std: float, a: float, b: float, **_: Any
    ) -> Tensor:
        """Draw evenly between the bounds, and keep each draw in proportion to the density."""
        low, high = max((a - mean) / std, -8), min((b - mean) / std, 8)
        low, high = (low, high) if low < high else ((a - mean) / std, (b - mean) / std)
        peak, values = min(max(low, 0), high), np.zeros(0)
        while len(values) < tensor.numel():
            z = low + (high - low) * self.rng.random(tensor.numel() + 99)
            is_kept = self.rng.random(len(z)) < exp_each((peak * peak - z * z) / 2)
            values = np.append(values, z[is_kept])
        return _filled(tensor, mean + std * values[: tensor.numel()])


def _filled(tensor: Tensor, values: np.ndarray) -> Tensor:
    tensor.detach().copy_(torch.from_numpy(values).view(tensor.shape))
    return tensor


def _qr(matrix: Tensor) -> tuple[Tensor, Tensor]:
    q = np.array(matrix.detach().numpy(), float, order="C")
    r = np.zeros((q.shape[1], q.shape[1]))
    _gram_schmidt(q, r)
    return torch.from_numpy(q).to(matrix.dtype), torch.from_numpy(r).to(matrix.dtype)


@compiled
def _gram_schmidt(q: np.ndarray, r: np.ndarray) -> None:
    """Orthonormalise the columns of q in place. It has at least as many rows as columns."""
    rows, columns = q.shape
    for own in range(columns):
        for row in range(rows):
            factor, products, values = q[row, own], r[own, own:], q[row, own:]
            for later in range(columns - own):
                products[later] += factor * values[later]
        length = np.sqrt(r[own, own])
        for later in range(own, columns):
            r[own, later] /= length
        for row in range(rows):
            q[row, own] /= length
            factor, products, values = q[row, own], r[own, own + 1 :], q[row, own + 1 :]
            for later in range(columns - own - 1):
                values[later] -= factor * products[later]


@contextmanager
def first_weights(compiler: Compiler, rng: np.random.Generator) -> Iterator[None]:
    """Give the modules that are built in this block the same bytes on every CPU."""
    mode = _FirstWeights(compiler, rng)
    # torch offers no hook for this one, and its method differs between versions.
    with patch.object(nn.init, "_no_grad_trunc_normal_", mode.truncated_normal), mode:
        yield
