"""A short hash of each turn of the env and of the policy, to tell which first went another way."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

import numpy as np

from tidyrl.core.step import Array
from tidyrl.native.calls import Call, bytes_of
from tidyrl.native.compiled import compiled
from tidyrl.native.routine import Stage, When

# What a Trace's state holds.
_HASH, _TURNS, _IS_PAUSED = range(3)
_BLOCK, _ONES = 16_384, 0xFFFFFFFF


class Turns(NamedTuple):
    """The hashes of a trace, turn by turn.

    The env has the even turns, and the policy the odd ones.
    """

    hashes: bytes  # two bytes for each turn, of all that has happened up to it
    steps: Array

    def first_difference(self, hashes: bytes) -> tuple[bool, int] | None:
        """Whether the first turn that is not as in `hashes` is the env's, and its step."""
        ours, theirs = (np.frombuffer(raw, "<u2") for raw in (self.hashes, hashes))
        shared = min(len(ours), len(theirs))
        turns = np.flatnonzero(ours[:shared] != theirs[:shared]).tolist()
        return (turns[0] % 2 == 0, int(self.steps[turns[0]])) if turns else None


class Trace:
    """A running hash of an env's output and a policy's actions: zlib's CRC-32 of all
    bytes so far.
    """

    def __init__(self) -> None:
        self._state = np.zeros(3, np.int64)
        # The step and the hash of each turn: the latest ones, and those before them in blocks.
        self._latest, self._earlier = np.zeros((_BLOCK, 2), np.int64), list[Array]()
        self.clear()

    @property
    def hash(self) -> int:
        return int(self._state[_HASH])

    def clear(self) -> None:
        self._state[_HASH], self._state[_TURNS] = 0, 1
        self._latest[0], self._earlier = 0, []

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._state[_IS_PAUSED] = self.hash, True
        try:
            yield
        finally:
            self._state[_HASH], self._state[_IS_PAUSED] = before, False

    def add(self, arrays: Iterable[Array]) -> None:
        for array in arrays:
            self._state[_HASH] = crc32(array.tobytes(), self.hash)

    def adding(self, arrays: Iterable[Array], rows: Array | None = None) -> list[Stage]:
        """Stages that add these arrays' bytes, or only those of the chosen rows."""
        if rows is None:
            arrays, rows = (array[None] for array in arrays), np.ones(1, bool)
        return [Call(_add, self._state, bytes_of(a), rows, _CRC_TABLES) for a in arrays if a.size]

    def acting(self, step: Array) -> Stage:
        """The stage that ends the policy's turn, and opens the env's next one."""
        return When(Call(_end_policys_turn, self._state, self._latest, step), [self._make_room])

    def seeing(self, step: Array) -> Stage:
        """The stage that notes the hash as that of the env's turn, which a reset may prolong."""
        return Call(_note_envs_turn, self._state, self._latest, step)

    def _make_room(self) -> None:
        self._earlier.append(self._latest[: self._state[_TURNS] - 1].copy())
        self._state[_TURNS] = 1

    def take(self) -> Turns:
        """Take the turns since it was last cleared, and clear it."""
        steps, hashes = np.concatenate([*self._earlier, self._latest[: self._state[_TURNS]]]).T
        self.clear()
        return Turns(hashes.astype("<u2").tobytes() if len(hashes) > 1 else b"", steps)


def _crc_tables() -> Array:
    """[k, byte]: what a byte adds to the hash if k more follow it. So eight go in at a time."""
    return np.array(
        [[crc32(bytes([byte, *[0] * k]), _ONES) ^ _ONES for byte in range(256)] for k in range(8)],
        np.uint32,
    )


_CRC_TABLES = _crc_tables()


@compiled
def _add(state: Array, data: Array, rows: Array, tables: Array) -> None:
    crc, width = np.uint32(state[_HASH] ^ _ONES), data.shape[1]
    for row in range(len(rows)):
        if rows[row]:
            for block in range(width // 8):
                following = np.uint32(0)
                for k in range(8):
                    byte = data[row, np.uint64(8 * block + k)] ^ np.uint8(
                        np.uint64(crc) >> np.uint64(8 * k)
                    )
                    following = np.uint32(following ^ tables[7 - k, np.uint8(byte)])
                crc = following
            for at in range(width - width % 8, width):
                crc = np.uint32(tables[0, np.uint8(data[row, at] ^ crc)] ^ (crc >> 8))
    state[_HASH] = crc ^ _ONES


@compiled
def _end_policys_turn(state: Array, turns: Array, step: Array) -> bool:
    """End the policy's turn. Returns whether the block is full."""
    if not state[_IS_PAUSED]:
        turns[state[_TURNS], 0], turns[state[_TURNS], 1] = step[0], state[_HASH]
        state[_TURNS] += 2
    return state[_TURNS] + 2 > len(turns)


@compiled
def _note_envs_turn(state: Array, turns: Array, step: Array) -> None:
    if not state[_IS_PAUSED]:
        turns[state[_TURNS] - 1, 0], turns[state[_TURNS] - 1, 1] = step[0], state[_HASH]
