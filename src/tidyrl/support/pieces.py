"""Large state, such as a replay buffer, in pieces that a run's checkpoints share.

A piece is a file of arrays that is named by its hash. So a checkpoint writes only those that are
new, and a state that names its pieces vouches for what they hold.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tidyrl.core.step import Array


class Piece:
    """Arrays that no longer change. It holds no copy of them, but a way to `read` them."""

    def __init__(self, read: Callable[[], dict[str, Array]], sha256: str | None = None) -> None:
        """The hash is known once it has been stored."""
        self.read, self.sha256 = read, sha256
        # The size and the times of its file, when that was last known to be whole.
        self.stat: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another rank needs the arrays themselves."""
        return Piece, (self.read().copy, self.sha256)


def piece_file(folder: Path, sha256: str) -> Path:
    return folder / f"{sha256}.safetensors"
