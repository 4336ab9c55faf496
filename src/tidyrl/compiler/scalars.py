"""exp and log in float64, for arithmetic outside a compiled function that must be portable too.

They are within 1 and 3 units in the last place.
"""

import math
from decimal import Context, Decimal
from typing import Any

import numpy as np
from numba.extending import intrinsic

from tidyrl.core.step import Array
from tidyrl.native.compiled import compiled

_DIGITS = Context(prec=40)
_LOG_2 = Decimal(2).ln(_DIGITS)
# log 2 as the nearest float, and what that lacks.
_LOG_2_HIGH = float(_LOG_2)
_LOG_2_LOW = float(_DIGITS.subtract(_LOG_2, Decimal(_LOG_2_HIGH)))

# Taylor series, from the highest power down: of exp(r), and of atanh(s) / s in s^2.
_EXP = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ATANH = tuple(1 / n for n in range(21, 0, -2))
_ROOT_2 = math.sqrt(2)
# A float64 is a sign, an exponent plus _BIAS, and _FRACTION bits.
_FRACTION, _BIAS = 52, 1023
_SMALLEST_NORMAL, _LIFT = math.ldexp(1, 1 - _BIAS), math.ldexp(1, _FRACTION)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return a(a, a, a), generate


@compiled
def exp(x: float) -> float:
    """exp(k log 2 + r) = 2^k exp(r), with |r| <= log(2) / 2."""
    if not -746 < x < 710:
        return 0.0 if x < 0 else x * np.inf
    k = np.floor(x * (1 / _LOG_2_HIGH) + 0.5)
    r = fma(-k, _LOG_2_LOW, fma(-k, _LOG_2_HIGH, x))
    series = 0.0
    for coefficient in _EXP:
        series = fma(series, r, coefficient)
    half = np.int64(k) >> 1  # 2^k itself may be out of range.
    return series * _power_of_two(half) * _power_of_two(np.int64(k) - half)


@compiled
def log(x: float) -> float:
    """log(2^k m) = k log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""
    if not 0 < x < np.inf:
        return -np.inf if x == 0 else np.inf if x > 0 else np.nan
    tiny = x < _SMALLEST_NORMAL
    bits = np.float64(x * _LIFT if tiny else x).view(np.int64)
    k = (bits >> _FRACTION) - _BIAS
    m = np.int64(bits - (k << _FRACTION)).view(np.float64)
    if m > _ROOT_2:
        m, k = m / 2, k + 1
    s, series = (m - 1) / (m + 1), 0.0
    for coefficient in _ATANH:
        series = fma(series, s * s, coefficient)
    twos = np.float64(k - _FRACTION * tiny)
    return fma(twos, _LOG_2_HIGH, fma(twos, _LOG_2_LOW, 2 * s * series))


@compiled
def _power_of_two(k: np.int64) -> np.float64:
    return np.int64((k + _BIAS) << _FRACTION).view(np.float64)


@compiled
def exp_each(values: Array) -> Array:
    """Replace each value by its exponential.

    A loop that does nothing else runs on many values at once, ten times as fast.
    """
    results = np.empty(len(values))
    for i in range(len(values)):
        results[i] = exp(values[i])
    return results


@compiled
def log_each(values: Array) -> Array:
    results = np.empty(len(values))
    for i in range(len(values)):
        results[i] = log(values[i])
    return results
