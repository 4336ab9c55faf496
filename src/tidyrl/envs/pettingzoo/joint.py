"""A PettingZoo game as one Gymnasium env, in which a step is one turn of whoever is to act.

So a game is probed, replayed, watched and shared among workers as any env is. layout.py says how
the agents lie in its observations and actions.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from tidyrl.core.errors import UserError, suggest
from tidyrl.envs.gym.making import FALLBACK_TIME_LIMIT
from tidyrl.envs.gym.own_reward import OWN_RESULTS
from tidyrl.envs.gym.spaces import MASK_KEY
from tidyrl.envs.pettingzoo import layout
from tidyrl.envs.pettingzoo.config import PettingZooConfig
from tidyrl.envs.pettingzoo.making import RewardsTap
from tidyrl.envs.pettingzoo.seat import Seat
from tidyrl.envs.pettingzoo.turns import TakingTurns, Together, Turn, as_number

MOST_AGENTS = 1000


class JointEnv(gymnasium.Env[Any, Any]):
    def __init__(self, env: Any, config: PettingZooConfig, tap: RewardsTap | None = None) -> None:
        """`tap` has the rewards of the game beneath its wrappers."""
        self.env, self.config, self.tap = env, config, tap
        self.turns = (TakingTurns if isinstance(env, AECEnv) else Together)(env)
        agents = list(getattr(env, "possible_agents", ()))
        if not 0 < len(agents) <= MOST_AGENTS:
            raise UserError(f"env.id: its possible_agents must list 1 to {MOST_AGENTS:,} agents.")
        pairs = {agent: (env.observation_space(agent), env.action_space(agent)) for agent in agents}
        groups, sides = groups_of(pairs, config), sides_of(agents, config)
        shared = {groups[agent]: pairs[agent][1] for agent in reversed(agents)}  # its first agent's
        self.seats = {
            agent: Seat(
                index, groups[agent], sides.get(agent), *pairs[agent], shared[groups[agent]]
            )
            for index, agent in enumerate(agents)
        }
        observed = [(seat.prefix, seat.observation_space) for seat in self.seats.values()]
        observed.append((layout.STATUS, spaces.Box(-np.inf, np.inf, (4, len(agents)))))
        if config.central_critic:
            observed.append((layout.STATE, self._state_space()))
        self.observation_space = spaces.Dict(observed)
        self.action_space = spaces.Dict(
            [(seat.prefix, seat.action_space) for seat in self.seats.values()]
        )
        self.acting: list[Hashable] = []
        self.steps = 0
        if tap:
            setattr(self, OWN_RESULTS, [layout.own_return(index) for index in range(len(agents))])

    def _state_space(self) -> spaces.Box:
        if isinstance(space := getattr(self.env, "state_space", None), spaces.Box):
            return space
        self.env.reset(seed=0)
        try:
            return spaces.Box(-np.inf, np.inf, np.shape(self.env.state()))
        except NotImplementedError:
            raise UserError("env.central_critic: this env has no state(). Add one.") from None

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.steps, turn = 0, self.turns.reset(seed)
        if not turn.acting:
            raise UserError("env.id: after reset, the env's `agents` has no agent that can act.")
        if self.tap:
            self.tap.returns.clear()
        return self._view(turn)

    def step(self, action: Mapping[str, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Step the game. The reward is only for show: the mean over all agents."""
        turn = self.turns.step({agent: action[self.seats[agent].prefix] for agent in self.acting})
        self.steps += 1
        cut = self.steps >= (self.config.max_episode_steps or FALLBACK_TIME_LIMIT)
        if cut and turn.acting:
            self.turns.cut_short(turn)
            turn.acting = []
        observation, info = self._view(turn)
        reward = sum(observation[layout.STATUS][layout.REWARD].tolist()) / len(self.seats)
        return observation, reward, not turn.acting, False, info

    def _view(self, turn: Turn) -> tuple[dict[str, Any], dict[str, Any]]:
        self.acting, status = turn.acting, np.zeros((4, len(self.seats)), np.float32)
        observation = {seat.prefix: seat.blank for seat in self.seats.values()}
        masks = [seat.all_legal for seat in self.seats.values()]
        for agent, reward in turn.rewards.items():
            status[layout.REWARD, self._seat(agent).index] = as_number(agent, reward)
        for agent, terminated in turn.left.items():
            seat, seen = self._seat(agent), None if terminated else turn.observations.get(agent)
            status[layout.TERMINATED if seen is None else layout.TRUNCATED, seat.index] = 1
            observation[seat.prefix] = seat.blank if seen is None else seen
        for agent in turn.acting:
            if (seen := turn.observations.get(agent)) is None:
                raise UserError(f"env.id: {agent!r} is to act, but was given no observation.")
            seat = self._seat(agent)
            status[layout.ACTING, seat.index], observation[seat.prefix] = 1, seen
            masks[seat.index] = seat.mask(agent, seen, turn.infos.get(agent), self.env)
        observation[layout.STATUS] = status
        if self.config.central_critic:
            observation[layout.STATE] = self.env.state()
        info = {MASK_KEY: np.concatenate(masks)} | self._metrics(turn)
        if tap := self.tap:
            info |= {layout.own_return(s.index): tap.returns[a] for a, s in self.seats.items()}
        return observation, info

    def _seat(self, agent: Hashable) -> Seat:
        if agent not in self.seats:
            raise UserError(f"env.id: {agent!r} is not among the env's possible_agents. Add it.")
        return self.seats[agent]

    def _metrics(self, turn: Turn) -> dict[str, Any]:
        """Each of env.metrics, as the mean over the agents that have just reported it."""
        infos = [
            agent_info for agent_info in turn.infos.values() if isinstance(agent_info, Mapping)
        ]
        found = {
            name: [agent_info[name] for agent_info in infos if agent_info.get(name) is not None]
            for name in self.config.metrics
        }
        return {name: _pooled(values) for name, values in found.items() if values}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _pooled(values: list[Any]) -> Any:
    """Pool the agents' values of a metric. A flag on which all agree stays a flag."""
    return (
        values[0] if all(value == values[0] for value in values[1:]) else sum(values) / len(values)
    )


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
