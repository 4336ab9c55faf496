"""Seeded apartments in the manner of the official maps.

A square is cut into corridors and rooms. Some outer rooms are left out, which makes the outline
irregular. Neighbours get doors, walls get furniture, and each middle quadrant gets a charger.
Quirks make some maps harder than the official ones.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from tidyrl.core.seeding import Split, stream
from tidyrl.core.step import Array
from tidyrl.envs.vacuum.maps import FLOOR, SITE, WALL, main_floor, square
from tidyrl.envs.vacuum.sight import BOARD

FLOOR_CELLS = range(5700, 7901)  # as on the ten public maps
MARGIN = 9
NARROWEST_ROOM = 13
CLUTTER = 200  # small obstacles, strewn over the board
MIDDLE_HALVES = (slice(30, 58), slice(70, 98))


class Room(NamedTuple):
    z: range
    x: range
    corridor: bool = False

    @property
    def cells(self) -> tuple[slice, slice]:
        return slice(self.z.start, self.z.stop), slice(self.x.start, self.x.stop)

    def along(self, axis: int) -> range:
        return self.x if axis else self.z

    def cut(self, axis: int, span: range) -> "Room":
        return self._replace(x=span) if axis else self._replace(z=span)


class Quirks(NamedTuple):
    narrow_doors: bool = False
    clutter: bool = False
    far_chargers: bool = False  # anywhere by a wall, and not one in each middle quadrant
    few_chargers: bool = False


def generate_split(split: Split, count: int, variety: float = 0) -> Array:
    """The first `count` maps of a split. They depend on nothing but `variety`."""
    maps = []
    for index in range(count):
        chances = stream(0, f"{split} quirks", index).random(len(Quirks._fields))
        maps.append(generate(stream(0, f"{split} maps", index), Quirks(*chances < variety)))
    return np.stack(maps)


def generate(rng: np.random.Generator, quirks: Quirks) -> Array:
    while True:
        layout = _draft(rng, quirks)
        if np.count_nonzero(layout) in FLOOR_CELLS and _add_chargers(layout, rng, quirks):
            return layout


def _draft(rng: np.random.Generator, quirks: Quirks) -> Array:
    span = range(MARGIN, BOARD - MARGIN)
    rooms = _divide(Room(span, span), rng, depth=0)
    rooms = [room for room in rooms if not (_is_outer(room, span) and rng.random() < 0.15)]
    layout = np.full((BOARD, BOARD), WALL, np.uint8)
    for room in rooms:
        layout[room.cells] = FLOOR
        if not room.corridor:
            _furnish(layout[room.cells], rng)
    if quirks.clutter:
        for z, x, height, width in rng.integers([0, 0, 1, 1], [BOARD, BOARD, 4, 4], (CLUTTER, 4)):
            layout[z : z + height, x : x + width] = WALL
    _add_doors(layout, rooms, rng, (2, 4) if quirks.narrow_doors else (4, 8))
    layout[~main_floor(layout)] = WALL
    return layout


def _is_outer(room: Room, span: range) -> bool:
    return not room.corridor and any(span[0] in side or span[-1] in side for side in room[:2])


def _divide(room: Room, rng: np.random.Generator, depth: int) -> list[Room]:
    """Cut across the longer side, with a corridor at the first levels and a wall below them."""
    axis = int(len(room.x) + rng.integers(-8, 9) > len(room.z))
    span = room.along(axis)
    wall = int(rng.integers(1, 3))
    corridor = int(rng.integers(6, 12)) if depth < 2 and rng.random() < 0.75 else 0
    gap = corridor + 2 * wall if corridor else wall
    spare = len(span) - gap - 2 * NARROWEST_ROOM
    if spare < 0 or len(span) < rng.integers(28, 46):
        return [room]
    share = 0.2 + (0.8 - 0.2) * rng.random()  # `uniform` may round differently on another CPU.
    at = NARROWEST_ROOM + int(spare * share)
    halves = [room.cut(axis, span[:at]), room.cut(axis, span[at + gap :])]
    rooms = [part for half in halves for part in _divide(half, rng, depth + 1)]
    if corridor:
        rooms.append(room.cut(axis, span[at + wall : at + gap - wall])._replace(corridor=True))
    return rooms


def _furnish(room: Array, rng: np.random.Generator) -> None:
    """Add blocks against the walls, sometimes a cut corner, and sometimes a table in the open."""
    for _ in range(rng.integers(2, 7)):
        turned = np.rot90(room, int(rng.integers(4)))
        depth = rng.integers(2, max(3, turned.shape[0] * 2 // 5))
        length = rng.integers(3, max(4, turned.shape[1] * 3 // 5))
        at = rng.integers(turned.shape[1] - length + 1)
        turned[:depth, at : at + length] = WALL
    if rng.random() < 0.3:
        turned = np.rot90(room, int(rng.integers(4)))
        turned[np.indices(turned.shape).sum(axis=0) < rng.integers(3, 9)] = WALL
    if rng.random() < 0.4:
        z, x = rng.integers(4, np.array(room.shape) - 6)
        height, width = rng.integers(2, 8, size=2)
        room[z : z + height, x : x + width] = WALL


def _add_doors(
    layout: Array, rooms: list[Room], rng: np.random.Generator, widths: tuple[int, int]
) -> None:
    """Join all rooms, through corridors first, and add a few more doors to make loops."""
    pairs = list(combinations(range(len(rooms)), 2))
    rng.shuffle(pairs)
    pairs.sort(key=lambda pair: -sum(rooms[index].corridor for index in pair))
    group = np.arange(len(rooms))
    for a, b in pairs:
        wanted = group[a] != group[b] or rng.random() < 0.25
        if wanted and (door := _door_between(layout, rooms[a], rooms[b], rng, widths)):
            layout[door.cells] = FLOOR
            group[group == group[b]] = group[a]


def _door_between(
    layout: Array, a: Room, b: Room, rng: np.random.Generator, widths: tuple[int, int]
) -> Room | None:
    """An opening in a shared wall, with free floor on both sides."""
    for axis in (0, 1):
        first, second = sorted((a.along(axis), b.along(axis)), key=lambda span: span.start)
        if not 0 < second.start - first.stop <= 2:
            continue
        sides = layout.take(first[-1], axis) & layout.take(second[0], axis)
        shared = [at for at in a.along(1 - axis) if at in b.along(1 - axis) and sides[at]]
        width = int(rng.integers(*widths))
        starts = [
            at for at, end in zip(shared, shared[width - 1 :], strict=False) if end - at < width
        ]
        if starts:
            at = int(rng.choice(starts))
            return a.cut(axis, range(first.stop, second.start)).cut(1 - axis, range(at, at + width))
    return None


def _add_chargers(layout: Array, rng: np.random.Generator, quirks: Quirks) -> bool:
    """Add one site by a wall in each quadrant of the middle.

    Returns False if a quadrant has no place.
    """
    clear = _sums_around(layout != WALL, 1) == 9
    suitable = clear & (_sums_around(layout, 2) <= 20)
    quadrants = list(product([slice(None)] * 2 if quirks.far_chargers else MIDDLE_HALVES, repeat=2))
    chosen = rng.permutation(4)[: rng.integers(2, 4)] if quirks.few_chargers else range(4)
    for quadrant in (quadrants[index] for index in chosen):
        places = np.argwhere(suitable[quadrant])
        if not len(places):
            return False
        z, x = rng.choice(places)
        layout[quadrant][z, x], suitable[quadrant][square(x, z)] = SITE, False
    return True


def _sums_around(cells: Array, reach: int) -> Array:
    """The sum over the square about each cell."""
    padded, shifts = np.pad(cells.astype(np.uint8), reach), range(2 * reach + 1)
    strips = np.add.reduce([padded[shift : shift + BOARD] for shift in shifts])
    return np.add.reduce([strips[:, shift : shift + BOARD] for shift in shifts])
