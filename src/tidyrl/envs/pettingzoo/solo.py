"""A game as one group's policy meets it, for checking an export on real observations."""

from typing import Any

import gymnasium
import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.envs.gym.spaces import MASK_KEY, describe_actions, per_row
from tidyrl.envs.pettingzoo.joint import JointEnv
from tidyrl.envs.random_policy import RandomPolicy

TRIES = 100


class Solo(gymnasium.Env[Any, Any]):
    """A game as one agent meets it: the first of its group that is to act.

    All others act at random.
    """

    def __init__(self, env: JointEnv, group: str) -> None:
        self.env, self.group = env, group
        self.members = {k: v for k, v in env.seats.items() if v.group == group}
        self.seat = next(iter(self.members.values()))
        self.observation_space = self.seat.observation_space
        self.action_space = self.seat.action_space
        self.random = RandomPolicy(describe_actions(env.action_space))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        for _ in range(TRIES):
            self.seen, self.info = self.env.reset(seed=int(self.np_random.integers(2**31)))
            if self._reach_turn():
                return self._view()
        raise UserError(f"No agent of the group {self.group} acted in {TRIES} random games.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._advance({self.seat.prefix: action})
        ended = not self._reach_turn()
        observation, info = self._view()
        return observation, 0.0, ended, False, info

    def _reach_turn(self) -> bool:
        while self.env.acting:
            for agent in filter(self.members.__contains__, self.env.acting):
                self.seat = self.members[agent]
                return True
            self._advance({})
        return False

    def _advance(self, own: dict[str, Any]) -> None:
        action, _ = self.random.act({}, self.info[MASK_KEY][None], np.zeros(0), self.np_random)
        (drawn,) = per_row(self.env.action_space, iter(self.random.spec.to_parts(*action)))
        self.seen, *_, self.info = self.env.step(drawn | own)

    def _view(self) -> tuple[Any, dict[str, Any]]:
        start = sum(
            len(seat.all_legal) for seat in self.env.seats.values() if seat.index < self.seat.index
        )
        mask = self.info[MASK_KEY][start : start + len(self.seat.all_legal)]
        return self.seen[self.seat.prefix], {MASK_KEY: mask}

    def close(self) -> None:
        self.env.close()
