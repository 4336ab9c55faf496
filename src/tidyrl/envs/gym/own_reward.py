"""An env's own reward, from beneath wrappers that may scale, clip or shape it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from tidyrl.core.results import WRAPPED_RETURN
from tidyrl.core.step import Array

# The attribute in which a wrapped env lists the keys of `info` that are results of tidyrl's own.
OWN_RESULTS = "tidyrl_own_results"
# Those by which an AsyncVectorEnv reaches the taps in its processes.
_TAKE, _IS_WRAPPED = "tidyrl_take_reward", "tidyrl_is_wrapped"
_LEAVE_REWARD_ALONE = (
    *(TimeLimit, OrderEnforcing, PassiveEnvChecker),
    *(gymnasium.ObservationWrapper, gymnasium.ActionWrapper),
)


class RewardTap:
    """Takes the place of an env's `step`, and adds up the rewards that pass.

    A wrapper in its place would hide the env's attributes from the wrapper above it.
    """

    def __init__(self, env: Any) -> None:
        self.step, self.total, self.is_on = env.step, np.zeros(()), True
        env.step = self

    def __call__(self, action: Any) -> Any:
        result = self.step(action)
        if not self.is_on:
            return result
        try:
            self.total = self.total + np.asarray(result[1], float)
        except (TypeError, ValueError):
            self.total = np.array(np.nan)
        return result

    def take(self, count: int) -> Array:
        """The sum since the last call, for each of `count` rows. NaN if it is no one number."""
        total, self.total = self.total, np.zeros(())
        if total.size == count or not total.ndim:
            return np.resize(total, count)
        return np.full(count, np.nan)


def may_change_reward(env: Any, above: Any = None) -> bool:
    """Whether any of its wrappers, outside the one `above`, has a `step` that could."""
    harmless = [wrapper.step for wrapper in (gymnasium.Wrapper, *_LEAVE_REWARD_ALONE)]
    return any(type(wrapper).step not in harmless for wrapper in _wrappers(env, above))


def _wrappers(env: Any, above: Any) -> Iterator[Any]:
    while env is not above and isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


def own_or_wrapped(own: Any, wrapped: Any) -> dict[str, Any]:
    return {"return": np.where(np.isfinite(own), own, wrapped), WRAPPED_RETURN: wrapped}


class BothReturns(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper. It adds the episode's own and wrapped return so far to `info`."""

    def __init__(self, env: Any, tap: RewardTap) -> None:
        super().__init__(env)
        self.tap, self.own, self.wrapped = tap, 0.0, 0.0
        setattr(self, OWN_RESULTS, ("return", WRAPPED_RETURN))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self.tap.take(1)  # A wrapper may step the env before the policy does.
        self.own = self.wrapped = 0.0
        return result

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if len(result) != 5 or np.size(result[1]) != 1 or result[1] is None:
            return result  # The adapter says what is wrong with it.
        self.own += self.tap.take(1).item()
        self.wrapped += np.asarray(result[1], float).item()
        return *result[:4], result[4] | own_or_wrapped(self.own, self.wrapped)


@contextmanager
def tapping_workers() -> Iterator[None]:
    """Tap the envs of any AsyncVectorEnv that is made in this block.

    Only their makers reach them.
    """
    original = AsyncVectorEnv.__init__

    def init(self: Any, env_fns: Iterable[Callable[[], Any]], *args: Any, **kwargs: Any) -> None:
        original(self, [partial(_tapped, make) for make in env_fns], *args, **kwargs)
        setattr(self, _TAKE, partial(self.call, _TAKE) if any(self.call(_IS_WRAPPED)) else None)

    AsyncVectorEnv.__init__ = init  # type: ignore[method-assign]
    try:
        yield
    finally:
        AsyncVectorEnv.__init__ = original  # type: ignore[method-assign]


def _tapped(make: Callable[[], Any]) -> Any:
    env = make()
    tap = RewardTap(env.unwrapped)
    vars(env).update({_TAKE: partial(tap.take, 1), _IS_WRAPPED: may_change_reward(env)})
    return env


class VectorReturns:
    """Adds both returns to a VectorEnv's `info`.

    Its wrappers may be around it or around each env.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], rows: int) -> None:
        inner = getattr(env.unwrapped, "envs", ())
        # Gives the env's own rewards since its last call, in parts, if they may be others.
        self.take: Callable[[], Sequence[Array]] | None = vars(env.unwrapped).get(_TAKE)
        if any(map(may_change_reward, inner)):
            taps = [RewardTap(env.unwrapped) for env in inner]
            self.take = lambda: [tap.take(1) for tap in taps]
        elif not self.take and may_change_reward(env):
            whole = RewardTap(env.unwrapped)
            self.take = lambda: [whole.take(env.num_envs)]
        self.own, self.wrapped = np.zeros(rows), np.zeros(rows)

    def reset(self, rows: Array) -> None:
        self.own[rows] = self.wrapped[rows] = 0

    def add(self, rows: Array, wrapped: Array) -> dict[str, Array]:
        """Count a step of these rows. Returns both returns so far, if they may differ."""
        if not self.take:
            return {}
        own = np.concatenate(self.take())
        self.own += np.where(rows, own[: len(rows)], 0)
        self.wrapped += wrapped
        return own_or_wrapped(self.own, self.wrapped.copy())
