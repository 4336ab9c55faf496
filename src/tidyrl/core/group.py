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
    """One process. In a larger group, every rank makes the same calls in the same order."""

    rank, size = 0, 1

    def __init__(self, terms: int = 1) -> None:
        """With more `terms`, it sums as a group of that size would, and so can check its run."""
        self.terms = terms

    def prepare(self, config: Any) -> None:
        """Called once the run's settings are known."""

    def gather(self, value: Any, topic: str = "") -> list[Any]:
        """Each rank's value. Those of one topic should be of about one size."""
        return [value]

    def broadcast(self, value: Any = None, topic: str = "") -> Any:
        """Rank 0's value."""
        return self.gather(None if self.rank else value, topic)[0]

    def sum(self, term: Callable[[int], Value]) -> Value:
        """term(0) + term(1) + ..., added in that order. Each is a vector, from that rank."""
        return reduce(add, map(term, range(self.terms)))

    def pooled(self, signals: list[Signals]) -> list[Signals]:
        """From this process's stop signals, a list of anyone's that is the same on all ranks."""
        return signals
