"""Nim, as a turn-based PettingZoo game: take one to three stones, and win by taking the last."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

MOST_STONES = 15
SEEN = spaces.Dict(
    {"observation": spaces.Discrete(MOST_STONES + 1), "action_mask": spaces.MultiBinary(3)}
)
TAKEN = spaces.Discrete(3, start=1)


class Nim(AECEnv):
    metadata = {"name": "nim"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent: str) -> spaces.Space:
        return SEEN

    def action_space(self, agent: str) -> spaces.Space:
        return TAKEN

    def observe(self, agent: str) -> dict:
        legal = np.arange(1, 4) <= self.stones
        return {"observation": self.stones, "action_mask": legal.astype(np.int8)}

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        self.stones = np.random.default_rng(seed).integers(8, MOST_STONES + 1)
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action: int | None) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.stones -= action
        self.agent_selection = "second" if mover == "first" else "first"
        if self.stones == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def perfect(observation: dict) -> int:
    """Leave a multiple of four, if that can be done."""
    return observation["observation"] % 4 or 1
