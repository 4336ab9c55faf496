"""A user's CompiledEnv as an Env that can also work in place, with the same results."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba.extending import is_jitted

from tidyrl.core.errors import UserError
from tidyrl.core.spec import ActionSpec
from tidyrl.core.step import Action, Array
from tidyrl.envs.batch import CompiledEnv, as_tuples
from tidyrl.envs.gym import spaces, values
from tidyrl.envs.gym.batch_env import BatchAdapter
from tidyrl.envs.gym.making import FALLBACK_TIME_LIMIT
from tidyrl.envs.gym.metrics import Reports
from tidyrl.envs.in_place import EnvStages, StepArrays, seeding
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled
from tidyrl.native.copies import copying
from tidyrl.native.routine import Stage, When

_METHODS = ("reset", "step", "action_masks")


class CompiledAdapter(BatchAdapter):
    env: CompiledEnv

    def in_place(self, now: StepArrays) -> EnvStages | None:
        """The env's stages, or None if it has an overridden method, or a function that is not
        compiled.
        """
        env, given = self.env, self.env.handed_over
        if any(getattr(type(env), name) is not getattr(CompiledEnv, name) for name in _METHODS):
            return None
        if not (is_jitted(given.reset) and is_jitted(given.step)):
            return None
        if (viewing := self._viewing(now)) is None:
            return None
        rows, seeds = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, np.int64)
        parts = self.spec.action.to_parts(*now.action)
        actions = as_tuples(spaces.nest(self.action_space, iter(parts)))
        info = {name: given.info[name] for name in given.info.keys() & self.metrics.names}
        reports = Reports(self.metrics, {n: self._own(n, value) for n, value in info.items()})
        resetting = [
            seeding(seeds, self.split, self.seed, now),
            Call(_begin, rows, now.starting, self.running, self.lengths),
            *reports.resetting(now.starting),
            self._call(given.reset, rows, seeds),
            *viewing,
        ]
        limit, outcome = (
            self.limit or FALLBACK_TIME_LIMIT,
            (now.reward, now.terminated, now.truncated),
        )
        stepping = [
            *_parting(self.spec.action, parts, now.action),
            *copying(rows, self.running),
            self._call(given.step, rows, actions),
            *copying(now.reward, self._own("rewards", given.reward)),
            *copying(now.terminated, self._own("terminated", given.terminated)),
            Call(_end_step, *outcome, self.running, self.lengths, limit),
            *reports.stepping,
            *viewing,
        ]
        if not self.limit:
            is_long = Call(_reaches, self.lengths, self.running, values.LONG_EPISODE)
            stepping.append(When(is_long, [self.warn_of_long_episode]))
        return EnvStages(resetting, stepping, reports.arrays)

    def _call(self, function: Any, *first: Any) -> Call:
        try:
            return Call(function, *first, *self.env.handed_over.arguments)
        except TypeError as error:
            raise UserError(f"env.id: {self.config.id} cannot run compiled: {error}.") from None

    def _own(self, name: str, given: Any, *shape: int) -> Array:
        """The env's own array, which nothing but its functions will write."""
        if not isinstance(given, np.ndarray):
            raise UserError(f"env.id: {self.config.id} must hand over {name} as a numpy array.")
        self.checked(name, given, None, *shape)
        return given

    def _viewing(self, now: StepArrays) -> list[Stage] | None:
        """The stages that write the view, or None if whole numbers come as a type that might not
        fit.
        """
        given, stages = self.env.handed_over, list[Stage]()
        for name, array in now.observation.items():
            own = self._own(name, spaces.pick(given.observation, self.keys[name]), *array.shape[1:])
            if array.dtype.kind != "f" and not np.can_cast(own.dtype, array.dtype):
                return None
            stages += copying(array, own)
        refuse = partial(self.categories.check, now.observation, self.running)
        for name, start, classes in self.categories.ranges:
            seen = now.observation[name].reshape(self.num_envs, -1)
            ends = start + classes.astype(np.int64)
            stages.append(When(Call(_is_outside, seen, start, ends, self.running), [refuse]))
        if self.config.use_masks and given.mask is not None:
            mask = self._own("action_masks", given.mask, self.spec.action.choices)
            stages += copying(now.action_mask, mask)
        return stages


def _parting(spec: ActionSpec, parts: list[Array], action: Action) -> Iterator[Stage]:
    """Stages that write what `spec.to_parts` would give into `parts`."""
    offsets = [0, 0]
    for part, array in zip(spec.parts, parts, strict=True):
        start = offsets[part.continuous]
        offsets[part.continuous] += math.prod(part.shape)
        columns, flat = slice(start, offsets[part.continuous]), array.reshape(len(array), -1)
        if part.continuous:
            low, high = (np.array(bound[columns], float) for bound in (spec.low, spec.high))
            is_whole = array.dtype.kind != "f"
            yield Call(_clip, flat, action.continuous, start, low, high, is_whole)
        else:
            yield Call(_shift, flat, action.discrete, start, np.array(spec.start[columns], int))


@compiled
def _clip(part: Array, values: Array, start: int, low: Array, high: Array, is_whole: bool) -> None:
    for row in range(len(part)):
        for i in range(len(low)):
            value = np.float64(values[row, start + i])
            value = low[i] if value < low[i] else high[i] if value > high[i] else value
            part[row, i] = np.rint(value) if is_whole else value


@compiled
def _shift(part: Array, choices: Array, start: int, lowest: Array) -> None:
    for row in range(len(part)):
        for i in range(len(lowest)):
            part[row, i] = choices[row, start + i] + lowest[i]


@compiled
def _begin(rows: Array, starting: Array, running: Array, lengths: Array) -> None:
    for row in range(len(rows)):
        rows[row] = starting[row]
        if starting[row]:
            running[row], lengths[row] = True, 0


@compiled
def _end_step(
    reward: Array, terminated: Array, truncated: Array, running: Array, lengths: Array, limit: int
) -> None:
    """Finish a step. A row that was not running earns nothing, and raises no flag."""
    for row in range(len(running)):
        lengths[row] += 1
        reward[row] = reward[row] if running[row] else 0
        terminated[row] &= running[row]
        truncated[row] = running[row] and lengths[row] >= limit
        running[row] &= not (terminated[row] or truncated[row])


@compiled
def _reaches(lengths: Array, running: Array, length: int) -> bool:
    found = False
    for row in range(len(running)):
        found |= running[row] and lengths[row] == length
    return found


@compiled
def _is_outside(values: Array, start: Array, end: Array, rows: Array) -> bool:
    found = False
    for row in range(len(rows)):
        for i in range(len(start)):
            found |= rows[row] and not start[i] <= values[row, i] < end[i]
    return found
