"""Random numbers with a stream for each row, so that a row's do not depend on any other row.

numpy's Gumbel and normal draws go through the C library's `log`, and these through our own.
"""

import math
from typing import Any

import numpy as np

from tidyrl.compiler.scalars import log
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.routine import Stage

# SplitMix64 (Steele, Lea and Flood, 2014), with Vigna's constants.
INCREMENT, MIXING = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_INCREMENT, _FIRST, _SECOND = np.uint64(INCREMENT), np.uint64(MIXING[0][1]), np.uint64(MIXING[1][1])
_GRID = 1 / 2**52


class RowNoise:
    """A random stream for each row.

    It draws as a numpy Generator does, in the shape [rows, width].
    """

    def __init__(self, rng: np.random.Generator, rows: int) -> None:
        self.states = rng.bit_generator.random_raw(rows)

    def gumbel(self, size: tuple[int, ...]) -> Array:
        _gumbel(self.states, values := np.empty(size))
        return values

    def standard_normal(self, size: tuple[int, ...], dtype: Any = np.float64) -> Array:
        _normal(self.states, values := np.empty(size, dtype))
        return values

    def drawing(self, gumbel: Array, normal: Array) -> list[Stage]:
        """Stages that fill these arrays with the next draws."""
        pairs = ((_gumbel, gumbel), (_normal, normal))
        return [Call(draw, self.states, values) for draw, values in pairs if values.size]

    def state_dict(self) -> State:
        return {"states": self.states.copy()}

    def load_state_dict(self, state: State) -> None:
        self.states[:] = state["states"]


class FlatNoise(RowNoise):
    """One stream, for batches of any size."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng, 1)

    def gumbel(self, size: tuple[int, ...]) -> Array:
        return super().gumbel((1, math.prod(size))).reshape(size)

    def standard_normal(self, size: tuple[int, ...], dtype: Any = np.float64) -> Array:
        return super().standard_normal((1, math.prod(size)), dtype).reshape(size)


@compiled
def _uniform(states: Array, row: int) -> float:
    """Draw a uniform number, which is never 0, 1/2 or 1."""
    states[row] += _INCREMENT
    z = states[row]
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return float(((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * _GRID


@compiled
def _gumbel(states: Array, values: Array) -> None:
    for row in range(len(states)):
        for i in range(values.shape[1]):
            values[row, i] = _uniform(states, row)
    flat = values.ravel()
    for _ in range(2):
        for i in range(len(flat)):
            flat[i] = -log(flat[i])


@compiled
def _normal(states: Array, values: Array) -> None:
    """Marsaglia's polar method: x sqrt(-2 log(s) / s), for (x, y) with s = x^2 + y^2 < 1."""
    for row in range(len(states)):
        for i in range(values.shape[1]):
            s = 1.0
            while s >= 1:
                x, y = 2 * _uniform(states, row) - 1, 2 * _uniform(states, row) - 1
                s = x * x + y * y
            values[row, i] = x * np.sqrt(-2 * log(s) / s)
