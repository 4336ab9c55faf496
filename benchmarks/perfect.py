"""Perfect tic-tac-toe, by minimax. Among equally good moves it draws one."""

from functools import cache

import numpy as np

LINES = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}]


@cache
def values(own: frozenset, other: frozenset) -> dict[int, int]:
    """Of each free square, for the side that is to move."""
    return {
        square: 1
        if any(line <= own | {square} for line in LINES)
        else -max(values(other, own | {square}).values(), default=0)
        for square in set(range(9)) - own - other
    }


def play(observation: dict, mask: np.ndarray, rng: np.random.Generator | None = None) -> int:
    planes = observation["observation"].reshape(9, 2).T
    known = values(*(frozenset(np.flatnonzero(plane).tolist()) for plane in planes))
    return rng.choice(sorted(move for move in known if known[move] == max(known.values())))
