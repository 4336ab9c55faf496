"""Stages that copy between arrays that stay in place."""

from collections.abc import Callable, Mapping

import numpy as np

from tidyrl.core.step import Array
from tidyrl.native.calls import Call, bytes_of
from tidyrl.native.compiled import compiled
from tidyrl.native.counters import is_below
from tidyrl.native.routine import Stage, When

# A Tape has room for this many rows, or for as many steps of all rows.
_TAPE_ROWS, _TAPE_STEPS = 4096, 32


def copying(target: Array, source: Array) -> list[Stage]:
    """`target[...] = source`, for arrays of one shape."""
    assert target.shape == source.shape
    if not target.size:
        return []
    if target.dtype == source.dtype:
        target, source = (array.view(f"u{array.itemsize}") for array in (target, source))
    sizes, *strides = _joined_axes(target, source)
    if len(sizes) > 3:
        return [stage for pair in zip(target, source, strict=True) for stage in copying(*pair)]
    padding = 3 - len(sizes)
    views = (
        np.lib.stride_tricks.as_strided(array, [1] * padding + sizes, [0] * padding + steps)
        for array, steps in zip((target, source), strides, strict=True)
    )
    return [Call(_copy, *views, any_layout=True)]


def _joined_axes(target: Array, source: Array) -> tuple[list[int], list[int], list[int]]:
    """The sizes and both arrays' strides, with as few axes as will do, in the target's order."""
    axes: list[tuple[int, int, int]] = []
    given = zip(target.shape, target.strides, source.strides, strict=True)
    for size, ours, theirs in sorted(given, key=lambda axis: -axis[1]):
        if axes and axes[-1][1:] == (size * ours, size * theirs):
            size *= axes.pop()[0]
        if size > 1:
            axes.append((size, ours, theirs))
    return [a[0] for a in axes], [a[1] for a in axes], [a[2] for a in axes]


def storing(table: Array, time: Array, source: Array) -> list[Stage]:
    """`table[time[0]] = source`"""
    assert (table.dtype, table.shape[1:]) == (source.dtype, source.shape)
    return [Call(_store, bytes_of(table), time, bytes_of(source, 0))] if source.size else []


def scattering(table: Array, places: Array, source: Array) -> list[Stage]:
    """`table[places[row]] = source[row]`, for each row whose place is not negative."""
    assert (table.dtype, table.shape[1:]) == (source.dtype, source.shape[1:])
    return [Call(_scatter, bytes_of(table), places, bytes_of(source))] if source.size else []


def gathering(target: Array, places: Array, table: Array) -> list[Stage]:
    """`target[:] = table[places]`"""
    assert (table.dtype, table.shape[1:]) == (target.dtype, target.shape[1:])
    return [Call(_gather, bytes_of(target), places, bytes_of(table))] if target.size else []


def stretching(values: Array, scale: Array, shift: Array) -> list[Stage]:
    """`values[:] = values * scale + shift`, for each row."""
    return [Call(_stretch, values, scale, shift)]


class Tape:
    """Keeps the chosen rows of some arrays, each time that its `appending` stages run."""

    def __init__(
        self, columns: Mapping[str, Array], rows: Array, on_full: Callable[[], None] | None = None
    ) -> None:
        """Whenever a block is full, `on_full` may `take` it."""
        size = max(_TAPE_ROWS, _TAPE_STEPS * len(rows))
        self._latest = {n: np.zeros((size, *c.shape[1:]), c.dtype) for n, c in columns.items()}
        self._count, self._blocks = np.zeros(1, np.int64), list[dict[str, Array]]()
        places = np.zeros(len(rows), np.int64)
        self.appending: list[Stage] = [Call(_place, places, rows, self._count)]
        for name, column in columns.items():
            self.appending += scattering(self._latest[name], places, column)
        is_full = Call(is_below, np.array([size - len(rows)]), self._count)
        self.appending.append(When(is_full, [on_full or self._empty]))

    def _empty(self) -> None:
        if count := int(self._count[0]):
            self._blocks.append(
                {name: array[:count].copy() for name, array in self._latest.items()}
            )
            self._count[0] = 0

    def take(self) -> list[dict[str, Array]]:
        """All that was appended since the last call, in blocks."""
        self._empty()
        blocks, self._blocks = self._blocks, []
        return blocks


@compiled
def _place(places: Array, rows: Array, count: Array) -> None:
    for row in range(len(rows)):
        places[row] = count[0] if rows[row] else -1
        count[0] += rows[row]


@compiled
def _copy(target: Array, source: Array) -> None:
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            for k in range(target.shape[2]):
                target[i, j, k] = source[i, j, k]


@compiled
def _stretch(values: Array, scale: Array, shift: Array) -> None:
    for row in range(len(values)):
        for i in range(len(scale)):
            values[row, i] = values[row, i] * scale[i] + shift[i]


@compiled
def _store(table: Array, time: Array, source: Array) -> None:
    at = time[0]
    for i in range(len(source)):
        table[at, i] = source[i]


@compiled
def _scatter(table: Array, places: Array, source: Array) -> None:
    for row in range(len(places)):
        at = places[row]
        if at >= 0:
            for i in range(source.shape[1]):
                table[at, i] = source[row, i]


@compiled
def _gather(target: Array, places: Array, table: Array) -> None:
    for row in range(len(places)):
        at = places[row]
        for i in range(target.shape[1]):
            target[row, i] = table[at, i]
