"""Map files: one line per z and one character per x."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.step import Array
from tidyrl.envs.vacuum.sight import BOARD
from tidyrl.native.compiled import compiled

# A layout is a [z, x] array of indices into SYMBOLS.
SYMBOLS = "#.C"
WALL, FLOOR, SITE = range(3)

LARGEST_FILE = 2**20


def square(x: int, z: int) -> tuple[slice, slice]:
    """The 3x3 cells around a centre, as far as they are on the board."""
    return slice(max(z - 1, 0), z + 2), slice(max(x - 1, 0), x + 2)


def read_maps(names: Sequence[str]) -> Array:
    return np.stack([read_map(Path(os.path.expanduser(name))) for name in names])


def read_map(path: Path) -> Array:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot read this map: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: this is not UTF-8 text. Save the map as UTF-8.") from None
    if len(text) > LARGEST_FILE:
        raise UserError(f"{path}: over the 1 MiB limit. A map is {BOARD} lines of {BOARD} cells.")
    return parse_map(text, str(path))


def parse_map(text: str, name: str = "map") -> Array:
    """Read a map's text. Blank lines, and space around a line, are ignored."""
    stripped = (line.strip() for line in text.split("\n"))
    lines = {number: line for number, line in enumerate(stripped, start=1) if line}
    for number, line in lines.items():
        if unknown := [symbol for symbol in line if symbol not in SYMBOLS]:
            raise UserError(
                f"{name}, line {number}, column {line.index(unknown[0]) + 1}: unknown character "
                f"{unknown[0]!r}. Use # for an obstacle, . for floor and C for a charger."
            )
        if len(line) != BOARD:
            raise UserError(f"{name}, line {number}: wrong shape: {len(line)} cells, not {BOARD}.")
    numbers = list(lines)
    if len(lines) != BOARD:
        last = numbers[: BOARD + 1][-1] if lines else 1
        raise UserError(f"{name}, line {last}: wrong shape: {len(lines)} rows, not {BOARD}.")

    layout = np.array([[SYMBOLS.index(cell) for cell in line] for line in lines.values()], np.uint8)
    if not (layout == SITE).any():
        raise UserError(f"{name}: no charger on any line. Mark the centre of one with C.")
    if len(cut_off := np.argwhere((layout != WALL) & ~main_floor(layout))):
        z, x = cut_off[0]
        raise UserError(
            f"{name}, line {numbers[z]}, column {x + 1}: disconnected floor. "
            "Open a way to it, or fill it with #."
        )
    off_chargers = layout != WALL
    for z, x in np.argwhere(layout == SITE):
        off_chargers[square(x, z)] = False
    if not off_chargers.any():
        raise UserError(f"{name}: no floor to start on. Add some outside the 3x3 chargers.")
    return layout


def format_map(layout: Array) -> str:
    return "".join("".join(SYMBOLS[cell] for cell in row) + "\n" for row in layout)


def main_floor(layout: Array) -> Array:
    """Which cells belong to the largest connected piece of floor."""
    pieces = _label_pieces(np.pad(layout != WALL, 1))[1:-1, 1:-1]
    return pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()


@compiled
def _label_pieces(floor: Array) -> Array:
    """Number the pieces from 1. A diagonal needs a free side, so four neighbours are enough."""
    pieces = np.zeros(floor.shape, np.int64)
    count = 0
    for first_z, first_x in np.argwhere(floor):
        if pieces[first_z, first_x]:
            continue
        count += 1
        stack = [(first_z, first_x)]
        while stack:
            z, x = stack.pop()
            if floor[z, x] and not pieces[z, x]:
                pieces[z, x] = count
                stack.extend([(z + 1, x), (z - 1, x), (z, x + 1), (z, x - 1)])
    return pieces
