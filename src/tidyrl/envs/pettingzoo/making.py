"""From `env.id`, `env.kwargs` and `env.wrappers` to one PettingZoo env."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from tidyrl.core.errors import UserError, suggest
from tidyrl.envs.gym.making import call_with_kwargs
from tidyrl.envs.pettingzoo.config import PettingZooConfig
from tidyrl.support.plugins import load_named, load_part, name_and_options, with_options


def make_game(config: PettingZooConfig, factory: Callable[..., Any] | None, **extra: Any) -> Any:
    try:
        env = call_with_kwargs(config, factory or _find(config.id), **extra)
    except FailedToImport as error:
        raise UserError(f"env.id={config.id} needs a package: {error.__cause__}.") from None
    for entry in config.wrappers:
        wrapper = load_part(name_and_options(entry)[0], "env.wrappers")
        env = with_options(wrapper, "env.wrappers", entry, "env")(env)
    if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        raise UserError(
            f"env.id={config.id} gave a {type(env).__name__}. With task=pettingzoo it must give an "
            "AECEnv or a ParallelEnv."
        )
    return env


def _find(env_id: str) -> Callable[..., Any]:
    """A game that is registered both ways is played in parallel, which takes fewer steps."""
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
