"""Finding a number that outlives an env's `reset`, and changes its episodes."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.envs.probe import trace, tracing

# How many episodes are begun, to see which numbers move.
GLIMPSES = 8
# A counter is moved on this many times as far as it has gone in those.
FAST_FORWARD = 10_000
# For any other number: how many episodes may be begun with each value of it, and for how long.
TRIALS, SECONDS = 100, 0.5


class _Number(NamedTuple):
    holder: Any
    name: str
    values: list[Any]  # after each reset


def kept_number(env: Env) -> str | None:
    """Name a number that survives reset and changes episodes. A harmless one is not reported."""
    numbers: dict[tuple[int, str], _Number] = {}
    for episode in range(GLIMPSES):
        _glimpse(env, episode)
        env.reset(np.ones(1, bool), np.zeros(1, np.int64))
        for holder, name, value in _numbers_in(env):
            numbers.setdefault((id(holder), name), _Number(holder, name, [])).values.append(value)
    moving = [value for value in numbers.values() if np.ptp(np.array(value.values, float)) > 0]
    if not moving or (seen := trace(env)) != trace(env):
        return None
    deadline = perf_counter() + SECONDS
    for number in moving:
        # Another value may be out of range, as for an index, and that proves nothing.
        with suppress(Exception):
            if _matters(number, env, seen, deadline):
                owner = getattr(number.holder, "__name__", type(number.holder).__name__)
                return f"{owner}.{number.name}"
    return None


def _matters(number: _Number, env: Env, seen: list[int], deadline: float) -> bool:
    holder, name, values = number
    before = getattr(holder, name)
    try:
        if values in (sorted(values), sorted(values, reverse=True)):  # A curriculum may act late.
            setattr(holder, name, before + (values[-1] - values[0]) * FAST_FORWARD)
            return trace(env) != seen
        for episode in range(TRIALS):  # It may matter only now and then, as a sticky action does.
            glimpses = set()
            for value in sorted(set(values)):
                setattr(holder, name, value)
                glimpses.add(_glimpse(env, episode))
            if len(glimpses) > 1 or perf_counter() > deadline:
                return len(glimpses) > 1
        return False
    finally:
        setattr(holder, name, before)


def _glimpse(env: Env, episode: int) -> tuple[int, ...]:
    """Play a reset and the first two steps."""
    return tuple(islice(tracing(env, episode), 3))


def _numbers_in(env: Env) -> Iterator[tuple[Any, str, Any]]:
    """The numbers in the env, its wrappers, their classes, and the objects of their package that
    they hold.
    """
    own = [layer for layer in layers(env) if _package(layer) not in ("tidyrl", "gymnasium")]
    held = [v for layer in own for v in vars(layer).values() if _package(v) == _package(layer)]
    classes = [c for layer in own for c in type(layer).__mro__[:-1] if c is not gymnasium.Env]
    for holder in {id(holder): holder for holder in (*own, *held, *classes)}.values():
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, int | float | np.number) and not isinstance(value, bool):
                yield holder, name, value


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def layers(env: Any) -> Iterator[Any]:
    """The env's layers, from tidyrl's outermost in to the user's own env."""
    while hasattr(env, "__dict__"):
        yield env
        rows = vars(env).get("envs")
        env = rows[0] if isinstance(rows, list) and rows else vars(env).get("env")
