"""From `env.id`, `env.kwargs` and `env.wrappers` to one PettingZoo env."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from tidyrl.core.errors import UserError, suggest
from tidyrl.envs.gym.making import call_with_kwargs
from tidyrl.envs.pettingzoo.config import PettingZooConfig
from tidyrl.user_code.plugins import load_named, load_part, name_and_options, with_options


class RewardsTap:
    """Takes the place of a game's `step`, and adds up each agent's rewards."""

    def __init__(self, game: Any) -> None:
        self.game, self.step = game, game.step
        self.returns: defaultdict[Hashable, float] = defaultdict(float)
        game.step = self

    def __call__(self, action: Any) -> Any:
        result = self.step(action)
        if isinstance(self.game, pettingzoo.ParallelEnv):
            rewards = result[1]
        else:  # An agent that has left takes an empty step, which earns nothing.
            rewards = {} if action is None else self.game.rewards
        for agent, reward in rewards.items():
            self.returns[agent] += np.asarray(reward).item() if np.size(reward) == 1 else np.nan
        return result


def make_game(
    config: PettingZooConfig, factory: Callable[..., Any] | None, **extra: Any
) -> tuple[Any, RewardsTap | None]:
    """The game within its wrappers, and if it has any, its own rewards beneath them."""
    try:
        env = call_with_kwargs(config, factory or _find(config.id), **extra)
    except FailedToImport as error:
        raise UserError(f"env.id={config.id} needs a package: {error.__cause__}.") from None
    is_game = isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
    tap = RewardsTap(env) if config.wrappers and is_game else None
    for entry in config.wrappers:
        wrapper = load_part(name_and_options(entry)[0], "env.wrappers")
        env = with_options(wrapper, "env.wrappers", entry, "env")(env)
    if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        raise UserError(
            f"env.id={config.id} gave a {type(env).__name__}. With task=pettingzoo it must give an "
            "AECEnv or a ParallelEnv."
        )
    return env, tap


def _find(env_id: str) -> Callable[..., Any]:
    """Find a registered game.

    A game that is registered both ways is played in parallel, which takes fewer steps.
    """
    module_name, _, name = env_id.rpartition(":")
    if module_name and callable(own := getattr(load_named(module_name, "env.id"), name, None)):
        return own
    registries = {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
    for kind, registry in registries.items():
        if name in registry:
            return partial(pettingzoo.make, kind, name)
    near = suggest(name.removeprefix("pettingzoo."), {*registries["parallel"], *registries["aec"]})
    remedy = near if near.startswith("Did") else "Name your own as my_module:MyGame."
    raise UserError(f"env.id: PettingZoo has no env {name!r}. {remedy}")
