"""The rules of the game, compiled, over a batch of games held in one structured array.

docs/vacuum.md states the rules. Chance is spent when a game starts, on the placements and on
every move that the other robots will try, so the kernels hold no generator.
"""

from typing import Any

import numpy as np

from tidyrl.core.step import Array
from tidyrl.envs.vacuum.maps import FLOOR, SITE, square
from tidyrl.envs.vacuum.sight import BOARD, CLEAN, DIRTY, MOST, MOVES, OBSTACLE, RADIUS, SIGHT, VIEW
from tidyrl.native.compiled import compiled

LONGEST = 2000  # steps in an episode
PATROL = 10  # how far another robot strays from its spawn point
START_CLEARANCE = 5  # the player starts further than this from every spawn point

IDLE, RUNNING, FLAT, COLLISION, TIME_UP = range(5)

GAME = np.dtype(
    [
        ("sight", SIGHT),  # the public part of the state
        ("status", np.int64),
        # What happened on the last step.
        ("cleaned", np.bool_),
        ("blocked", np.bool_),
        ("charged", np.bool_),
        # Counts over the episode.
        ("charges", np.int64),
        ("blocked_moves", np.int64),
        ("charger_moves", np.int64),  # onto a charger's cell
        ("spawns", np.int64, (MOST, 2)),
        ("robot_moves", np.uint8, (LONGEST, MOST)),
        ("board", np.uint8, (BOARD, BOARD)),  # indexed [z, x]
    ],
    align=True,
)


def new_games(count: int) -> np.recarray:
    return np.zeros(count, GAME).view(np.recarray)


def start(
    games: np.recarray, row: int, layout: Array, settings: Any, rng: np.random.Generator
) -> None:
    """Set up a new game in one row. `settings` is a VacuumConfig without ranges."""
    board = np.where(layout >= FLOOR, DIRTY, OBSTACLE).astype(np.uint8)
    chargers = rng.permutation(np.argwhere(layout == SITE)[:, ::-1])[: settings.charger_count]
    for x, z in chargers:
        pad = board[square(x, z)]
        pad[pad == DIRTY] = CLEAN
    zs, xs = np.nonzero(board == DIRTY)
    player, *spawns = _place(xs, zs, settings.robot_count, rng)
    for x, z in (player, *spawns):
        board[z, x] = CLEAN

    games[row] = np.zeros((), GAME)
    game, sight = games[row], games.sight[row]
    game.status, game.board = RUNNING, board
    game.robot_moves = rng.integers(len(MOVES), size=(LONGEST, MOST), dtype=np.uint8)
    sight.x, sight.z = player
    sight.battery = sight.battery_max = settings.battery_max
    sight.max_step, sight.total_dirt = settings.max_step, len(xs)
    sight.charger_count, sight.robot_count = len(chargers), len(spawns)
    sight.chargers[: len(chargers)] = chargers
    sight.robots[: len(spawns)] = game.spawns[: len(spawns)] = np.reshape(spawns, (-1, 2))
    look(games, row)


def _place(xs: Array, zs: Array, robots: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """The player's start, then the spawn points of robots whose squares do not overlap."""
    places: list[tuple[int, int]] = []
    for clearance in [START_CLEARANCE] + [2 * PATROL] * robots:
        if len(xs):
            pick = rng.integers(len(xs))
            places.append((xs[pick], zs[pick]))
            far = np.maximum(abs(xs - xs[pick]), abs(zs - zs[pick])) > clearance
            xs, zs = xs[far], zs[far]
    return places


@compiled
def advance(games: np.recarray, actions: Array) -> None:
    """Play one step of every running game."""
    for row in range(len(games)):
        game = games[row]
        if game.status == RUNNING:
            _move_player(game, actions[row])
            _move_robots(game)
            game.sight.step += 1
            game.status = _status(game.sight)
            look(games, row)


@compiled
def lost_points(games: np.recarray) -> Array:
    """[config.LOSSES, N]: the steps that a failure forfeited, and those that cleaned nothing."""
    lost = np.empty((5, len(games)), np.int64)
    for row in range(len(games)):
        game, sight = games[row], games[row].sight
        forfeited = sight.max_step - sight.step
        lost[0, row] = forfeited if game.status == FLAT else 0
        lost[1, row] = forfeited if game.status == COLLISION else 0
        lost[2, row] = sight.step - sight.score - game.charger_moves - game.blocked_moves
        lost[3, row], lost[4, row] = game.charger_moves, game.blocked_moves
    return lost


@compiled
def look(games: np.recarray, row: int) -> None:
    """Copy the cells around the player into its sight."""
    board, sight = games[row].board, games[row].sight
    left, top = sight.x - RADIUS, sight.z - RADIUS
    for j in range(VIEW):
        for i in range(VIEW):
            inside = 0 <= left + i < BOARD and 0 <= top + j < BOARD
            sight.cells[j, i] = board[top + j, left + i] if inside else OBSTACLE


@compiled
def _move_player(game: np.record, action: int) -> None:
    sight = game.sight
    was_charging = _on_charger(sight)
    dx, dz = MOVES[action, 0], MOVES[action, 1]
    game.blocked = not _can_move(game, sight.x, sight.z, dx, dz)
    if not game.blocked:
        sight.x += dx
        sight.z += dz
    game.cleaned = game.board[sight.z, sight.x] == DIRTY
    game.board[sight.z, sight.x] = CLEAN
    charging = _on_charger(sight)
    game.charged = charging and not was_charging
    sight.battery = sight.battery_max if charging else sight.battery - 1
    sight.score += game.cleaned
    game.charges += game.charged
    game.blocked_moves += game.blocked
    game.charger_moves += charging and not game.blocked


@compiled
def _move_robots(game: np.record) -> None:
    robots = game.sight.robots
    for robot in range(game.sight.robot_count):
        move = game.robot_moves[game.sight.step, robot]
        x, z, dx, dz = robots[robot, 0], robots[robot, 1], MOVES[move, 0], MOVES[move, 1]
        if _within(game.spawns, robot, x + dx, z + dz, PATROL) and _can_move(game, x, z, dx, dz):
            robots[robot, 0], robots[robot, 1] = x + dx, z + dz
            game.board[z + dz, x + dx] = CLEAN


@compiled
def _status(sight: np.record) -> int:
    for robot in range(sight.robot_count):
        if _within(sight.robots, robot, sight.x, sight.z, 1):
            return COLLISION
    if sight.battery == 0:
        return FLAT
    return TIME_UP if sight.step >= sight.max_step else RUNNING


@compiled
def _on_charger(sight: np.record) -> bool:
    for charger in range(sight.charger_count):
        if _within(sight.chargers, charger, sight.x, sight.z, 1):
            return True
    return False


@compiled
def _within(points: Array, index: int, x: int, z: int, reach: int) -> bool:
    return abs(points[index, 0] - x) <= reach and abs(points[index, 1] - z) <= reach


@compiled
def _can_move(game: np.record, x: int, z: int, dx: int, dz: int) -> bool:
    """Whether the target is free, and a side cell too. A straight move is its own side cell."""
    return _free(game, x + dx, z + dz) and (_free(game, x + dx, z) or _free(game, x, z + dz))


@compiled
def _free(game: np.record, x: int, z: int) -> bool:
    return 0 <= x < BOARD and 0 <= z < BOARD and game.board[z, x] != OBSTACLE
