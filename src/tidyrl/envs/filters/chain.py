"""Building filters from config, and putting them around an env."""

import copy
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.seeding import Split, episode_seeds
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import RESTARTING, Action, Array, Observation, Step
from tidyrl.envs.filters.actions import Clip, NamedPresses, Rescale, Sticky, Subset
from tidyrl.envs.filters.base import Filter
from tidyrl.envs.filters.observations import FRAMES, FrameStack
from tidyrl.envs.in_place import EnvStages, StepArrays, stages_of
from tidyrl.support.copies import copying
from tidyrl.support.plugins import Named, check_call, load_named, name_and_options
from tidyrl.support.routine import Stage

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
        for each in self.filters:
            each.reset(rows, seeds)

    def to_policy(
        self, observation: Observation, mask: Array, rows: Array
    ) -> tuple[Observation, Array, Record]:
        record = Record()
        for each in self.filters:
            observation, more = each.observation(observation, rows)
            mask = each.mask(mask)
            record |= more
        return observation, mask, record

    def to_env(self, action: Action, rows: Array) -> tuple[Action, Record]:
        record = Record()
        for each in reversed(self.filters):
            action, more = each.action(action, rows)
            record |= more
        return action, record

    def inverse(self, action: Action) -> Action:
        for each in self.filters:
            action = each.inverse(action)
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


class FilteredEnv:
    """An env as its policy meets it. A Step keeps the policy's action, not the filtered one."""

    def __init__(self, env: Env, entries: Iterable[Named], split: Split, seed: int) -> None:
        self.env, self.split, self.seed, self.num_envs = env, split, seed, env.num_envs
        try:
            self.chain = Chain(entries, env.spec, env.num_envs)
        except Exception:
            env.close()
            raise
        self.spec = self.chain.spec
        self.running, self.seeds = np.zeros(env.num_envs, bool), np.zeros(env.num_envs, np.int64)

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        self.seeds[rows] = episode_seeds(self.split, self.seed, episodes, rows)[rows]
        self.chain.reset(rows, np.where(rows, self.seeds, 0))
        self.running = self.running | rows
        return self.chain.to_policy(*self.env.reset(rows, episodes), rows)[:2]

    def step(self, action: Action) -> tuple[Step, Record]:
        filtered, of_action = self.chain.to_env(action, self.running)
        step, of_env = self.env.step(filtered)
        if RESTARTING in step.info:
            self.chain.reset(step.info[RESTARTING], self.seeds)
        observation, mask, of_view = self.chain.to_policy(
            step.observation, step.action_mask, self.running
        )
        self.running = self.running & ~step.done
        step = step._replace(action=action, observation=observation, action_mask=mask)
        return step, of_action | of_env | of_view

    def in_place(self, now: StepArrays) -> EnvStages | None:
        """If the env and all the filters work in place. Such filters change only actions."""
        inner, filtering = copy.copy(now), list[Stage]()
        inner.action = Action(*(each.copy() for each in now.action))
        for target, source in zip(inner.action, now.action, strict=True):
            filtering += copying(target, source)
        for each in reversed(self.chain.filters):
            if (stages := each.in_place(inner.action)) is None:
                return None
            filtering += stages
        own = stages_of(self.env, inner)
        return own and own._replace(stepping=[*filtering, *own.stepping])

    def render(self, row: int) -> Array | None:
        return self.env.render(row)

    def close(self) -> None:
        self.env.close()
