"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tidyrl.compiler.graph import Node, UnsupportedError, apply, cast, detach, equal, iota, where
from tidyrl.compiler.movement import axis_of, narrow, reshape, select, squeeze, stack, unsqueeze
from tidyrl.compiler.operations.arithmetic import clamp, minimum, power
from tidyrl.compiler.operations.indexing import pick
from tidyrl.compiler.operations.table import rule, rules
from tidyrl.compiler.reductions import (
    Axes,
    any_true,
    axes_of,
    count_of,
    first_highest,
    highest,
    lowest,
    mean,
    reversed_order,
    total,
)

# These take time in the square of an axis's length, or a step for each of its elements.
_LONGEST = 256
_RESULTS: Any = torch.return_types


def _with_dtype(reduction: Callable[..., Node]) -> Callable[..., Node]:
    def reduce(
        x: Node, dim: Axes = None, keepdim: bool = False, *, dtype: np.dtype | None = None
    ) -> Node:
        result = reduction(cast(x, dtype or x.dtype), dim, keepdim)
        return cast(result, dtype or result.dtype)

    return reduce


@rule("var")
def variance(
    x: Node,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Node:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    centred = x - mean(x, dim, keep=True)
    freedom = count_of(x, dim) - (unbiased if correction is None else correction)
    return total(centred * centred, dim, keepdim) / max(freedom, 0)


def _root(squares: Node) -> Node:
    """A square root whose gradient at 0 is 0."""
    is_zero = equal(squares, 0)
    return where(is_zero, 0, apply("sqrt", where(is_zero, 1, squares)))


def vector_norm(
    x: Node, ord: Any = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    x = cast(x, dtype or x.dtype)
    if ord in (2, None, "fro"):
        return _root(total(x * x, dim, keepdim))
    if ord == math.inf:
        return highest(abs(x), dim, keepdim)
    if not 1 <= ord < math.inf:
        raise UnsupportedError(f"a norm of order {ord}")
    return power(total(power(abs(x), ord), dim, keepdim), 1 / ord)


@rule("norm", torch.linalg)
def _norm(x: Node, ord: Any = None, dim: Axes = None, keepdim: bool = False) -> Node:
    if ord not in (None, "fro") and len(axes_of(x, dim)) > 1:
        raise UnsupportedError(f"a matrix's norm of order {ord}")
    return vector_norm(x, ord, dim, keepdim)


@rule("normalize", functional)
def normalize(x: Node, p: float = 2, dim: Axes = 1, eps: float = 1e-12) -> Node:
    return x / clamp(vector_norm(x, p, dim, keepdim=True), eps)


@rule("logsumexp")
def logsumexp(x: Node, dim: Axes, keepdim: bool = False) -> Node:
    top = highest(detach(x), dim, keep=True)
    top = where(equal(abs(top), math.inf), 0, top)
    result = apply("log", total(apply("exp", x - top), dim, keep=True)) + top
    return result if keepdim else squeeze(result, axes_of(x, dim))


@rule("argmax")
def argmax(x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    if dim is None:
        return reshape(
            first_highest(reshape(detach(x), (-1,)), 0), (1,) * (x.ndim if keepdim else 0)
        )
    return first_highest(detach(x), dim, keepdim)


def _extreme(
    is_max: bool, x: Node, dim: Any = None, keepdim: bool = False, other: Any = None
) -> Any:
    if isinstance(other := dim if other is None else other, Node):
        return apply("maximum", x, other) if is_max else minimum(x, other)
    if dim is None:
        return highest(x) if is_max else lowest(x)
    index = argmax(x if is_max else reversed_order(x), dim, keepdim=True)
    pair = [
        result if keepdim else squeeze(result, [axis_of(x, dim)])
        for result in (pick(x, dim, index), index)
    ]
    return (_RESULTS.max if is_max else _RESULTS.min)(pair)


def _short(x: Node, dim: int) -> int:
    if x.shape[dim] > _LONGEST:
        raise UnsupportedError(f"an axis of more than {_LONGEST} elements")
    return axis_of(x, dim)


def _running(op: str, x: Node, dim: int) -> Node:
    x, results = x if x.dtype.kind == "f" else cast(x, np.dtype(np.int64)), list[Node]()
    for index in range(x.shape[_short(x, dim)]):
        term = select(x, dim, index)
        results.append(apply(op, results[-1], term) if results else term)
    return stack(results, dim)


@rule("sort")
def sort(x: Node, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Any:
    """Sort by ranking.

    An element's rank is the number of those that come before it. NaN counts as infinite.
    """
    axis, keys = _short(x, dim), detach(x)
    keys = where(equal(keys, keys), keys, math.inf) if x.dtype.kind == "f" else keys
    keys = reversed_order(keys) if descending else keys
    own, others = unsqueeze(keys, axis + 1), unsqueeze(keys, axis)
    ties = equal(others, own)
    rows, columns = iota(ties.shape, axis), iota(ties.shape, axis + 1)
    ranks = total((others < own) | (ties & (columns < rows)), axis + 1, keep=True)
    indices = total(where(equal(ranks, columns), rows, 0), axis)
    return _RESULTS.sort([pick(x, axis, indices), indices])


@rule("topk")
def topk(x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return _RESULTS.topk([narrow(result, dim, 0, k) for result in sort(x, dim, largest)])


rule("vector_norm", torch.linalg)(vector_norm)
rules(
    {
        "sum": _with_dtype(total),
        "mean": _with_dtype(mean),
        "amax": _with_dtype(highest),
        "amin": _with_dtype(lowest),
        "any": lambda x, dim=None, keepdim=False: any_true(x, dim, keepdim),
        "all": lambda x, dim=None, keepdim=False: ~any_true(equal(x, False), dim, keepdim),
        "std": lambda *arguments, **options: _root(variance(*arguments, **options)),
        "norm": lambda x, p=2, dim=None, keepdim=False, dtype=None: vector_norm(
            x, p, dim, keepdim, dtype
        ),
        "max": lambda *arguments, **options: _extreme(True, *arguments, **options),
        "min": lambda *arguments, **options: _extreme(False, *arguments, **options),
        "argmin": lambda x, dim=None, keepdim=False: argmax(reversed_order(x), dim, keepdim),
        "argsort": lambda *arguments, **options: sort(*arguments, **options).indices,
        "cumsum": lambda x, dim: _running("add", x, dim),
        "cumprod": lambda x, dim: _running("multiply", x, dim),
        "prod": lambda x, dim: select(_running("multiply", x, dim), dim, -1),
        "cosine_similarity": lambda x, other, dim=1, eps=1e-8: total(
            normalize(x, 2, dim, eps) * normalize(other, 2, dim, eps), dim
        ),
    }
)
