"""What the policy is told about each of the eight moves, and which of them it may take.

A feature module defines four things:

    MOVE_FEATURES    the names of the numbers that describe one move
    STATE_FEATURES   the names of those that all moves share
    MEMORY           a numpy dtype: what one agent remembers, all zeros when an episode starts
    observe(sights, memories, rows, moves, state, mask)

A sight is all that the agent may know: `x`, `z`, `battery`, `battery_max`, `score`, `step`,
`max_step`, `total_dirt`, `charger_count` and `robot_count`; `chargers` and `robots`, each [4, 2] as
(x, z); and `cells`, the 21x21 view as [z, x], with 0 for an obstacle, 1 clean and 2 dirty.

The Kaiwu export runs this very file, so it imports only numpy, and numba where that exists. To add
a feature, put its name in one of the lists, and its value at the same place in `_describe`.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array  # noqa: N812
from numpy import record as Row  # noqa: N812

try:
    from numba import config, njit, prange

    COMPILED = not config.DISABLE_JIT
except ImportError:
    COMPILED = False

# Plain Python reads memoryviews and tuples several times as fast as arrays.
compiled: Any = njit(cache=True) if COMPILED else lambda function: function
threaded: Any = njit(cache=True, parallel=True) if COMPILED else compiled
quick: Any = njit(inline="always")(lambda array: array) if COMPILED else memoryview
table: Any = np.array if COMPILED else tuple
# Compiled code reads an array faster at an index that cannot be negative.
unsigned: Any = np.uint32 if COMPILED else int

MOVE_FEATURES = (
    # Dirt
    "dirty",  # the move cleans a cell
    "pocket",  # how much connected dirt lies behind it
    "dirty_neighbours",
    "dirt_ahead",  # in a 7x7 square in that direction
    "toward_dirt",  # it starts a shortest way to plenty of dirt
    "visits",
    # The shape of the trail. A diagonal one can be crossed without wasting a step.
    "diagonal",
    "straight",  # it continues the last move
    "clean_sides",  # of the four cells beside the target
    "walls",  # of the eight around it
    # The shortest way to a charger
    "charger",  # it lands on one
    "home_change",
    # The route to a charger that prefers dirt
    "route_change",
    "route_waste",  # its clean cells, beyond those of the best move's route
    "route_slack",  # battery left at its end
    # Other robots
    "robot_distance",
    # The way onward, to a charger whose surroundings are not yet used up
    "onward_change",
)
STATE_FEATURES = (
    "dirt_distance",
    "battery",
    "home",  # battery needed to get home
    "slack",  # battery beyond that
    "urgency",  # rises to 1 as the slack runs out
    "guessing",  # no way home has been seen yet
    "best_route_waste",
    "best_route_slack",
    "time_left",
    "must_charge",  # the battery will not last the episode
    "last_charge",  # one more charge, made now, would
    "route_wear",  # how much the charger at the route's end has been used
    "onward",  # the cost of the way onward
)

# The remembered board has a wall around it, and is flat: cell = (z + 1) * SIDE + x + 1.
SIDE = 130
CELLS = SIDE * SIDE
RADIUS = 10  # of the view, and of the square that another robot keeps to
# The first three are the view's own codes. The last two have not been in view.
WALL, CLEAN, DIRTY, CHARGER, UNSEEN, LIKELY_WALL = range(6)
DX = table((1, 1, 0, -1, -1, -1, 0, 1))
DZ = table((0, -1, -1, -1, 0, 1, 1, 1))
STRIDE = table([DZ[move] * SIDE + DX[move] for move in range(8)])

# What entering each kind of cell costs on the three ways to a charger; 0 bars it.
HOME_COSTS = table((0, 1, 1, 1, 2, 15))
ROUTE_COSTS = table((0, 10, 1, 1, 2, 15))
ONWARD_COSTS = table((0, 5, 2, 2, 2, 15))
ROBOT_COSTS = table((10, 10, 10, 2, 1, 1, 1))  # more, by distance from another robot
WEAR_COST = 25  # more, for each use of a charger beyond those of the least used, up to three
WALL_RUN, WALL_REACH = 4, 15  # a wall this long at the view's edge is taken to go on this far
BUCKETS = 128  # more than any one cell costs
FAR = 30000
PLAN_BEYOND = 24  # planning stops this much further out than the agent
PLAN_EVERY = 8
PLAN_ONWARD_EVERY = 16
PLAN_IN_HASTE = 3  # once the slack is below HASTE
HASTE = 50

RESERVE = 16  # battery kept for detours
GUESS_RESERVE = 200  # and while the way home is a guess, as the dirt on that way is as good as any
POCKET_LIMIT = 24
PLENTY = 4  # dirty neighbours

MEMORY = np.dtype(
    [
        ("last_cell", np.int64),
        ("planned_at", np.int64),
        ("guessing", np.bool_),
        ("spawns", np.int64, (4, 2)),  # where the other robots were first seen
        ("wear", np.int64, (4,)),  # charges made at each charger
        ("onward_due", np.int64),
        ("known", np.uint8, (CELLS,)),
        ("visits", np.uint8, (CELLS,)),
        ("home", np.int16, (CELLS,)),  # cost from a cell to a charger, entering it included
        ("route", np.int16, (CELLS,)),
        ("onward", np.int16, (CELLS,)),
        ("home_move", np.uint8, (CELLS,)),  # the move that follows the way home
        ("route_move", np.uint8, (CELLS,)),
    ],
    align=True,
)


@compiled
def observe(
    sights: Array, memories: Array, rows: Array, moves: Array, state: Array, mask: Array
) -> None:
    """For each index in `rows`, update its memory and fill in its features and mask.

    `moves` is [N, 8, MOVE_FEATURES], `state` is [N, STATE_FEATURES] and `mask` is [N, 8].
    """
    for row in rows:
        sight, memory = sights[row], memories[row]
        here = _cell(sight.x, sight.z)
        _remember(sight, memory, here)
        if _plan_is_stale(sight, memory, here):
            _plan(sight, memory, here)
        _describe(sight, memory, here, moves[row], state[row])
        _allow(sight, memory, here, mask[row])
        memory.last_cell = here


@threaded
def observe_together(
    sights: Array,
    memories: Array,
    rows: Array,
    moves: Array,
    state: Array,
    mask: Array,
    threads: int,
) -> None:
    """The same on several threads. Remove this if `observe` comes to share anything among rows."""
    order = _dearest_first(sights, memories, rows)
    for share in prange(threads):
        observe(sights, memories, order[np.int64(share) :: threads].copy(), moves, state, mask)


@compiled
def _dearest_first(sights: Array, memories: Array, rows: Array) -> Array:
    """Planning is most of the work, and a guess has the most floor to search."""
    order, count = np.empty_like(rows), 0
    for cost in (2, 1, 0):
        for row in rows:
            sight, memory = sights[row], memories[row]
            if cost == _plan_is_old(sight, memory, _cell(sight.x, sight.z)) * (1 + memory.guessing):
                order[count], count = row, count + 1
    return order


# ---- The remembered map


@compiled
def _cell(x: int, z: int) -> int:
    return int((z + 1) * SIDE + x + 1)


@compiled
def _can_move(known: Array, cell: int, move: int) -> bool:
    return known[unsigned(cell + STRIDE[move])] != WALL and (
        known[unsigned(cell + DX[move])] != WALL or known[unsigned(cell + DZ[move] * SIDE)] != WALL
    )


@compiled
def _count_around(known: Array, cell: int, kind: int, every: int) -> int:
    """Among the eight neighbours, or with `every` = 2, the four at the sides."""
    count = 0
    for move in range(0, 8, every):
        count += known[unsigned(cell + STRIDE[move])] == kind
    return count


@compiled
def _remember(sight: Row, memory: Row, here: int) -> None:
    known, cells, x, z = quick(memory.known), quick(sight.cells), int(sight.x), int(sight.z)
    if not memory.last_cell:
        for line in range(1, SIDE - 1):
            memory.known[line * SIDE + 1 : (line + 1) * SIDE - 1] = UNSEEN
    for dz in range(max(-RADIUS, -z), min(RADIUS + 1, SIDE - 2 - z)):
        for dx in range(max(-RADIUS, -x), min(RADIUS + 1, SIDE - 2 - x)):
            known[unsigned(here + dz * SIDE + dx)] = cells[RADIUS + dz, unsigned(RADIUS + dx)]
    _extend_walls(known, cells, x, z)
    for robot in range(sight.robot_count):
        x, z = int(sight.robots[robot, 0]), int(sight.robots[robot, 1])
        known[_cell(x, z)] = CLEAN
        if not memory.last_cell:
            memory.spawns[robot, 0], memory.spawns[robot, 1] = x, z
    for charger in range(sight.charger_count):
        centre = _cell(sight.chargers[charger, 0], sight.chargers[charger, 1])
        known[centre] = CHARGER
        if not memory.last_cell:  # Another robot will use up the dirt around its own spawn point.
            for robot in range(sight.robot_count):
                spawn = _cell(memory.spawns[robot, 0], memory.spawns[robot, 1])
                memory.wear[charger] |= _apart(centre, spawn) <= RADIUS
        elif _apart(centre, here) <= 1 < _apart(centre, memory.last_cell):
            memory.wear[charger] += 1
            memory.onward_due = 0
        for stride in STRIDE:
            if known[centre + stride] != WALL:
                known[centre + stride] = CHARGER
    memory.visits[here] = min(int(memory.visits[here]) + 1, 8)


@compiled
def _extend_walls(known: Array, cells: Array, x: int, z: int) -> None:
    """A straight wall that leaves the view probably goes on, so a guess should go round it."""
    for move in range(0, 8, 2):
        dx, dz = DX[move], DZ[move]
        for side in range(-RADIUS, RADIUS + 1):
            edge_x, edge_z, run = RADIUS * dx + side * dz, RADIUS * dz + side * dx, 0
            while run < WALL_RUN and (
                cells[RADIUS + edge_z - run * dz, RADIUS + edge_x - run * dx] == WALL
            ):
                run += 1
            for beyond in range(1, WALL_REACH + 1 if run == WALL_RUN else 0):
                far_x, far_z = x + edge_x + beyond * dx, z + edge_z + beyond * dz
                if not (0 <= far_x < SIDE - 2 and 0 <= far_z < SIDE - 2):
                    break
                if known[_cell(far_x, far_z)] != UNSEEN:
                    break
                known[_cell(far_x, far_z)] = LIKELY_WALL


# ---- The ways to a charger


@compiled
def _plan_is_stale(sight: Row, memory: Row, here: int) -> bool:
    """The plan is old, the agent is at its edge, or a wall has turned up across it."""
    known, home, route = quick(memory.known), quick(memory.home), quick(memory.route)
    if _plan_is_old(sight, memory, here):
        return True
    for move in range(8):
        target = here + STRIDE[move]
        if _can_move(known, here, move) and max(home[target], route[target]) == FAR:
            return True
    return _follow(known, memory.home_move, here)[0] == FAR


@compiled
def _plan_is_old(sight: Row, memory: Row, here: int) -> bool:
    slack, age = sight.battery - memory.home[here], sight.step - memory.planned_at
    in_haste = memory.guessing or (_must_charge(sight) and slack < HASTE)
    return not memory.last_cell or age >= (PLAN_IN_HASTE if in_haste else PLAN_EVERY)


@compiled
def _must_charge(sight: Row) -> bool:
    return sight.battery <= sight.max_step - sight.step


@compiled
def _plan(sight: Row, memory: Row, here: int) -> None:
    """The way home is the first of these that the battery allows.

    Over seen floor around the robots; over seen floor past them; a guess through what is unseen.
    The route prefers the less used chargers, if the battery allows that.
    """
    board, robots, even = memory.known, _robot_costs(sight), np.zeros(4, np.int64)
    battery = sight.battery if _must_charge(sight) else FAR - 1
    for attempt in range(3):
        guess, extra = attempt == 2, np.zeros(CELLS, np.uint8) if attempt == 1 else robots
        _search(sight, board, even, HOME_COSTS, guess, extra, memory.home, memory.home_move)
        if _is_within(board, memory.home, memory.home_move, here, battery):
            break
    memory.guessing, memory.planned_at = guess, sight.step

    wear = WEAR_COST * np.minimum(memory.wear - memory.wear[: sight.charger_count].min(), 3)
    for starts in (wear, even):
        _search(sight, board, starts, ROUTE_COSTS, guess, robots, memory.route, memory.route_move)
        if _is_within(board, memory.route, memory.route_move, here, battery - RESERVE // 2):
            break
    if _must_charge(sight) and sight.step >= memory.onward_due:
        least_used, unused = np.where(wear > 0, FAR, 0), np.empty(CELLS, np.uint8)
        _search(sight, board, least_used, ONWARD_COSTS, True, robots, memory.onward, unused)
        memory.onward_due = sight.step + PLAN_ONWARD_EVERY


@compiled
def _is_within(board: Array, field: Array, way: Array, here: int, steps: int) -> bool:
    return field[here] < FAR and _follow(quick(board), way, here)[0] <= steps


@compiled
def _wear_at(sight: Row, memory: Row, cell: int) -> int:
    for charger in range(sight.charger_count):
        if _apart(cell, _cell(sight.chargers[charger, 0], sight.chargers[charger, 1])) <= 1:
            return int(memory.wear[charger])
    return 0


@compiled
def _robot_costs(sight: Row) -> Array:
    """Other robots are soft obstacles: the cells around them cost extra."""
    costs, reach = np.zeros(CELLS, np.uint8), len(ROBOT_COSTS) - 1
    cost = quick(costs)
    for robot in range(sight.robot_count):
        x, z = int(sight.robots[robot, 0]), int(sight.robots[robot, 1])
        for dz in range(max(-reach, -z), min(reach + 1, SIDE - 2 - z)):
            for dx in range(max(-reach, -x), min(reach + 1, SIDE - 2 - x)):
                cell = (z + dz + 1) * SIDE + x + dx + 1
                cost[cell] = max(cost[cell], ROBOT_COSTS[max(abs(dx), abs(dz))])
    return costs


@compiled
def _search(
    sight: Row,
    board: Array,
    starts: Array,
    costs: Array,
    guess: bool,
    robots: Array,
    field: Array,
    way: Array,
) -> None:
    """Dijkstra outward from the chargers, with a ring of linked lists for its queue.

    Each charger starts at its cost in `starts`. Only a `guess` enters cells never seen.
    A cost belongs to a cell and not to an edge, so the first way found to a cell is its best.
    """
    here = _cell(sight.x, sight.z)
    field.fill(FAR)
    known, extra, total, onward = quick(board), quick(robots), quick(field), quick(way)
    first, following = quick(np.zeros(BUCKETS, np.int32)), quick(np.empty(CELLS, np.int32))
    barred = LIKELY_WALL + 1 if guess else UNSEEN
    queued, unreached = 0, quick((board != WALL) & (board < barred))
    for charger in range(sight.charger_count):
        centre = _cell(sight.chargers[charger, 0], sight.chargers[charger, 1])
        for move in range(9):
            cell = centre + STRIDE[move] if move < 8 else centre
            if known[cell] == CHARGER and total[cell] == FAR and starts[charger] < FAR:
                total[cell] = 1 + extra[cell] + starts[charger]
                following[cell], first[total[cell]] = first[total[cell]], cell
                unreached[cell] = False
                queued += 1
    cost = 0
    while queued and cost < min(total[here] + PLAN_BEYOND, FAR - BUCKETS):
        cost += 1
        cell, first[cost % BUCKETS] = int(first[cost % BUCKETS]), 0
        while cell:
            for move in range(8):
                target = unsigned(cell + STRIDE[move])
                if unreached[target] and costs[known[target]] and _can_move(known, cell, move):
                    unreached[target] = False
                    reached = unsigned(cost + costs[known[target]] + extra[target])
                    total[target], onward[target] = reached, (move + 4) % 8
                    following[target] = first[reached % BUCKETS]
                    first[reached % BUCKETS] = target
                    queued += 1
            cell = int(following[unsigned(cell)])
            queued -= 1


@compiled
def _follow(known: Array, way: Array, cell: int) -> tuple[int, int, int]:
    """Walk a planned way over today's map: its steps (FAR if it is broken), clean cells and end."""
    onward = quick(way)
    steps = clean = 0
    while known[cell] != CHARGER:
        move = onward[cell]
        if steps == CELLS or not _can_move(known, cell, move):
            return FAR, clean, cell
        clean += known[cell] == CLEAN
        cell += STRIDE[move]
        steps += 1
    return steps, clean, cell


# ---- Dirt


@compiled
def _pockets(known: Array, here: int, marks: Array, queue: Array) -> Array:
    """For each move, the size of the piece of dirt that it enters, up to POCKET_LIMIT."""
    sizes = np.zeros(8, np.int64)
    for first_move in range(8):
        first, mark = here + STRIDE[first_move], first_move + 1
        if known[first] != DIRTY or marks[first]:
            sizes[first_move] = sizes[marks[first] - 1] if marks[first] else 0
            continue
        queue[0], marks[first] = first, mark
        done, size = 0, 1
        while done < size < POCKET_LIMIT:
            cell = int(queue[done])
            done += 1
            for move in range(8):
                target = cell + STRIDE[move]
                if (
                    known[target] == DIRTY
                    and marks[target] != mark
                    and _can_move(known, cell, move)
                ):
                    queue[size], marks[target] = target, mark
                    size += 1
        sizes[first_move] = min(size, POCKET_LIMIT)
    return sizes


@compiled
def _nearest_plenty(known: Array, here: int, queue: Array) -> tuple[int, int]:
    """Breadth-first search: the steps to it, and a bit for each move that starts that way."""
    first_moves = quick(np.zeros(CELLS, np.uint8))
    queue[0], first_moves[here] = here, 255
    done, size, distance, found = 0, 1, 0, 0
    while done < size and not found:
        distance += 1
        layer_end = size
        while done < layer_end:
            cell = int(queue[done])
            done += 1
            for move in range(8):
                target = cell + STRIDE[move]
                if not first_moves[target] and _can_move(known, cell, move):
                    bits = 1 << move if cell == here else int(first_moves[cell])
                    if known[target] >= UNSEEN or (
                        known[target] == DIRTY and _count_around(known, target, DIRTY, 1) >= PLENTY
                    ):
                        found |= bits
                    else:
                        queue[size], first_moves[target] = target, bits
                        size += 1
    return distance, found


@compiled
def _dirt_ahead(cells: Array, move: int) -> int:
    count, left, top = 0, RADIUS + 4 * DX[move] - 3, RADIUS + 4 * DZ[move] - 3
    for z in range(7):
        for x in range(7):
            count += cells[unsigned(top + z), unsigned(left + x)] == DIRTY
    return count


# ---- Other robots


@compiled
def _apart(first: int, second: int) -> int:
    return max(abs(first % SIDE - second % SIDE), abs(first // SIDE - second // SIDE))


@compiled
def _robot_moved(known: Array, robot: int, spawn: int, move: int) -> int:
    target = robot + STRIDE[move]
    return target if _can_move(known, robot, move) and _apart(target, spawn) <= RADIUS else robot


@compiled
def _hits(known: Array, cell: int, robot: int, spawn: int) -> int:
    """How many of a robot's eight moves would end the episode, with the agent at `cell`."""
    count = 0
    if _apart(cell, robot) <= 2:
        for move in range(8):
            count += _apart(cell, _robot_moved(known, robot, spawn, move)) <= 1
    return count


@compiled
def _peril(known: Array, cell: int, robot: int, spawn: int) -> int:
    """In 64ths: the chance of a collision now, or on the next step for want of a way out."""
    peril = 0
    if _apart(cell, robot) <= 3:
        for move in range(8):
            moved = _robot_moved(known, robot, spawn, move)
            fewest = 8
            for escape in range(8):
                if fewest and _apart(cell, moved) > 1 and _can_move(known, cell, escape):
                    fewest = min(fewest, _hits(known, cell + STRIDE[escape], moved, spawn))
            peril += fewest
    return peril


@compiled
def _nearest_robot(sight: Row, cell: int) -> int:
    nearest = FAR
    for robot in range(sight.robot_count):
        nearest = min(nearest, _apart(cell, _cell(sight.robots[robot, 0], sight.robots[robot, 1])))
    return nearest


# ---- The features and the mask


@compiled
def _scaled(value: int, limit: int) -> float:
    return max(-limit, min(value, limit)) / limit


@compiled
def _describe(sight: Row, memory: Row, here: int, moves: Array, state: Array) -> None:
    known, cells, battery = quick(memory.known), quick(sight.cells), int(sight.battery)
    must_charge, time_left = _must_charge(sight), int(sight.max_step - sight.step)
    queue = quick(np.empty(CELLS, np.int32))
    pockets = _pockets(known, here, quick(np.zeros(CELLS, np.uint8)), queue)
    dirt_distance, toward_dirt = _nearest_plenty(known, here, queue)

    steps, waste, best, route_end, onward = np.full(8, FAR), np.full(8, FAR), 0, here, FAR
    for move in range(8):
        if _can_move(known, here, move):
            steps[move], waste[move], end = _follow(known, memory.route_move, here + STRIDE[move])
            onward = min(onward, memory.onward[here + STRIDE[move]])
            if (waste[move], steps[move]) <= (waste[best], steps[best]):
                best, route_end = move, end
    home, route = int(memory.home[here]), int(memory.route[here + STRIDE[best]])

    moves.fill(0)
    for move in range(8):
        if not _can_move(known, here, move):
            continue
        target = here + STRIDE[move]
        features = (
            1.0 if known[target] == DIRTY else 0.0,
            pockets[move] / POCKET_LIMIT,
            _count_around(known, target, DIRTY, 1) / 8,
            _dirt_ahead(cells, move) / 49,
            1.0 if toward_dirt >> move & 1 else 0.0,
            _scaled(int(memory.visits[target]), 8),
            1.0 if move % 2 else 0.0,
            1.0 if here - memory.last_cell == STRIDE[move] else 0.0,
            _count_around(known, target, CLEAN, 2) / 4,
            _count_around(known, target, WALL, 1) / 8,
            1.0 if known[target] == CHARGER else 0.0,
            _scaled(int(memory.home[target]) - home, 2),
            _scaled(int(memory.route[target]) - route, 4),
            _scaled(waste[move] - waste[best], 3) if must_charge else 0.0,
            _scaled(battery - steps[move], 64) if must_charge else 1.0,
            _scaled(_nearest_robot(sight, target), 12),
            _scaled(int(memory.onward[target]) - onward, 6) if must_charge else 0.0,
        )
        for index in range(len(features)):
            moves[move, index] = features[index]

    slack = battery - home if must_charge else FAR
    summary = (
        _scaled(dirt_distance, 10),
        _scaled(battery, 200),
        _scaled(home, 100),
        _scaled(slack, 150),
        1 - _scaled(max(slack, 0), 48),
        1.0 if memory.guessing else 0.0,
        _scaled(waste[best], 16) if must_charge else 0.0,
        _scaled(battery - steps[best], 150) if must_charge else 1.0,
        _scaled(time_left, 400),
        1.0 if must_charge else 0.0,
        1.0 if must_charge and time_left - home < sight.battery_max else 0.0,
        _scaled(_wear_at(sight, memory, route_end), 3),
        _scaled(onward, 300),
    )
    for index in range(len(summary)):
        state[index] = summary[index]


@compiled
def _allow(sight: Row, memory: Row, here: int, mask: Array) -> None:
    """Allow the moves least likely to end the episode; of those, the ones that keep the reserve.

    Where none keeps it, only the moves that come nearest home are left.
    """
    known, battery, must_charge = quick(memory.known), int(sight.battery), _must_charge(sight)
    allowance = battery - (GUESS_RESERVE if memory.guessing else RESERVE)
    allowance = max(allowance, int(memory.home[here]) - 1) if must_charge else FAR
    risks = np.full(8, 1000 * FAR)
    for move in range(8):
        if not _can_move(known, here, move):
            continue
        target, peril = here + STRIDE[move], 0
        for index in range(sight.robot_count):
            robot = _cell(sight.robots[index, 0], sight.robots[index, 1])
            peril += _peril(
                known, target, robot, _cell(memory.spawns[index, 0], memory.spawns[index, 1])
            )
        home = int(memory.home[target])
        if (
            must_charge
            and home >= battery
            and _follow(known, memory.home_move, target)[0] >= battery
        ):
            peril += 64
        risks[move] = peril * FAR + max(home - allowance, 0)
    least = risks.min()
    for move in range(8):
        mask[move] = risks[move] == least
