"""Several Gymnasium envs as one Env. Nothing here autoresets."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.seeding import episode_seed
from tidyrl.core.spec import EnvSpec
from tidyrl.core.step import LIFE_LOST, Action, Array, Observation, Step
from tidyrl.envs.gym import spaces, values
from tidyrl.envs.gym.making import FALLBACK_TIME_LIMIT, TIME_LIMIT, Setting, Single, made_as
from tidyrl.envs.gym.metrics import Metrics
from tidyrl.envs.gym.own_reward import OWN_RESULTS
from tidyrl.envs.gym.spaces import MASK_KEY
from tidyrl.envs.watch import IDLE, Cursor


class GymEnv:
    def __init__(
        self, first: Single, make: Callable[[], Single], setting: Setting, indices: Sequence[int]
    ) -> None:
        config, self.split, self.seed, traits = setting
        self.config, self.indices, self.num_envs = config, indices, (num_envs := len(indices))
        self.kind, self.action_space = type(first.unwrapped), first.action_space
        self.spaces = (first.observation_space, first.action_space)
        self.keys, arrays = spaces.describe_observations(
            first.observation_space, config.observe, traits
        )
        action = spaces.describe_actions(self.action_space)
        if first.has_wrapper_attr("get_action_meanings"):
            names = tuple(first.get_wrapper_attr("get_action_meanings")())
            if action.branches == (len(names),):
                action = dataclasses.replace(action, names=names)
        self.spec = EnvSpec(arrays, action)

        self.may_mask = config.use_masks and bool(action.branches)
        self.mask_method = first.has_wrapper_attr("action_masks")
        nested = isinstance(first.observation_space, Mapping)
        self.masked = self.may_mask and (self.mask_method or nested)
        self.observation = {
            name: np.zeros((num_envs, *array.shape), array.dtype) for name, array in arrays.items()
        }
        self.slots = [
            (name, keys, self.observation[name], arrays[name].shape)
            for name, keys in self.keys.items()
        ]
        self.action_mask = np.ones((num_envs, action.choices), bool)
        own = first.get_wrapper_attr(OWN_RESULTS) if first.has_wrapper_attr(OWN_RESULTS) else ()
        self.metrics = Metrics(config.metrics, traits.flags, num_envs, own)
        self.running = np.zeros(num_envs, bool)
        self.categories = values.Categories(arrays)
        self.limit = first.get_wrapper_attr(TIME_LIMIT)
        self.time, self.began, self.may_warn = 0, np.zeros(num_envs, np.int64), not self.limit

        self.envs = [first]
        with ExitStack() as on_failure:
            for index in indices[1:]:
                self.envs.append(on_failure.enter_context(made_as(index, make)))
            on_failure.pop_all()

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        for row in rows.nonzero()[0].tolist():
            seed = episode_seed(self.split, self.seed, int(episodes[row]))
            Cursor.at[0], self.began[row] = self.indices[row], self.time
            result = self.envs[row].reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UserError(
                    "env.id: the env's reset must return (observation, info). "
                    "If it has no info, write: return observation, {}"
                )
            self.metrics.reset(slice(row, row + 1))
            self.running[row] = True
            self._take(row, *result)
        Cursor.at[0] = IDLE
        self.categories.check(self.observation, rows)
        return self._copies()

    def step(self, action: Action) -> tuple[Step, Record]:
        chosen = spaces.per_row(self.action_space, iter(self.spec.action.to_parts(*action)))
        reward = np.zeros(self.num_envs)
        terminated, truncated = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        reports = {LIFE_LOST: terminated.copy()} if self.config.flags_lost_lives else {}
        _, keys, buffer, shape = self.slots[0]
        plain = not (keys or self.masked) and buffer.dtype.kind == "f"
        cursor, indices = Cursor.at, self.indices
        for row in self.running.nonzero()[0].tolist():
            cursor[0] = indices[row]
            observation, earned, ended, cut, info = self.envs[row].step(chosen[row])
            try:
                reward[row if type(earned) is float else slice(row, row + 1)] = earned
            except (TypeError, ValueError):
                values.refuse_reward(earned)
            if ended or cut:
                terminated[row], truncated[row], self.running[row] = bool(ended), bool(cut), False
            if plain and not info and getattr(observation, "shape", None) == shape:
                buffer[row] = observation
                continue
            if reports:
                reports[LIFE_LOST][row] = info.get(LIFE_LOST, False)
            self._take(row, observation, info)
            if cut and self.masked and not ended:
                self._take_last_mask(row, observation, info)
        cursor[0] = IDLE
        self.categories.check(self.observation, self.running)
        self.time += 1
        if self.may_warn and not self.time % 1000:
            self._check_lengths()
        reports |= self.metrics.reports()
        return Step(action, *self._copies(), reward, terminated, truncated, reports), Record()

    def _check_lengths(self) -> None:
        if (self.time - self.began[self.running] >= values.LONG_EPISODE).any():
            self.may_warn = False
            values.warn_of_long_episode(FALLBACK_TIME_LIMIT)

    def _take(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        for name, keys, buffer, shape in self.slots:
            value = spaces.pick(observation, keys) if keys else observation
            if getattr(value, "shape", None) != shape:
                value = np.asarray(value)
                if value.squeeze().shape != buffer[row].squeeze().shape:
                    raise UserError(
                        f"env.id: observation {name!r} has shape {value.shape}, "
                        f"but its space says {shape}."
                    )
                value = value.reshape(shape)
            if buffer.dtype.kind != "f" and value.dtype != buffer.dtype:
                values.check_whole(name, np.asarray(value), self.spec.observations[name])
            buffer[row] = value
        for name in self.metrics.names:
            if info.get(name) is not None:
                self.metrics.take(name, slice(row, row + 1), info[name])
        # An env that has never given a mask is spared the search for one.
        self.masked = self.masked or (self.may_mask and MASK_KEY in info)
        if self.masked:
            self.action_mask[row] = (
                self._find_mask(row, observation, info) if self.running[row] else True
            )

    def _take_last_mask(self, row: int, observation: Any, info: dict[str, Any]) -> None:
        """Read the mask after an episode's last step.

        A learner may bootstrap from the legal actions. But an env that has stopped owes none.
        """
        with suppress(Exception):
            self.action_mask[row] = self._find_mask(row, observation, info)
        self.action_mask[row] |= ~self.spec.action.has_choice(self.action_mask[row])

    def _find_mask(self, row: int, observation: Any, info: dict[str, Any]) -> Array | bool:
        if MASK_KEY in info:
            found = info[MASK_KEY]
        elif self.mask_method:
            found = self.envs[row].get_wrapper_attr("action_masks")()
        elif isinstance(observation, Mapping) and MASK_KEY in observation:
            found = observation[MASK_KEY]
        else:
            return True
        mask = spaces.flatten_mask(found, self.action_space)
        if len(mask) != self.spec.action.choices:
            raise UserError(
                f"env.id: the action mask has {len(mask)} entries, but the branches "
                f"{self.spec.action.branches} need {self.spec.action.choices}. "
                "Fix it, or set env.use_masks=false."
            )
        return mask

    def _copies(self) -> tuple[Observation, Array]:
        return {
            name: array.copy() for name, array in self.observation.items()
        }, self.action_mask.copy()

    def render(self, row: int) -> Array | None:
        Cursor.at[0] = self.indices[row]
        frame: Any = self.envs[row].render()
        if not isinstance(frame, np.ndarray):
            return None
        return frame * 255 if frame.dtype.kind == "f" and frame.max() <= 1 else frame

    def close(self) -> None:
        for index, env in zip(self.indices, self.envs, strict=True):
            Cursor.at[0] = index
            env.close()
        Cursor.at[0] = IDLE
