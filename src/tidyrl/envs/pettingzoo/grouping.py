"""Which agents share a policy, and which side each is on."""

import re
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

from tidyrl.core.errors import UserError, suggest
from tidyrl.envs.pettingzoo.config import PettingZooConfig


def groups_of(spaces: dict[Hashable, Any], config: PettingZooConfig) -> dict[Hashable, str]:
    """Put the agents into groups. `spaces` has each agent's observation and action space."""
    groups: dict[Hashable, str] = {}
    for name, patterns in config.groups.items():
        first, *_ = members = _matching(list(spaces), patterns, f"env.groups.{name}")
        for agent in members:
            if groups.setdefault(agent, name) != name:
                raise UserError(f"env.groups: {agent} is in both {groups[agent]} and {name}.")
            if spaces[agent] != spaces[first]:
                raise UserError(
                    f"env.groups.{name}: {first} and {agent} have different spaces, so they cannot "
                    "share a policy."
                )
    while rest := [agent for agent in spaces if agent not in groups]:
        members = [agent for agent in rest if spaces[agent] == spaces[rest[0]]]
        stems = {re.sub("[^A-Za-z_].*", "", str(agent)).strip("_") for agent in members}
        stem = (stems.pop() if len(stems) == 1 else "") or "agents"
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        groups |= dict.fromkeys(members, next(n for n in names if n not in groups.values()))
    return groups


def sides_of(agents: list[Hashable], config: PettingZooConfig) -> dict[Hashable, int]:
    if not config.self_play:
        return {}
    if len(agents) != 2 and not config.first_side:
        raise UserError(
            f"env.self_play needs two sides, and this env has {len(agents)} agents. "
            "List those of one side in env.first_side."
        )
    first = (
        _matching(agents, config.first_side, "env.first_side") if config.first_side else agents[:1]
    )
    if len(first) == len(agents):
        raise UserError("env.first_side has every agent, which leaves none for the second.")
    return {agent: int(agent not in first) for agent in agents}


def _matching(agents: list[Hashable], patterns: Sequence[str], key: str) -> list[Hashable]:
    def matches(agent: Hashable, pattern: str) -> bool:
        return str(agent) == pattern or fnmatchcase(str(agent), pattern)

    for pattern in patterns or [""]:
        if not any(matches(agent, pattern) for agent in agents):
            raise UserError(f"{key}: no agent is {pattern!r}. {suggest(pattern, map(str, agents))}")
    return [agent for agent in agents if any(matches(agent, pattern) for pattern in patterns)]
