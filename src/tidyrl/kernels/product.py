"""Products of small matrices. BLAS spends a third of their time on rearranging them first."""

from typing import Any

import numpy as np

from tidyrl.core.step import Array
from tidyrl.kernels.lanes import WIDEST, load, multiply_add, store, zeros
from tidyrl.support.compiled import compiled, inlined

_HALF = max(WIDEST // 2, 16)


@compiled
def empty(rows: int, columns: int) -> Array:
    """A matrix that begins on a line of the cache, so that no load of its lanes spans two."""
    room = np.empty(rows * columns + 16, np.float32)
    start = -np.int64(room.ctypes.data) // 4 % 16
    return room[start : start + rows * columns].reshape(rows, columns)


@compiled
def multiply(out: Array, left: Array, right: Array, base: Array) -> None:
    """out = left @ right + base. `base` may be `out` itself, or one row for all."""
    multiply_some(out, left, right, base, None, None)


@compiled
def multiply_some(
    out: Array, left: Array, right: Array, base: Array, rows: Any, terms: Any
) -> None:
    """The same, for only these rows of `out`, and only these terms of each sum. None is all."""
    column, columns = 0, out.shape[1]
    while column + WIDEST <= columns:  # With a constant count, no lane needs masking.
        _strip(out, left, right, base, rows, terms, column, WIDEST, zeros(WIDEST))
        column += WIDEST
    if column + _HALF <= columns:
        _strip(out, left, right, base, rows, terms, column, _HALF, zeros(_HALF))
        column += _HALF
    while column < columns:
        _strip(out, left, right, base, rows, terms, column, columns - column, zeros(16))
        column += 16


@inlined
def _strip(
    out: Array,
    left: Array,
    right: Array,
    base: Array,
    rows: Any,
    terms: Any,
    column: int,
    count: int,
    zero: Any,
) -> None:
    """Six rows at a time, summed in registers. Past the matrix's end, its last row is repeated."""
    last, stride = (len(out) if rows is None else len(rows)) - 1, out.shape[1]
    base_stride = stride if len(base) > 1 else 0
    for first in range(0, last + 1, 6):
        a, b, c = first, min(first + 1, last), min(first + 2, last)
        d, e, f = min(first + 3, last), min(first + 4, last), min(first + 5, last)
        if rows is not None:
            a, b, c, d, e, f = rows[a], rows[b], rows[c], rows[d], rows[e], rows[f]
        sum_a = load(base, a * base_stride + column, count, zero)
        sum_b = load(base, b * base_stride + column, count, zero)
        sum_c = load(base, c * base_stride + column, count, zero)
        sum_d = load(base, d * base_stride + column, count, zero)
        sum_e = load(base, e * base_stride + column, count, zero)
        sum_f = load(base, f * base_stride + column, count, zero)
        for term in range(len(right) if terms is None else len(terms)):
            k = np.uint64(term if terms is None else terms[term])
            lanes = load(right, np.int64(k) * stride + column, count, zero)
            sum_a = multiply_add(left[np.uint64(a), k], lanes, sum_a)
            sum_b = multiply_add(left[np.uint64(b), k], lanes, sum_b)
            sum_c = multiply_add(left[np.uint64(c), k], lanes, sum_c)
            sum_d = multiply_add(left[np.uint64(d), k], lanes, sum_d)
            sum_e = multiply_add(left[np.uint64(e), k], lanes, sum_e)
            sum_f = multiply_add(left[np.uint64(f), k], lanes, sum_f)
        store(out, a * stride + column, count, sum_a)
        store(out, b * stride + column, count, sum_b)
        store(out, c * stride + column, count, sum_c)
        store(out, d * stride + column, count, sum_d)
        store(out, e * stride + column, count, sum_e)
        store(out, f * stride + column, count, sum_f)


@compiled
def add_rows(total: Array, rows: Array) -> None:
    """total += rows.sum(axis=0)"""
    zero = zeros(WIDEST)
    for column in range(0, len(total), WIDEST):
        count = len(total) - column
        lanes = load(total, column, count, zero)
        for row in range(len(rows)):
            values = load(rows, row * len(total) + column, count, zero)
            lanes = multiply_add(np.float32(1), values, lanes)
        store(total, column, count, lanes)
