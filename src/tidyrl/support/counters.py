"""Small functions for a Routine's Calls. A count is an array of one whole number."""

from tidyrl.core.step import Array
from tidyrl.support.compiled import compiled


@compiled
def add(count: Array, amount: int) -> None:
    count[0] += amount


@compiled
def count_down(count: Array) -> bool:
    """Take 1 off, unless it is 0. Returns whether it did."""
    is_left = count[0] > 0
    count[0] -= is_left
    return is_left


@compiled
def is_below(count: Array, other: Array) -> bool:
    return count[0] < other[0]


@compiled
def is_any(flags: Array) -> bool:
    found = False
    for row in range(len(flags)):
        found |= flags[row]
    return found
