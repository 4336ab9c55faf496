"""A Policy for whole games, from one for each group of agents."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tidyrl.core.protocols import Policy
from tidyrl.core.step import Action, Array, Observation
from tidyrl.envs.function_policy import FunctionPolicy
from tidyrl.envs.gym.spaces import MASK_KEY
from tidyrl.envs.pettingzoo.layout import ACTING, STATE, STATUS, Layout, has_left


class TeamPolicy:
    """Plays each group's agents with that group's policy.

    Only agents that are to act are asked. Each has a memory of its own, until it leaves.
    """

    def __init__(self, layout: Layout, policies: Mapping[str, Policy]) -> None:
        self.layout, self.policies = layout, policies
        self.width = max(policy.memory_size for policy in policies.values())
        self.memory_size = self.width * len(layout.prefixes)

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        status, action = observation[STATUS], self.layout.blank_action(len(mask))
        own = memory.reshape(len(mask), len(self.layout.prefixes), self.width).copy()
        own[has_left(status)] = 0
        for name, policy in self.policies.items():
            group = self.layout.groups[name]
            rows, members = at = np.nonzero(status[:, ACTING, group.agents])
            if len(rows):
                place = (rows, group.agents[members], slice(policy.memory_size))
                seen, legal = group.observation(observation, *at), group.mask(mask, *at)
                chosen, own[place] = policy.act(seen, legal, own[place], rng)
                group.put(chosen, action, *at)
        return action, own.reshape(memory.shape)


class _AgentsFunction(FunctionPolicy):
    """A user's function as one agent's policy.

    A Dict observation has its mask in it, as in PettingZoo.
    """

    def act(
        self, observation: Observation, mask: Array, memory: Array, rng: Any = None
    ) -> tuple[Action, Array]:
        seen = {name: array for name, array in observation.items() if name != STATE}
        return super().act(seen if "obs" in seen else seen | {MASK_KEY: mask}, mask, memory)


def function_team(function: Callable[..., Any], layout: Layout, name: str) -> TeamPolicy:
    """A team whose agents all play one function, which is called for one agent at a time."""
    groups = layout.groups.items()
    return TeamPolicy(layout, {k: _AgentsFunction(function, v.spec, name) for k, v in groups})


def only(observation: Observation, agents: Array) -> Observation:
    """The observation as if none but these agents [N, agents] were to act."""
    status = observation[STATUS].copy()
    status[:, ACTING] *= agents
    return observation | {STATUS: status}
