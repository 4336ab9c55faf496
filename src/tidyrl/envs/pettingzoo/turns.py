"""PettingZoo's two ways to play, as one: actions go in, and out comes what each agent has met."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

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
    """An AECEnv. Agents that have left take their last, empty step here."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Turn:
        self.env.reset(seed=seed)
        return self._next(Turn(), present=[])

    def step(self, actions: Mapping[Hashable, Any]) -> Turn:
        present, (action,) = list(self.env.agents), actions.values()
        self.env.step(action)
        return self._next(Turn(rewards=dict(self.env.rewards)), present)

    def _next(self, turn: Turn, present: list[Hashable]) -> Turn:
        env = self.env
        while env.agents and not turn.acting:
            if (agent := env.agent_selection) in turn.left:
                raise UserError(
                    f"env.id: {agent!r} is still selected after its last step. "
                    "Begin `step` with PettingZoo's _was_dead_step."
                )
            turn.observations[agent], _, terminated, truncated, turn.infos[agent] = env.last()
            if terminated or truncated:
                turn.left[agent] = bool(terminated)
                env.step(None)
            else:
                turn.acting.append(agent)
        turn.left = {agent: True for agent in present if agent not in env.agents} | turn.left
        return turn

    def cut_short(self, turn: Turn) -> None:
        for agent in self.env.agents:
            turn.observations[agent] = self.env.observe(agent)
            turn.left[agent] = bool(self.env.terminations[agent])


class Together:
    """A ParallelEnv. An agent that has left is not asked again, even if the env still lists it."""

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
