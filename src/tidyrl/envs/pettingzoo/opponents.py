"""Who plays the other side of a Match: chance, a user's function, or another run's policy."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.filters.chain import Chain
from tidyrl.envs.pettingzoo.layout import STATUS, Layout
from tidyrl.envs.pettingzoo.match import Opponent, at_random
from tidyrl.envs.pettingzoo.team_policy import function_team
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import PolicyAgent


def as_opponent(player: Any, name: str) -> Opponent:
    if player is RandomPolicy:
        return at_random
    return partial(_trained if hasattr(player, "act") else _function, player, name)


def _function(
    function: Callable[..., Any], name: str, layout: Layout, rng: np.random.Generator
) -> PolicyAgent:
    """Make a function an opponent. One with a parameter `rng` gets the episode's own generator."""
    bound = partial(function, rng=rng) if "rng" in signature(function).parameters else function
    return PolicyAgent(function_team(bound, layout, name), 1)


def _trained(model: Any, name: str, layout: Layout, rng: np.random.Generator) -> PolicyAgent:
    """Make a trained model an opponent. Its run may have grouped the agents in another way."""
    own = getattr(model, "layout", None)
    if own is None or _shapes(own) != _shapes(layout):
        raise UserError(f"{name} was trained on other agents, observations or actions than these.")
    # A policy whose bounds are not the game's was trained behind `rescale`.
    is_rescaled = (own.spec.action.low, own.spec.action.high) != _bounds(layout)
    filters = Chain(["rescale"] if is_rescaled else [], layout.spec, 1)
    return PolicyAgent(_Adapted(model, dict(zip(own.names, layout.names, strict=True)), filters), 1)


def _bounds(layout: Layout) -> tuple[Any, ...]:
    return layout.spec.action.low, layout.spec.action.high


def _shapes(layout: Layout) -> tuple[Any, ...]:
    arrays, action = layout.spec.observations, layout.spec.action
    return [arrays[name] for name in layout.names], action.branches, len(action.low)


class _Adapted(NamedTuple):
    """Another run's team, under this game's names and within its bounds."""

    model: Any
    names: dict[str, str]
    filters: Chain

    @property
    def memory_size(self) -> int:
        return int(self.model.memory_size)

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        seen = {own: observation[name] for own, name in self.names.items()}
        action, memory = self.model.act(seen | {STATUS: observation[STATUS]}, mask, memory, rng)
        return self.filters.to_env(action, np.ones(len(mask), bool))[0], memory
