"""From `env.id`, `env.kwargs` and `env.wrappers` to one Gymnasium env."""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import gymnasium
from gymnasium.envs.registration import WrapperSpec

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.seeding import SPLITS, Split
from tidyrl.envs.gym.config import GymConfig
from tidyrl.envs.gym.old_gym import adapted, registration_in_gym
from tidyrl.envs.gym.own_reward import BothReturns, RewardTap, may_change_reward, tapping_workers
from tidyrl.envs.traits import EnvTraits
from tidyrl.envs.watch import IDLE, INDEX_VARIABLE, Cursor
from tidyrl.support.startup import environment_variable
from tidyrl.user_code.plugins import load_named, name_and_options

Single: TypeAlias = gymnasium.Env[Any, Any]
Factory: TypeAlias = Callable[..., Any]

# Without a limit, one good episode could stall validation for ever.
FALLBACK_TIME_LIMIT = 100_000
# The attribute in which a wrapped env has its own limit, or None.
TIME_LIMIT = "tidyrl_time_limit"


class Setting(NamedTuple):
    """What an adapter is told."""

    config: GymConfig
    split: Split
    seed: int
    traits: EnvTraits


def made_as(index: int, make: Callable[[], Any]) -> Any:
    Cursor.at[0] = index
    with environment_variable(INDEX_VARIABLE, str(index)), tapping_workers():
        env = make()
    Cursor.at[0] = IDLE
    return env


def call_with_kwargs(
    config: GymConfig, factory: Callable[..., Any], *args: Any, **extra: Any
) -> Any:
    kwargs = config.kwargs | extra
    try:
        return factory(*args, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"env.id={config.id} needs a package: {error}") from None
    except TypeError as error:
        for key in kwargs:
            if f"unexpected keyword argument '{key}'" in str(error):
                own = [f"{split}." for split in SPLITS if key in config.own_kwargs(split)]
                where = f"env.{''.join(own[:1])}kwargs.{key}"
                raise UserError(f"{where}: {config.id} takes no such argument.") from None
        raise


def make_base(config: GymConfig, factory: Factory | None, **extra: Any) -> Any:
    env = adapted(call_with_kwargs(config, factory or find(config.id), **extra))
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise UserError(
            f"env.id={config.id} gave a {type(env).__name__}. It must give a gymnasium.Env, or a "
            "gymnasium.vector.VectorEnv."
        )
    return env


def find(env_id: str) -> Factory:
    module_name, _, name = env_id.rpartition(":")
    if module_name:
        module = load_named(module_name, "env.id")
        if name not in gymnasium.registry and callable(getattr(module, name, None)):
            factory: Factory = getattr(module, name)
            return factory
    if not (spec := gymnasium.registry.get(name) or registration_in_gym(name)):
        near = suggest(name, gymnasium.registry)
        remedy = near if near.startswith("Did") else "Name your own as my_module:MyEnv-v0."
        raise UserError(f"env.id: no env is registered as {name!r}. {remedy}")
    if spec.entry_point is None:  # It comes only batched.
        return lambda num_envs, **kwargs: gymnasium.make_vec(spec, num_envs, **kwargs)

    def make(**kwargs: Any) -> Single:
        bare = dataclasses.replace(spec, order_enforce=False, max_episode_steps=None)
        env = gymnasium.make(bare, disable_env_checker=True, **kwargs)
        env.unwrapped.spec = dataclasses.replace(spec, kwargs=spec.kwargs | kwargs)
        return env

    return make


def wrap(env: Single, config: GymConfig, beneath: Single | None = None) -> Single:
    """Add the time limit, then the user's wrappers.

    The env's own reward is that of `beneath`, which by default is inside all of its wrappers.
    """
    comes_wrapped = beneath is None and may_change_reward(env)
    beneath = env.unwrapped if beneath is None else beneath
    tap = RewardTap(beneath) if comes_wrapped or config.wrappers else None
    limit = config.max_episode_steps or (env.spec.max_episode_steps if env.spec else None)
    env = gymnasium.wrappers.TimeLimit(_PlainReset(env), limit or FALLBACK_TIME_LIMIT)
    setattr(limited := env, TIME_LIMIT, limit)
    for entry in config.wrappers:
        name, options = name_and_options(entry)
        if ":" not in name and name not in gymnasium.wrappers.__all__:
            remedy = suggest(name, gymnasium.wrappers.__all__)
            raise UserError(f"env.wrappers: Gymnasium has no wrapper {name!r}. {remedy}")
        wrapper = load_named(name if ":" in name else f"gymnasium.wrappers:{name}", "env.wrappers")
        try:
            inspect.signature(wrapper).bind(env, **options)
        except TypeError as error:
            raise UserError(f"env.wrappers: {name}: {error}.") from None
        env = wrapper(env, **options)
    if tap and (comes_wrapped or may_change_reward(env, above=limited)):
        return BothReturns(env, tap)
    if tap:
        tap.is_on = False
    return env


def registration_of(env: Single, config: GymConfig) -> str | None:
    """The JSON of a registered env's spec, with its kwargs, time limit and env.wrappers."""
    if (spec := env.unwrapped.spec) is None:
        return None
    wrappers = list(spec.additional_wrappers)
    for name, options in map(name_and_options, config.wrappers):
        entry_point = name if ":" in name else f"gymnasium.wrappers:{name}"
        wrappers.append(WrapperSpec(name.rpartition(":")[2], entry_point, options))
    limit = config.max_episode_steps or spec.max_episode_steps
    spec = dataclasses.replace(spec, max_episode_steps=limit, additional_wrappers=tuple(wrappers))
    if isinstance(kind := spec.entry_point, type) and kind.__qualname__.isidentifier():
        spec.entry_point = f"{kind.__module__}:{kind.__qualname__}"
    with suppress(TypeError, ValueError):  # JSON cannot hold a function.
        return spec.to_json()
    return None


class _PlainReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lets an env's `reset` leave out `options`, or even `seed`."""

    def __init__(self, env: Single) -> None:
        super().__init__(env)
        parameters = inspect.signature(env.reset).parameters.values()
        self.takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)

    def step(self, action: Any) -> Any:
        """Step the env, and check the form of its result.

        Only the first step comes through here, which spares each later one a call.
        """
        self.step = self.env.step  # type: ignore[method-assign]
        if len(result := self.env.step(action)) != 5:
            raise UserError(
                "env.id: the env's step must return (observation, reward, terminated, truncated, "
                "info). If its `done` is never for a time limit, write: "
                "return observation, reward, done, False, info"
            )
        return result

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if not self.takes_seed:
            self.env.np_random, _ = gymnasium.utils.seeding.np_random(seed)
            return self.env.reset()
        return self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
