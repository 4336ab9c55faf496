"""exp, log, tanh and the like, written in operations that IEEE 754 defines to the last bit.

C libraries round these functions differently from one system to the next. Ours have no branch, so
they run on many values at once. Each is within a few units in the last place.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal

import numpy as np

from tidyrl.compiler.graph import (
    DOUBLE,
    FLOAT,
    Node,
    Operand,
    apply,
    cast,
    equal,
    node,
    where,
)

_DIGITS = Context(prec=40)
_LOG_2 = Decimal(2).ln(_DIGITS)
_PI = Decimal("3.141592653589793238462643383279502884197")
# tanh(x) = x P(x^2) / Q(x^2): a minimax fit, off by 2e-8 up to 9, where float32 rounds it to 1.
_TANH_P = (1, 0.133803144, 0.00349475453, 2.05960177e-5, 1.333796e-8)
_TANH_Q = (1, 0.467136318, 0.0258737776, 3.28429816e-4, 7.76941955e-7)
# erf(x) = tanh(x P(x^2)): a minimax fit, off by 1e-7 up to 4.
_ERF = [1.12837926, 0.102769273, -1.92294088e-4, -6.1947537e-4, 8.75534432e-5]
_ERF += [-5.65900304e-6, 1.4149524e-7]


def _fma(a: Operand, b: Operand, c: Operand) -> Node:
    return apply("fma", a, b, c)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Evaluate a polynomial, whose coefficients go from the lowest power up."""
    result = cast(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = _fma(result, x, coefficient)
    return result


def _within(x: Node, low: float, high: float) -> Node:
    """Clip to the bounds. NaN stays."""
    x = where(x > high, high, x)
    return where(x < low, low, x)


def _in_two(number: Decimal, dtype: np.dtype) -> tuple[float, float]:
    """Split a number into the nearest float, and what that lacks."""
    high = float(dtype.type(number))
    return high, float(_DIGITS.subtract(number, Decimal(high)))


def reinterpret(x: Node) -> Node:
    """A float's bits as an integer, or the other way round."""
    kind = "i" if x.dtype.kind == "f" else "f"
    return node("bits", [x], x.shape, np.dtype(f"{kind}{x.dtype.itemsize}"))


def exp(x: Node) -> Node:
    """exp(k log 2 + r) = 2^k exp(r). It is 0 near the subnormal numbers, which slow CPUs down."""
    info, (high, low) = np.finfo(x.dtype), _in_two(_LOG_2, x.dtype)
    lowest = (info.minexp + 2) * high
    inside = _within(x, lowest, (info.maxexp + 0.25) * high)
    # Beside this number only whole ones fit, so the sum's last bits are k.
    shift = 1.5 * 2**info.nmant
    shifted = _fma(inside, 1 / high, shift)
    k = shifted - shift
    r = _fma(k, -low, _fma(k, -high, inside))
    series = _polynomial(r, [2 / math.factorial(n) for n in range(8 if x.dtype == FLOAT else 14)])
    half_power = reinterpret((reinterpret(shifted) + (info.maxexp - 2)) * 2**info.nmant)
    return where(x < lowest, 0, series * half_power)


def log(x: Node) -> Node:
    """log(2^k m) = k log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""
    info, (high, low) = np.finfo(x.dtype), _in_two(_LOG_2, x.dtype)
    is_tiny = x < float(info.smallest_normal)
    bits = reinterpret(where(is_tiny, x * 2.0**info.nmant, x))
    lowest_m = int(np.array(math.sqrt(0.5), x.dtype).view(bits.dtype))
    exponent = (bits - lowest_m) & -(2**info.nmant)
    m = reinterpret(bits - exponent)
    k = cast(exponent, x.dtype) * 2.0**-info.nmant
    k = where(is_tiny, k - info.nmant, k)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / n for n in range(1, 10 if x.dtype == FLOAT else 22, 2)])
    result = _fma(k, high, _fma(k, low, s * series))
    return where(x > 0, where(x < math.inf, result, x), where(equal(x, 0), -math.inf, math.nan))


def log1p(x: Node) -> Node:
    """log(1 + x), scaled by x / (u - 1), which undoes the rounding of u = 1 + x."""
    u = x + 1
    return where(equal(u, 1) | equal(u, math.inf), x, log(u) * (x / (u - 1)))


def expm1(x: Node) -> Node:
    series = _polynomial(
        x, [1 / math.factorial(n) for n in range(1, 9 if x.dtype == FLOAT else 16)]
    )
    return where(abs(x) < 0.5, x * series, exp(x) - 1)


def tanh(x: Node) -> Node:
    if x.dtype == DOUBLE:
        grown = expm1(_within(x, -20, 20) * 2)
        return grown / (grown + 2)
    x = _within(x, -9, 9)
    return _within(x * _polynomial(x * x, _TANH_P) / _polynomial(x * x, _TANH_Q), -1, 1)


def erf(x: Node) -> Node:
    x = _within(x, -4, 4)
    return tanh(x * _polynomial(x * x, _ERF))


def _wave(x: Node, phase: float) -> Node:
    """sin(x + phase pi) = (-1)^k sin(r), for x + phase pi = k pi + r. It works in float64."""
    wide, (high, low) = cast(x, DOUBLE), _in_two(_PI, DOUBLE)
    k = apply("round", _fma(wide, 1 / high, phase))
    r = _fma(k - phase, -low, _fma(k - phase, -high, wide))
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7 if x.dtype == FLOAT else 11)]
    sine = r * _polynomial(r * r, terms)
    return cast(where(equal(apply("floor", k * 0.5), k * 0.5), sine, -sine), x.dtype)


def maximum(a: Node, b: Node) -> Node:
    """The larger of two values. NaN wins. CPUs differ in which zero their own instruction gives."""
    return where((a > b) | ~equal(a, a), a, b)


EXPANSIONS: dict[str, Callable[..., Node]] = {
    **{function.__name__: function for function in (exp, log, log1p, expm1, tanh, erf, maximum)},
    "sigmoid": lambda x: 1 / (exp(-x) + 1),
    "sin": lambda x: _wave(x, 0),
    "cos": lambda x: _wave(x, 0.5),
    "relu": lambda x: where(x < 0, 0, x),
    "copy": lambda x: x,
}
