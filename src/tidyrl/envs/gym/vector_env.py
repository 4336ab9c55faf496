"""A Gymnasium VectorEnv as an Env, in any autoreset mode.

Where single rows can be reset, each episode starts from its own seed, as any env's does. Elsewhere
the env starts its next episodes by itself, and `reset` only takes them up. Either way all rows are
always stepped, and what comes from those that are not running is dropped.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tidyrl.core.errors import UserError
from tidyrl.core.record import Record
from tidyrl.core.seeding import episode_seeds
from tidyrl.core.step import RESTARTING, Action, Array, Observation, Step
from tidyrl.envs.gym import spaces, values
from tidyrl.envs.gym.batch_env import Batched
from tidyrl.envs.gym.making import Setting
from tidyrl.envs.gym.own_reward import VectorReturns


class VectorAdapter(Batched):
    def __init__(
        self, env: VectorEnv[Any, Any, Any], setting: Setting, indices: Sequence[int]
    ) -> None:
        super().__init__(
            env, setting, indices, (env.single_observation_space, env.single_action_space)
        )
        if env.num_envs < self.num_envs:
            raise UserError(
                f"env.id={self.config.id} has {env.num_envs} rows. "
                f"Set env.num_envs={env.num_envs}, or let it take num_envs as an argument."
            )
        self.kind, self.mode = type(env.unwrapped), _mode_of(env)
        # Without shared memory, an async env's next step would reset such a row once more.
        self.takes_seeds = isinstance(env, SyncVectorEnv) or (
            isinstance(env, AsyncVectorEnv)
            and (env.shared_memory or self.mode != AutoresetMode.NEXT_STEP)
        )
        self.resets_rows = self.takes_seeds or self.mode == AutoresetMode.DISABLED
        self.limit, self.may_warn = self.config.max_episode_steps, not self.config.max_episode_steps
        if self.limit and not self.resets_rows:
            raise self._cannot_reset("env.max_episode_steps")
        self.just_ended, self.restarting = self.running.copy(), self.running.copy()
        self.must_reset = np.zeros(env.num_envs, bool)
        self.returns = VectorReturns(env, self.num_envs)
        self.seen: Observation = {}
        self.latest: Any = None
        self.legal = np.ones((env.num_envs, self.spec.action.choices), bool)

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        seeds = episode_seeds(self.split, self.seed, episodes, rows)
        self.restarting = self.restarting & ~rows
        if self.latest is None or (rows.all() and not self.takes_seeds):
            self._reset(
                None, self._padded(seeds).tolist() if self.takes_seeds else int(seeds.max())
            )
        elif self.resets_rows:
            self._reset(
                self._padded(rows), self._padded(seeds).tolist() if self.takes_seeds else None
            )
        elif (rows & ~self.just_ended).any():
            raise self._cannot_reset("Starting an episode in one row alone")
        elif self.mode == AutoresetMode.NEXT_STEP:
            self.restarting = self.restarting | rows
        self.lengths[rows], self.running = 0, self.running | rows
        self.metrics.reset(rows)
        self.returns.reset(rows)
        return self._view(rows & ~self.restarting)

    def step(self, action: Action) -> tuple[Step, Record]:
        rows, restarting, count = self.running, self.restarting, self.num_envs
        if self.must_reset.any():
            self._reset(self.must_reset.copy(), None)
        self.latest, reward, ended, cut, info = self.call(self.env.step, self._chosen(action))
        if np.ndim(reward) > 1 and np.size(reward[0]) > 1:
            values.refuse_reward(reward[0], "Weigh them in the env, or in a vector wrapper.")
        reward, ended, cut = np.ravel(reward), np.asarray(ended, bool), np.asarray(cut, bool)
        if self.mode == AutoresetMode.DISABLED:
            self.must_reset = ended | cut
        self._find_masks(info, np.ones(len(ended), bool))
        at_limit = self.advance()
        self.lengths -= restarting
        terminated, truncated = rows & ended[:count], rows & cut[:count] | at_limit
        self.just_ended, self.restarting = (ended | cut)[:count], np.zeros(count, bool)
        self.running = rows & ~(terminated | truncated)

        self._view(rows)
        self._take_metrics(info, rows)
        if self.mode == AutoresetMode.SAME_STEP:
            self._take_final(info, rows & self.just_ended, truncated & ~terminated)
        reports = self.metrics.reports()
        if not self.resets_rows and self.mode == AutoresetMode.NEXT_STEP:
            reports[RESTARTING] = restarting
        earned = np.where(rows & ~restarting, reward[:count].astype(float), 0)
        reports |= self.returns.add(rows & ~restarting, earned)
        observation, mask = self._copies()
        if truncated.any():  # A learner may bootstrap from the actions that were legal at the end.
            gone = self.just_ended & (self.mode == AutoresetMode.SAME_STEP)
            known = truncated & ~gone & self.spec.action.has_choice(self.legal[:count])
            mask[known] = self.legal[:count][known]
        return Step(action, observation, mask, earned, terminated, truncated, reports), Record()

    def _reset(self, rows: Array | None, seed: Any) -> None:
        if rows is None or rows.any():
            options = {} if rows is None else {"options": {"reset_mask": rows}}
            self.latest, info = self.call(self.env.reset, seed=seed, **options)
            rows = np.ones(self.env.num_envs, bool) if rows is None else rows
            self.must_reset = self.must_reset & ~rows
            self._find_masks(info, rows)

    def _padded(self, array: Array) -> Array:
        """Pad an array with rows, for an env of a fixed size that has more than are wanted."""
        return np.pad(array, [(0, self.env.num_envs - len(array))] + [(0, 0)] * (array.ndim - 1))

    def _chosen(self, action: Action) -> Any:
        """The env's actions. Rows that are not running take their first legal one."""
        discrete, idle = self._padded(action.discrete), ~self._padded(self.running)
        for branch, columns in enumerate(self.spec.action.slices):
            discrete[idle, branch] = self.legal[idle, columns].argmax(axis=1)
        parts = self.spec.action.to_parts(discrete, self._padded(action.continuous))
        return spaces.nest(self.action_space, iter(parts))

    def _find_masks(self, info: Mapping[str, Any], rows: Array) -> None:
        if not (self.config.use_masks and self.spec.action.branches):
            return
        if spaces.MASK_KEY in info:
            found, rows = info[spaces.MASK_KEY], rows & info.get(f"_{spaces.MASK_KEY}", True)
        elif isinstance(self.latest, Mapping) and spaces.MASK_KEY in self.latest:
            found = self.latest[spaces.MASK_KEY]
        elif hasattr(self.env, "action_masks"):
            found = self.env.action_masks()
        elif self.takes_seeds and all(self.env.call("has_wrapper_attr", "action_masks")):
            found = self.env.call("action_masks")
        else:
            return
        for row in rows.nonzero()[0]:
            self.legal[row] = spaces.flatten_mask(found[row], self.action_space)

    def _view(self, rows: Array) -> tuple[Observation, Array]:
        """Take the env's latest observation in these rows."""
        latest = _first_rows(self.latest, self.num_envs)
        named = self.observations(latest, rows & self.running)
        self.seen = self.seen or named
        for name, array in named.items():
            self.seen[name][rows] = array[rows]
        return self._copies()

    def _copies(self) -> tuple[Observation, Array]:
        mask = self.legal[: self.num_envs] | (~self.running | self.restarting)[:, None]
        return {name: array.copy() for name, array in self.seen.items()}, mask

    def _take_final(self, info: Mapping[str, Any], rows: Array, needed: Array) -> None:
        """Take an episode's last observation from `info`, since the env has already reset."""
        if "final_obs" not in info and (rows & needed).any():
            raise UserError(
                "env.id: in SAME_STEP mode, info must hold `final_obs` at a truncation."
            )
        for row in rows.nonzero()[0] if "final_obs" in info else ():
            for name, keys in self.keys.items():
                self.seen[name][row] = spaces.pick(info["final_obs"][row], keys)
        self._take_metrics(info.get("final_info", {}), rows)

    def _take_metrics(self, info: Mapping[str, Any], rows: Array) -> None:
        for name in info.keys() & self.metrics.names:
            given = rows & info.get(f"_{name}", self._padded(rows))[: self.num_envs]
            self.metrics.take(name, given, np.asarray(info[name])[: self.num_envs][given])

    def _cannot_reset(self, what: str) -> UserError:
        return UserError(
            f"{what} needs a VectorEnv that can reset single rows, and {self.config.id} starts its "
            "episodes by itself. Give it a time limit of its own, or the autoreset mode DISABLED."
        )


def _mode_of(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise UserError("env.id: a VectorEnv must give its mode in metadata['autoreset_mode'].")
    return AutoresetMode(mode)


def _first_rows(batch: Any, count: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _first_rows(item, count) for key, item in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_first_rows(item, count) for item in batch)
    return batch if isinstance(batch, str) else np.asarray(batch)[:count]
