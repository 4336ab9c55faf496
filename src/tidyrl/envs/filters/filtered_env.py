"""Putting filters around an env."""

import copy
from collections.abc import Iterable

import numpy as np

from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.seeding import Split, episode_seeds
from tidyrl.core.step import RESTARTING, Action, Array, Observation, Step
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.in_place import EnvStages, StepArrays, stages_of
from tidyrl.native.copies import copying
from tidyrl.native.routine import Stage
from tidyrl.user_code.plugins import Named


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
        """The env's stages, if it and all the filters work in place.

        Such filters change only actions.
        """
        inner, filtering = copy.copy(now), list[Stage]()
        inner.action = Action(*(array.copy() for array in now.action))
        for target, source in zip(inner.action, now.action, strict=True):
            filtering += copying(target, source)
        for filter_ in reversed(self.chain.filters):
            if (stages := filter_.in_place(inner.action)) is None:
                return None
            filtering += stages
        own = stages_of(self.env, inner)
        return own and own._replace(stepping=[*filtering, *own.stepping])

    def render(self, row: int) -> Array | None:
        return self.env.render(row)

    def close(self) -> None:
        self.env.close()
