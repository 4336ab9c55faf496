"""A batch of games that reports each one's results: of all agents, or of one side in a match."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tidyrl.core import sums
from tidyrl.core.protocols import Env
from tidyrl.core.record import Record
from tidyrl.core.results import WRAPPED_RETURN
from tidyrl.core.seeding import Split, episode_seed, stream
from tidyrl.core.step import Action, Array, Observation, Step
from tidyrl.envs.pettingzoo.layout import ACTING, REWARD, STATUS, Layout, has_left, own_return
from tidyrl.envs.pettingzoo.team_policy import only
from tidyrl.envs.random_policy import RandomPolicy
from tidyrl.envs.runner import PolicyAgent

# Gives the agent that plays one episode, from that episode's own generator.
Opponent: TypeAlias = Callable[[Layout, np.random.Generator], PolicyAgent]


class Tally:
    """For each row's game so far: what each agent has earned, and whether it has taken part."""

    def __init__(self, rows: int, agents: int) -> None:
        self.returns, self.took_part = np.zeros((rows, agents)), np.zeros((rows, agents), bool)

    def start(self, rows: Array, acting: Array | bool = False) -> None:
        self.returns[rows], self.took_part[rows] = 0, acting

    def add(self, status: Array) -> None:
        self.returns += status[:, REWARD]
        self.took_part |= status.any(axis=1)

    def mean_of(self, returns: Array, agents: Array | bool) -> Array:
        """Each row's mean return, over those of these agents that took part."""
        counted = self.took_part & agents
        return sums.total(returns * counted, axis=1) / counted.sum(axis=1).clip(1)


class Scored:
    """Reports a game's results. Its `return` is the mean over the agents that took part."""

    def __init__(self, env: Env) -> None:
        self.env, self.spec, self.num_envs = env, env.spec, env.num_envs
        self.render, self.close, self.layout = env.render, env.close, Layout(env.spec)
        self.tally = Tally(env.num_envs, len(self.layout.prefixes))
        self.running = np.zeros(env.num_envs, bool)

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        observation, mask = self.env.reset(rows, episodes)
        self.tally.start(rows, observation[STATUS][rows, ACTING])
        self.running |= rows
        return observation, mask

    def step(self, action: Action) -> tuple[Step, Record]:
        step, record = self.env.step(action)
        self.tally.add(step.observation[STATUS] * self.running[:, None, None])
        self.running &= ~step.done
        info, names = dict(step.info), list(map(own_return, range(self.tally.returns.shape[1])))
        if names[0] not in info:
            return step._replace(info=info | self.results(self.tally.returns)), record
        own = np.stack([info.pop(name) for name in names], axis=1)
        info[WRAPPED_RETURN] = self.results(self.tally.returns)["return"]
        returns = np.where(np.isfinite(own), own, self.tally.returns)
        return step._replace(info=info | self.results(returns)), record

    def results(self, returns: Array) -> dict[str, Array]:
        results, agents = {"return": self.tally.mean_of(returns, True)}, np.arange(returns.shape[1])
        if len(groups := self.layout.groups) > 1:
            for name, group in groups.items():
                results[f"return_{name}"] = self.tally.mean_of(
                    returns, np.isin(agents, group.agents)
                )
        return results


class Match(Scored):
    """A game against opponents.

    The policy has the first side in even episodes, and the second in odd ones.

    Each opponent in turn plays the other side for two episodes. The side whose agents have the
    higher mean return wins.
    """

    def __init__(
        self, env: Env, split: Split, opponents: Sequence[Opponent], opening_moves: int = 0
    ) -> None:
        """In the opening moves, both sides play at random."""
        super().__init__(env)
        self.split, self.opponents, self.opening_moves = split, opponents, opening_moves
        self.ours, self.moves = np.zeros_like(self.tally.took_part), np.zeros(env.num_envs, int)
        self.players: dict[int, tuple[PolicyAgent, PolicyAgent]] = {}  # the opening's, and theirs
        # The agent to which each of a row's choices and continuous values belongs.
        self.owners = [array[0].astype(int) for array in self.layout.blank_action(1)]
        for group in self.layout.groups.values():
            for owners, places in zip(self.owners, (group.branches, group.values), strict=True):
                owners[places] = group.agents[:, None]

    def reset(self, rows: Array, episodes: Array) -> tuple[Observation, Array]:
        for row in np.flatnonzero(rows).tolist():
            episode = int(episodes[row])
            rng = stream(episode_seed(self.split, 0, episode), "opponent")
            opponent = self.opponents[episode // 2 % len(self.opponents)]
            self.players[row] = (at_random(self.layout, rng), opponent(self.layout, rng))
            self.ours[row], self.moves[row] = self.layout.sides == episode % 2, 0
        self.observation, self.mask = super().reset(rows, episodes)
        return only(self.observation, self.ours), self.mask

    def step(self, action: Action) -> tuple[Step, Record]:
        joint, theirs = Action(*map(np.copy, action)), only(self.observation, ~self.ours)
        opening = self.moves < self.opening_moves
        concerned = (theirs[STATUS][:, ACTING] > 0) | (has_left(theirs[STATUS]) & ~self.ours)
        for row in np.flatnonzero(self.running & (opening | concerned.any(axis=1))).tolist():
            one = slice(row, row + 1)
            seen = {name: array[one] for name, array in theirs.items()}
            view, (chance, opponent) = (seen, self.mask[one], np.zeros(1, bool)), self.players[row]
            if opening[row] and opponent.policy.memory_size and concerned[row].any():
                opponent.choose(*view)  # It remembers the opening, as our side does.
            chosen = (chance if opening[row] else opponent).choose(*view)
            for values, new, owners in zip(joint, chosen, self.owners, strict=True):
                np.copyto(values[row], new[0], where=opening[row] | ~self.ours[row, owners])
        self.moves, was_running = self.moves + 1, self.running.copy()
        step, record = super().step(joint)
        self.observation, self.mask = step.observation, step.action_mask
        earned = sums.total(step.observation[STATUS][:, REWARD] * self.ours, axis=1)
        reward = np.where(was_running, earned / self.ours.sum(axis=1).clip(1), 0)
        seen = only(step.observation, self.ours)
        return step._replace(action=action, observation=seen, reward=reward), record

    def results(self, returns: Array) -> dict[str, Array]:
        ours, theirs = (
            self.tally.mean_of(returns, self.ours),
            self.tally.mean_of(returns, ~self.ours),
        )
        outcomes = {"win": ours > theirs, "draw": ours == theirs, "loss": ours < theirs}
        return {"return": ours, "opponent_return": theirs, **outcomes}


def other_side(results: dict[str, Array]) -> dict[str, Array]:
    """A Match's results, as its opponent had them."""
    pairs = (("return", "opponent_return"), ("win", "loss"))
    return results | {a: results[b] for pair in pairs for a, b in (pair, pair[::-1])}


def at_random(layout: Layout, rng: np.random.Generator) -> PolicyAgent:
    return PolicyAgent(RandomPolicy(layout.spec.action, rng), 1)
