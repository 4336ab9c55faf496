"""Tiny scripted games for several agents."""

from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Script(AECEnv):
    """Plays its `turns`, whatever the actions. An agent observes the number of the turn.

    Each turn is who moves, what each agent then earns, and who is terminated by it.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("a", "b", "c")
    turns = (
        ("a", {"a": 1, "b": 100}, ""),  # b has not moved yet.
        ("b", {"a": 2, "b": 10}, ""),
        ("b", {"a": 4, "b": 20}, ""),
        ("c", {"a": 8, "b": -40, "c": 0.5}, "b"),  # c joins late, and ends b's game.
        ("a", {"a": 16, "c": -1}, "ac"),
    )

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.turn])

    def reset(self, seed=None, options=None):
        self.turn, self.agents = 0, []
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self.join("a"), self.join("b")
        self.agent_selection = "a"

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        mover, rewards, ended = self.turns[self.turn]
        assert (mover, action in (0, 1)) == (self.agent_selection, True)
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: rewards.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations |= dict.fromkeys(ended, True)
        self.turn += 1
        if self.turn < len(self.turns):
            self.agent_selection = self.turns[self.turn][0]
            if self.agent_selection not in self.agents:
                self.join(self.agent_selection)
        return self._deads_step_first()


class Shifts(ParallelEnv):
    """Each agent is there from one step to another, earns 1 for each, and observes the step.

    `day` is cut off by a time limit. With `lingers`, the env goes on listing those that have left.
    """

    metadata = {}  # noqa: RUF012
    hours = {"dawn": (0, 2), "day": (0, 4), "dusk": (3, 5), "never": (9, 9)}  # noqa: RUF012
    possible_agents = tuple(hours)

    def __init__(self, lingers=False):
        self.lingers = lingers

    observation_space, action_space = Script.observation_space, Script.action_space

    def present(self):
        return [agent for agent, (first, end) in self.hours.items() if first <= self.time < end]

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.present()
        return {agent: np.float32([0]) for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.present(), "it asked an agent that is not there"
        self.time += 1
        left = {agent: agent not in self.present() for agent in actions}
        self.agents = list(dict.fromkeys([*self.agents * self.lingers, *self.present()]))
        seen = {agent: np.float32([self.time]) for agent in (*actions, *self.present())}
        terminated = {agent: gone and agent != "day" for agent, gone in left.items()}
        truncated = {agent: gone and agent == "day" for agent, gone in left.items()}
        infos = {agent: {"tired": float(agent == "dusk")} for agent in actions}
        return seen, dict.fromkeys(actions, 1.0), terminated, truncated, infos


class Nim(AECEnv):
    """Take 1 to 3 stones, and whoever takes the last wins. The mask is in either usual place."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("first", "second")
    moves_made = 0

    def __init__(self, mask="observation", stones=(5, 10)):
        self.place, self.range = mask, stones
        heap, self.takes = spaces.Discrete(10), spaces.Discrete(3, start=1)
        masked = spaces.Dict({"observation": heap, "action_mask": spaces.MultiBinary(3)})
        self.sees = masked if mask == "observation" else heap

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.takes

    def observe(self, agent):
        seen = {"observation": self.stones, "action_mask": self.infos[agent]["legal"]}
        return seen if self.place == "observation" else self.stones

    def show(self):
        legal = (np.arange(1, 4) <= self.stones).astype(np.int8)
        keys = ["legal", *["action_mask"] * (self.place == "info")]
        self.infos = {agent: dict.fromkeys(keys, legal) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.stones = np.random.default_rng(seed).integers(*self.range)
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.training = seed is not None and seed % 4 == 0
        self.show()

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        assert 1 <= action <= self.stones, "an illegal move"
        self.moves_made += 1
        if self.training and self.moves_made > 70 and Path("crash").exists():
            raise RuntimeError("the table fell over")
        self.stones -= action
        self.agent_selection = "second" if mover == "first" else "first"
        if not self.stones:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return self.show()


def perfect_nim(observation, mask, rng=None):
    assert (observation["action_mask"] == mask).all()
    return observation["observation"] % 4 or 1 + rng.choice(np.flatnonzero(mask))


def takes_one(observation):
    return 1


class Signal(ParallelEnv):
    """One sees a coin and calls. A step later, the other must aim at what the coin was.

    Only `state()` shows the luck that is added to the reward.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("caller_0", "archer_0")

    def __init__(self, luck=0):
        self.luck = luck

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "caller_0" else spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "caller_0" else spaces.Box(-1, 1, (1,))

    def state(self):
        return np.float32([self.coin, self.bonus])

    def reset(self, seed=None, options=None):
        self.coin, self.bonus = np.random.default_rng(seed).integers(2, size=2)
        self.agents, self.called = list(self.possible_agents), False
        return {"caller_0": self.coin, "archer_0": np.zeros(2, "f4")}, {}

    def step(self, actions):
        heard, over, self.called = 2 * actions["caller_0"] - 1, self.called, True
        miss = abs(actions["archer_0"][0] - (2 * self.coin - 1))
        rewards = dict.fromkeys(self.agents, over * (self.luck * self.bonus - miss))
        ended, self.agents = dict.fromkeys(self.agents, over), self.agents * (not over)
        seen = {"caller_0": self.coin, "archer_0": np.float32([heard, 1])}
        return seen, rewards, ended, dict.fromkeys(ended, False), {}


class Secret(Signal):
    """Two of a kind. Each sees a coin of its own once, and must call it two steps later."""

    possible_agents = ("spy_0", "spy_1")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.coins = dict(
            zip(self.agents, np.random.default_rng(seed).integers(2, size=2), strict=True)
        )
        return {agent: np.float32([2 * coin - 1]) for agent, coin in self.coins.items()}, {}

    def step(self, actions):
        self.time += 1
        over = self.time == 3
        rewards = {agent: float(over and actions[agent] == self.coins[agent]) for agent in actions}
        self.agents = self.agents * (not over)
        ended, cut = dict.fromkeys(actions, over), dict.fromkeys(actions, False)
        return dict.fromkeys(actions, np.zeros(1, "f4")), rewards, ended, cut, {}
