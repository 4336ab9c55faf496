"""One of a game's possible agents: its spaces as its policy has them, and its masks."""

from collections.abc import Hashable, Mapping
from inspect import signature
from typing import Any

import numpy as np
from gymnasium import spaces

from tidyrl.core.errors import UserError
from tidyrl.core.step import Array
from tidyrl.envs.gym.spaces import (
    MASK_KEY,
    describe_actions,
    flatten_mask,
    leaves,
    nest,
)
from tidyrl.envs.pettingzoo import layout


class Seat:
    def __init__(
        self, index: int, group: str, side: int | None, observed: Any, taken: Any, shared: Any
    ) -> None:
        """`shared` is its group's action space, which may order the keys of `taken` otherwise."""
        self.index, self.group, self.side = index, group, side
        self.action_space, self.own_action_space = shared, taken
        self.prefix = layout.prefix_of(group, index, side)
        self.has_mask = isinstance(observed, spaces.Dict) and MASK_KEY in observed.spaces
        if self.has_mask:
            observed = spaces.Dict([value for value in observed.items() if value[0] != MASK_KEY])
        self.observation_space = observed
        found = (leaf for _, leaf in leaves(observed, ""))
        blanks = (np.full(leaf.shape or (), getattr(leaf, "start", 0)) for leaf in found)
        self.blank = nest(observed, blanks)
        self.all_legal = np.ones(describe_actions(taken).choices, bool)
        self.mask_order = _mask_order(taken, shared)

    def mask(self, agent: Hashable, observation: Any, info: Any, game: Any) -> Array:
        """Find an agent's mask, in its observation, its info or the game's `action_masks`."""
        if not len(self.all_legal):
            return self.all_legal
        found = observation[MASK_KEY] if self.has_mask else (info or {}).get(MASK_KEY)
        if found is None and (found := _from_method(game, agent)) is None:
            return self.all_legal
        if len(mask := flatten_mask(found, self.own_action_space)) != len(self.all_legal):
            raise UserError(
                f"env.id: a mask has {len(mask)} entries, for {len(self.all_legal)} actions."
            )
        return mask[self.mask_order]


def _from_method(game: Any, agent: Hashable) -> Any:
    """Call `action_masks`.

    It may take the agent, give every agent's mask, or that of whoever is to act.
    """
    method = getattr(game, "action_masks", None) or getattr(game.unwrapped, "action_masks", None)
    if not callable(method):
        return None
    masks = method(agent) if signature(method).parameters else method()
    by_agent = isinstance(masks, Mapping) and not masks.keys().isdisjoint(game.possible_agents)
    return masks.get(agent) if by_agent else masks


def _mask_order(own: Any, shared: Any) -> Array:
    """For each choice of the `shared` space, its place in a mask of the agent's `own`."""
    places, start = {}, 0
    for keys, leaf in leaves(own, "action"):
        places[keys] = start + np.arange(count := describe_actions(leaf).choices)
        start += count
    return np.concatenate([places[keys] for keys, _ in leaves(shared, "action")])
