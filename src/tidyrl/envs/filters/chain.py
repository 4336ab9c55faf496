"""Building filters from config, and applying them in order."""

import inspect
from collections.abc import Iterable
from typing import Any

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.record import Record
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.actions import Clip, NamedPresses, Rescale, Sticky, Subset
from tidyrl.envs.filters.base import Filter
from tidyrl.envs.filters.observations import FRAMES, FrameStack
from tidyrl.user_code.plugins import Named, check_call, load_named, name_and_options

SHIPPED: dict[str, type[Filter]] = {
    "identity": Filter,
    "rescale": Rescale,
    "clip": Clip,
    "subset": Subset,
    "sticky": Sticky,
    "buttons": NamedPresses,
    "frame_stack": FrameStack,
}


class Chain:
    """Filters in order, from the env's side to the policy's."""

    def __init__(self, entries: Iterable[Named], spec: EnvSpec, rows: int) -> None:
        self.source = self.spec = spec
        self.filters: list[Filter] = []
        for entry in entries:
            self.filters.append(_build(*name_and_options(entry), self.spec, rows))
            self.spec = self.filters[-1].spec

    def reset(self, rows: Array, seeds: Array) -> None:
        for filter_ in self.filters:
            filter_.reset(rows, seeds)

    def to_policy(
        self, observation: Observation, mask: Array, rows: Array
    ) -> tuple[Observation, Array, Record]:
        record = Record()
        for filter_ in self.filters:
            observation, more = filter_.observation(observation, rows)
            mask = filter_.mask(mask)
            record |= more
        return observation, mask, record

    def to_env(self, action: Action, rows: Array) -> tuple[Action, Record]:
        record = Record()
        for filter_ in reversed(self.filters):
            action, more = filter_.action(action, rows)
            record |= more
        return action, record

    def inverse(self, action: Action) -> Action:
        for filter_ in self.filters:
            action = filter_.inverse(action)
        return action


def stacked_frames(entries: Iterable[Named]) -> int:
    """How many of the env's observations make up the policy's, where that is certain."""
    frames = 1
    for name, options in map(name_and_options, entries):
        if SHIPPED.get(name) is FrameStack:
            frames = int(options.get("frames", FRAMES))
        elif name not in SHIPPED:
            frames = 1
    return frames


def _build(name: str, options: dict[str, Any], spec: EnvSpec, rows: int) -> Filter:
    if ":" in name:
        kind = load_named(name, "env.filters")
        check_call(kind, "env.filters", name, ["spec", "num_envs"], options)
        built: Filter = kind(spec, rows, **options)
        return built
    if name not in SHIPPED:
        raise UserError(f"env.filters: there is no filter {name!r}. {suggest(name, SHIPPED)}")
    try:
        inspect.signature(SHIPPED[name]).bind(spec, rows, **options)
        return SHIPPED[name](spec, rows, **options)
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(
            f"env.filters: {name} cannot take the options {options}: {error}."
        ) from None
