"""The processes that share a run. training/distributed.py has more than one."""

from collections.abc import Callable
from functools import reduce
from operator import add
from signal import Signals
from typing import Any, TypeVar

Value = TypeVar("Value")


def share_of(count: int, rank: int, size: int) -> slice:
    """A rank's part of `count` things. That of rank 0 is never empty."""
    return slice(-(-count * rank // size), -(-count * (rank + 1) // size))


class Group:
    """The ranks that share a run. This base class is a group of one.

    One process. In a larger group, every rank makes the same calls in the same order.
    """

    rank, size = 0, 1

    def __init__(self, logical_world_size: int = 1) -> None:
        """It sums as a group of `logical_world_size` ranks would, and so can check their run."""
        self.logical_world_size = logical_world_size

    def prepare(self, config: Any) -> None:
        """Get ready for a run, once its settings are known."""

    def gather(self, value: Any, topic: str = "") -> list[Any]:
        """Collect each rank's value. Those of one topic should be of about one size."""
        return [value]

    def broadcast(self, value: Any = None, topic: str = "") -> Any:
        """Rank 0's value."""
        return self.gather(None if self.rank else value, topic)[0]

    def sum(self, term: Callable[[int], Value]) -> Value:
        """term(0) + term(1) + ..., added in that order. Each is a vector, from that rank."""
        return reduce(add, map(term, range(self.logical_world_size)))

    def pooled(self, signals: list[Signals]) -> list[Signals]:
        """Turn this process's stop signals into a list of anyone's, which is the same
        on all ranks.
        """
        return signals
