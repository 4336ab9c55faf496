"""Pictures of maps and games, as RGB arrays."""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.envs.vacuum.maps import SITE, WALL, square
from tidyrl.envs.vacuum.sight import BOARD, DIRTY, OBSTACLE

_CELL_COLOURS = np.array([(45, 50, 62), (255, 255, 255), (205, 186, 150)], np.uint8)
_CHARGER, _ROBOT, _PLAYER = (0, 158, 115), (213, 60, 40), (0, 100, 220)
_ZOOM = 3


def draw_map(layout: Array) -> Array:
    picture = _CELL_COLOURS[np.where(layout == WALL, OBSTACLE, DIRTY)]
    _mark(picture, np.argwhere(layout == SITE)[:, ::-1], _CHARGER)
    return picture


def draw_game(game: np.record) -> Array:
    """The board, with bars for the battery (green) and the score (blue) below it."""
    sight = game.sight
    picture = _CELL_COLOURS.take(np.pad(game.board, ((0, 7), (0, 0))), axis=0)
    _mark(picture, sight.chargers[: sight.charger_count], _CHARGER)
    _mark(picture, sight.robots[: sight.robot_count], _ROBOT)
    _mark(picture, np.array([[sight.x, sight.z]]), _PLAYER)
    picture[BOARD + 1 : BOARD + 3, : BOARD * sight.battery // sight.battery_max] = _CHARGER
    picture[BOARD + 4 : BOARD + 6, : BOARD * sight.score // sight.max_step] = _PLAYER
    return picture.repeat(_ZOOM, axis=1).repeat(_ZOOM, axis=0)


def _mark(picture: Array, centres: Array, colour: tuple[int, int, int]) -> None:
    for x, z in centres:
        picture[square(x, z)] = colour
