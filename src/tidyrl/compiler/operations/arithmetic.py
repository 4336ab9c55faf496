"""Element-wise arithmetic, comparisons and products."""

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidyrl.compiler.graph import (
    BOOL,
    FLOAT,
    Node,
    Operand,
    UnsupportedError,
    apply,
    broadcast,
    cast,
    detach,
    equal,
    promoted,
    where,
)
from tidyrl.compiler.movement import arrange, unsqueeze
from tidyrl.compiler.operations.table import rule, rules
from tidyrl.compiler.reductions import linear, matmul, reversed_order, total


def as_float(x: Node) -> Node:
    return x if x.dtype.kind == "f" else cast(x, FLOAT)


def floor(x: Node) -> Node:
    return apply("floor", x) if x.dtype.kind == "f" else x


def sign(x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@rule("abs absolute __abs__")
def absolute(x: Node) -> Node:
    return abs(x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def _scaled(x: Operand, factor: Operand) -> Any:
    return x if factor == 1 else factor * x


@rule("floor_divide __floordiv__")
def floor_divide(x: Node, other: Operand) -> Node:
    if promoted([x, other]).kind == "f":
        return floor(x / other)
    if isinstance(other, Node) or other <= 0:
        raise UnsupportedError("a whole-number division, other than by a positive Python number")
    return where(x < 0, ~apply("quotient", ~x, other), apply("quotient", x, other))


@rule("div divide true_divide __truediv__")
def divide(x: Any, other: Operand, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode == "trunc":
        raise UnsupportedError("rounding_mode='trunc'")
    return floor_divide(x, other) if rounding_mode else apply("divide", x, other)


@rule("pow __pow__")
def power(x: Operand, exponent: Operand) -> Node:
    if isinstance(x, Node) and not isinstance(exponent, Node):
        x = cast(x, promoted([x, exponent]))
        if exponent < 0:
            return 1 / power(x, -exponent)
        if exponent == 0.5:
            return apply("sqrt", x)
        if exponent in range(17):
            return reduce(operator.mul, [x] * int(exponent), broadcast(cast(1, x.dtype), x.shape))
    if (dtype := promoted([x, exponent])).kind != "f":
        raise UnsupportedError("a power of whole numbers")
    x, exponent = cast(x, dtype), cast(exponent, dtype)
    is_zero, is_whole = equal(x, 0), equal(floor(exponent), exponent)
    size = apply("exp", exponent * apply("log", where(is_zero, 1, abs(x))))
    is_even = equal(floor(exponent / 2) * 2, exponent)
    signed = where(x < 0, where(is_whole, where(is_even, size, -size), math.nan), size)
    at_zero = where(exponent > 0, 0, where(exponent < 0, math.inf, cast(1, dtype)))
    return where(is_zero, at_zero, signed)


@rule("minimum")
def minimum(x: Node, other: Node) -> Node:
    x, other = (cast(operand, promoted([x, other])) for operand in (x, other))
    return reversed_order(apply("maximum", reversed_order(x), reversed_order(other)))


@rule("clamp clip")
def clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


@rule("nan_to_num")
def nan_to_num(x: Node, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Node:
    largest = float(np.finfo(x.dtype).max)
    x = where(
        equal(x, math.inf), largest if posinf is None else posinf, where(equal(x, x), x, nan or 0)
    )
    return where(equal(x, -math.inf), -largest if neginf is None else neginf, x)


@rule("logaddexp")
def logaddexp(x: Node, other: Node) -> Node:
    higher = apply("maximum", x, other)
    gap = where(equal(x, other), 0, -abs(x - other))
    return higher + apply("log1p", apply("exp", gap))


@rule("einsum")
def einsum(equation: str, *operands: Any) -> Node:
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, letters = given.split(","), list(dict.fromkeys(wanted + given.replace(",", "")))
    if "." in equation or not arrow or any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError(f"einsum({equation!r})")
    factors = (
        arrange(operand, [term.index(letter) if letter in term else None for letter in letters])
        for operand, term in zip(operands, terms, strict=True)
    )
    result = reduce(operator.mul, factors)
    return total(result, range(len(wanted), len(letters))) if letters[len(wanted) :] else result


def _logical(op: str) -> Any:
    return lambda x, other: apply(op, cast(x, BOOL), cast(other, BOOL))


for _name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos", "erf"):
    rule(_name)(partial(apply, _name))

rules(
    {
        "add __add__ __radd__": lambda x, other, *, alpha=1: x + _scaled(other, alpha),
        "sub subtract __sub__": lambda x, other, *, alpha=1: x - _scaled(other, alpha),
        "rsub __rsub__": lambda x, other: other - x,
        "mul multiply __mul__ __rmul__": lambda x, other: x * other,
        "__rdiv__ __rtruediv__": lambda x, other: other / x,
        "__rpow__": lambda x, other: power(other, x),
        "remainder __mod__": lambda x, other: x - detach(floor_divide(x, other)) * other,
        "neg negative __neg__": operator.neg,
        "square": lambda x: x * x,
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / apply("sqrt", x),
        "log2": lambda x: apply("log", x) * 1.4426950408889634,
        "log10": lambda x: apply("log", x) * 0.4342944819032518,
        "atanh arctanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) * 0.5,
        "xlogy": lambda x, other: x * apply("log", where(equal(x, 0) & (other <= 0), 1, other)),
        "sign sgn": sign,
        "floor": floor,
        "ceil": lambda x: -floor(-x),
        "trunc": lambda x: sign(x) * floor(absolute(x)),
        "round": lambda x: apply("round", x) if x.dtype.kind == "f" else x,
        "maximum": lambda x, other: apply("maximum", x, other),
        "clamp_min": lambda x, min: clamp(x, min),
        "clamp_max": lambda x, max: clamp(x, None, max),
        "lerp": lambda x, end, weight: x + weight * (end - x),
        "addcmul": lambda x, a, b, *, value=1: x + _scaled(a, value) * b,
        "addcdiv": lambda x, a, b, *, value=1: x + _scaled(a, value) / b,
        "masked_fill": lambda x, mask, value: where(mask, cast(value, x.dtype), x),
        "lt less __lt__": lambda x, other: x < other,
        "le less_equal __le__": lambda x, other: x <= other,
        "gt greater __gt__": lambda x, other: x > other,
        "ge greater_equal __ge__": lambda x, other: x >= other,
        "eq __eq__": equal,
        "ne not_equal __ne__": lambda x, other: ~equal(x, other),
        "isnan": lambda x: ~equal(x, x),
        "isinf": lambda x: equal(absolute(x), math.inf),
        "isfinite": lambda x: absolute(x) < math.inf,
        "bitwise_and __and__ __rand__": operator.and_,
        "bitwise_or __or__ __ror__": operator.or_,
        "bitwise_xor __xor__ __rxor__": operator.xor,
        "bitwise_not __invert__": operator.invert,
        "logical_not": lambda x: ~cast(x, BOOL),
        **{f"logical_{op}": _logical(op) for op in ("and", "or", "xor")},
        "matmul mm bmm mv dot __matmul__": matmul,
        "__rmatmul__": lambda x, other: matmul(other, x),
        "addmm baddbmm": lambda x, a, b, *, beta=1, alpha=1: (
            _scaled(x, beta) + _scaled(matmul(a, b), alpha)
        ),
        "outer": lambda x, other: unsqueeze(x, 1) * other,
    }
)
rule("where", torch)(where)
rule("where", Tensor)(lambda x, condition, other: where(condition, x, other))
rule("linear", functional)(linear)
