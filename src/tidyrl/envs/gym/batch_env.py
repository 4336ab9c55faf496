"""A user's BatchEnv as an Env."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.seeding import episode_seeds
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.gym import spaces, values
from tidyrl.envs.gym.making import FALLBACK_TIME_LIMIT, Setting
from tidyrl.envs.gym.metrics import Metrics
from tidyrl.envs.watch import IDLE, Cursor


class Batched:
    """What the adapters of envs that step all their rows in one call share."""

    def __init__(
        self, env: Any, setting: Setting, indices: Sequence[int], both_spaces: tuple[Any, Any]
    ) -> None:
        self.env, self.kind, self.index, self.num_envs = env, type(env), indices[0], len(indices)
        self.config, self.split, self.seed, traits = setting
        if self.config.wrappers:
            raise UserError("env.wrappers: a batched env takes none. Use env.filters.")
        observations, self.action_space = self.spaces = both_spaces
        self.keys, arrays = spaces.describe_observations(observations, self.config.observe, traits)
        self.metrics = Metrics(self.config.metrics, traits.flags, len(indices))
        self.spec = EnvSpec(arrays, spaces.describe_actions(self.action_space))
        self.categories = values.Categories(arrays)
        self.limit = self.config.max_episode_steps or getattr(env, "max_episode_steps", None)
        self.lengths, self.running = np.zeros(len(indices), np.int64), np.zeros(len(indices), bool)
        self.all_legal = np.ones((len(indices), self.spec.action.choices), bool)
        self.time, self.may_warn = 0, not self.limit

    def call(self, method: Any, *arguments: Any, **named: Any) -> Any:
        Cursor.at[0] = self.index
        result = method(*arguments, **named)
        Cursor.at[0] = IDLE
        return result

    def advance(self) -> Array:
        """Count a step, and return the rows that have reached the time limit."""
        self.lengths += 1
        self.time += 1
        if not self.time % 1000 and (self.lengths[self.running] >= values.LONG_EPISODE).any():
            self.warn_of_long_episode()
        return self.running & (self.lengths >= (self.limit or FALLBACK_TIME_LIMIT))

    def warn_of_long_episode(self) -> None:
        if self.may_warn:
            self.may_warn = False
            values.warn_of_long_episode(FALLBACK_TIME_LIMIT)

    def observations(self, observation: Any, rows: Array) -> Observation:
        named = {}
        for name, array in self.spec.observations.items():
            given = spaces.pick(observation, self.keys[name])
            if not array.dtype.startswith("float") and getattr(given, "dtype", None) != array.dtype:
                values.check_whole(name, np.asarray(given), array)
            named[name] = self.checked(name, given, array.dtype, *array.shape)
        self.categories.check(named, rows)
        return named

    def checked(self, name: str, given: Any, dtype: Any, *shape: int) -> Array:
        array = np.array(given, dtype, order="C")
        if array.shape != (self.num_envs, *shape):
            raise UserError(
                f"env.id: {self.config.id} gave {name} of shape {array.shape}. "
                f"With {self.num_envs} envs it must be {(self.num_envs, *shape)}."
            )
        return array

    def render(self, row: int) -> None:
        return None

    def close(self) -> None:
        self.call(self.env.close)


class BatchAdapter(Batched):
    def __init__(self, env: Any, setting: Setting, indices: Sequence[int]) -> None:
        super().__init__(env, setting, indices, (env.observation_space, env.action_space))

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        seeds = episode_seeds(self.split, self.seed, episodes, rows)
        self.lengths[rows] = 0
        self.metrics.reset(rows)
        self.running |= rows
        return self._view(self.call(self.env.reset, rows, seeds))

    def step(self, action: Action) -> tuple[Step, Record]:
        rows, parts = self.running.copy(), self.spec.action.to_parts(*action)
        result = self.call(self.env.step, rows, spaces.nest(self.action_space, iter(parts)))
        if len(result) != 4:
            raise UserError("env.id: step must return (observations, rewards, terminated, info).")
        observation, reward, terminated, info = result
        terminated = rows & self.checked("terminated", terminated, bool)
        truncated = self.advance()
        self.running[:] = rows & ~(terminated | truncated)
        reward = np.where(rows, self.checked("rewards", reward, np.float64), 0)
        self.metrics.forget(slice(None))
        for name in info.keys() & self.metrics.names:
            self.metrics.take(name, slice(None), self.checked(name, info[name], None))
        reports = self.metrics.reports()
        view = self._view(observation)
        return Step(action, *view, reward, terminated, truncated, reports), Record()

    def _view(self, observation: Any) -> tuple[Observation, Array]:
        named = self.observations(observation, self.running)
        mask = self.env.action_masks() if self.config.use_masks else None
        if mask is None:
            return named, self.all_legal.copy()
        return named, self.checked("action_masks", mask, bool, self.spec.action.choices)
