"""How all the agents of a game lie in one row of an Env. It follows from the spec alone.

Each agent's arrays and actions have a prefix, GROUP/INDEX, or GROUP/INDEX/SIDE in a game of two
sides. An agent's observation means something only while it is to act, or has just left.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidyrl.core.spec import ActionSpec, EnvSpec
from tidyrl.core.step import Action, Array, Observation

# Two more observations: [4, agents] with these rows, and the env's state for central critics.
STATUS, STATE = "/status", "/state"
ACTING, REWARD, TERMINATED, TRUNCATED = range(4)


def prefix_of(group: str, index: int, side: int | None) -> str:
    return f"{group}/{index}" if side is None else f"{group}/{index}/{side}"


def own_return(index: int) -> str:
    """The key of `info` with an agent's return beneath env.wrappers, where there are any."""
    return f"/own_return/{index}"


def has_left(status: Array) -> Array:
    """Which agents have left with the last step, as [N, agents]."""
    return (status[:, TERMINATED] + status[:, TRUNCATED]) > 0


class Group(NamedTuple):
    """The agents that share a policy. An agent in a row is given by `rows` and `members`."""

    spec: EnvSpec  # of one of them
    agents: Array
    names: dict[str, list[str]]  # for each array of `spec`, every member's own
    # [members, ...]: where each one's mask, choices and continuous values lie in a row's.
    choices: Array
    branches: Array
    values: Array

    def observation(self, joint: Observation, rows: Array, members: Array) -> Observation:
        seen = {
            name: np.stack([joint[key] for key in names], axis=1)[rows, members]
            for name, names in self.names.items()
        }
        return seen | ({STATE: joint[STATE][rows]} if STATE in joint else {})

    def mask(self, joint: Array, rows: Array, members: Array) -> Array:
        return joint[rows[:, None], self.choices[members]]

    def put(self, action: Action, joint: Action, rows: Array, members: Array) -> None:
        joint.discrete[rows[:, None], self.branches[members]] = action.discrete
        joint.continuous[rows[:, None], self.values[members]] = action.continuous


class Layout:
    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        self.prefixes = list(dict.fromkeys(part.name.split(".")[0] for part in spec.action.parts))
        fields = [prefix.split("/") for prefix in self.prefixes]
        self.sides = np.array([int(field[2]) for field in fields if len(field) > 2])
        owners = np.array([field[0] for field in fields])
        self.groups = {
            name: self._group(np.flatnonzero(owners == name))
            for name in dict.fromkeys(owners.tolist())
        }

    @property
    def names(self) -> list[str]:
        """The names of the agents' arrays, in an order that their groups do not change."""
        return [name for prefix in self.prefixes for name in self._arrays(prefix).values()]

    def blank_action(self, rows: int) -> Action:
        action = self.spec.action
        discrete = np.zeros((rows, len(action.branches)), np.int64)
        return Action(discrete, np.zeros((rows, len(action.low)), np.float32))

    def _arrays(self, prefix: str) -> dict[str, str]:
        """An agent's arrays, by the names that its own policy knows."""
        pieces = ((name, *name.partition(".")) for name in sorted(self.spec.observations))
        return {own or "obs": name for name, owner, _, own in pieces if owner == prefix}

    def _group(self, agents: Array) -> Group:
        action, prefixes = self.spec.action, [self.prefixes[agent] for agent in agents]
        owners: list[list[str]] = [[], []]  # of each branch, and of each continuous value
        for part in action.parts:
            owners[part.continuous] += [part.name.split(".")[0]] * int(np.prod(part.shape))
        branches, values, choices = (
            np.array([np.flatnonzero(np.array(owned, str) == prefix) for prefix in prefixes])
            for owned in (*owners, np.repeat(np.array(owners[0], str), action.branches))
        )
        own = ActionSpec(
            branches=tuple(action.branches[i] for i in branches[0]),
            start=tuple(action.start[i] for i in branches[0]),
            low=tuple(action.low[i] for i in values[0]),
            high=tuple(action.high[i] for i in values[0]),
            parts=tuple(
                replace(part, name=part.name.partition(".")[2])
                for part in action.parts
                if part.name.split(".")[0] == prefixes[0]
            ),
        )
        arrays = list(map(self._arrays, prefixes))
        observations = {name: self.spec.observations[joint] for name, joint in arrays[0].items()}
        names = {name: [by_name[name] for by_name in arrays] for name in observations}
        return Group(EnvSpec(observations, own), agents, names, choices, branches, values)
