"""PettingZoo's two ways to play, as one: actions go in, and out comes what each agent has met."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidyrl.core.errors import UserError


@dataclass
class Turn:
    """All that has happened since the last actions, by agent."""

    acting: list[Hashable] = field(default_factory=list)
    # Those that have left, and whether that was a termination and no time limit.
    left: dict[Hashable, bool] = field(default_factory=dict)
    rewards: Mapping[Hashable, Any] = field(default_factory=dict)
    # Of at least those that act, and those that a time limit has stopped.
    observations: dict[Hashable, Any] = field(default_factory=dict)
    infos: dict[Hashable, Any] = field(default_factory=dict)


class TakingTurns:
    """Steps an AECEnv. Agents that have left take their last, empty step here."""

    def __init__(self, env: Any) -> None:
        self.env = env
        # What each agent has earned since it last acted, by the env's `rewards`.
        self.owed: dict[Hashable, Any] = {}

    def reset(self, seed: int | None) -> Turn:
        self.env.reset(seed=seed)
        self.owed = {}
        return self._next(Turn(), present=[])

    def step(self, actions: Mapping[Hashable, Any]) -> Turn:
        present, ((mover, action),) = list(self.env.agents), actions.items()
        self.env.step(action)
        rewards, self.owed[mover] = dict(self.env.rewards), 0.0
        for agent, reward in rewards.items():
            self.owed[agent] = self.owed.get(agent, 0.0) + as_number(agent, reward)
        return self._next(Turn(rewards=rewards), present)

    def _next(self, turn: Turn, present: list[Hashable]) -> Turn:
        env = self.env
        while env.agents and not turn.acting:
            if (agent := env.agent_selection) in turn.left:
                raise UserError(
                    f"env.id: {agent!r} is still selected after its last step. "
                    "Begin `step` with PettingZoo's _was_dead_step."
                )
            turn.observations[agent], earned, terminated, truncated, turn.infos[agent] = env.last()
            self._check_reward(agent, as_number(agent, earned))
            if terminated or truncated:
                turn.left[agent] = bool(terminated)
                env.step(None)
            else:
                turn.acting.append(agent)
        turn.left = {agent: True for agent in present if agent not in env.agents} | turn.left
        return turn

    def _check_reward(self, agent: Hashable, earned: float) -> None:
        """Refuse rewards that do not add up.

        An AECEnv books each reward twice. Where the two disagree, either may be wrong.
        """
        owed = self.owed.get(agent, 0.0)
        if math.isfinite(owed) and not math.isclose(earned, owed, rel_tol=1e-4, abs_tol=1e-6):
            raise UserError(
                f"env.id: last() gives {agent!r} a reward of {earned:g}, but its `rewards` since "
                f"its last move add up to {owed:g}.\nIn each step, set the mover's "
                "_cumulative_rewards to 0, "
                "set `rewards` anew for all agents, and call _accumulate_rewards()."
            )

    def cut_short(self, turn: Turn) -> None:
        for agent in self.env.agents:
            turn.observations[agent] = self.env.observe(agent)
            turn.left[agent] = bool(self.env.terminations[agent])


class Together:
    """Steps a ParallelEnv.

    An agent that has left is not asked again, even if the env still lists it.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.gone = env, set[Hashable]()

    def reset(self, seed: int | None) -> Turn:
        result, self.gone = self.env.reset(seed=seed), set()
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UserError("env.id: the env's reset must return (observations, infos).")
        return Turn(list(self.env.agents), observations=result[0], infos=result[1])

    def step(self, actions: Mapping[Hashable, Any]) -> Turn:
        observations, rewards, terminated, truncated, infos = self.env.step(dict(actions))
        agents = list(self.env.agents)
        for agent in (agent for agent in agents if agent in self.gone):
            if agent in terminated and not (terminated[agent] or truncated.get(agent)):
                raise UserError(
                    f"env.id: {agent!r} has ended, and is still in `agents` with no flag set.\n"
                    "Take it out of `agents` until it comes back. If it never left, do not flag it."
                )
        left = {
            agent: bool(terminated.get(agent) or not truncated.get(agent))
            for agent in dict.fromkeys([*actions, *agents])
            if agent not in self.gone
            and (terminated.get(agent) or truncated.get(agent) or agent not in agents)
        }
        self.gone = (self.gone | left.keys()).intersection(agents)
        acting = [agent for agent in agents if agent not in self.gone]
        return Turn(acting, left, rewards, observations, infos)

    def cut_short(self, turn: Turn) -> None:
        turn.left |= dict.fromkeys(turn.acting, False)


def as_number(agent: Hashable, reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise UserError(f"env.id: the reward of {agent!r} is {reward!r}, not a number.") from None
