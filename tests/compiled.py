"""A compiled env, and the same one stepped through its methods."""

import numpy as np
from gymnasium import spaces
from numba import njit

from tidyrl.envs.batch import CompiledEnv


@njit(cache=True)
def show(row, state, seen, mask):
    seen[0][row, 0], seen[0][row, 1] = state[row, 0], state[row, 1] / 7
    seen[1][row] = int(state[row, 0]) % 3
    for choice in range(3):
        mask[row, choice] = choice != seen[1][row]


@njit(cache=True)
def start(rows, seeds, state, seen, mask, outcome, fault):
    for row in range(len(rows)):
        if rows[row]:
            state[row, 0], state[row, 1] = seeds[row] // 4 % 11, 0
            show(row, state, seen, mask)


@njit(cache=True)
def advance(rows, actions, state, seen, mask, outcome, fault):
    (amount, choice, push), (reward, ended, cost, is_big) = actions, outcome
    for row in range(len(rows)):
        if not rows[row]:
            continue
        state[row, 0] += 1
        state[row, 1] += amount[row, 0] * push[row, 1] - choice[row]
        reward[row], ended[row] = state[row, 1] / 3, state[row, 0] == 12
        cost[row], is_big[row] = push[row, 0] if choice[row] else np.nan, amount[row, 0] > 2
        show(row, state, seen, mask)
        if row == 1 and state[row, 0] == 5:
            spoil(fault, seen, mask, reward)


@njit(cache=True)
def spoil(fault, seen, mask, reward):
    if fault == 1:
        seen[0][1, 0] = np.nan
    elif fault == 2:
        seen[1][1] = 3
    elif fault == 3:
        mask[1] = False
    elif fault == 4:
        reward[1] = np.inf
    elif fault == 5:
        raise KeyError("its own")
    while fault == 6:
        reward[1] = np.random.random()


class Everything(CompiledEnv):
    """It has nested spaces, a mask, metrics, and episodes that end in both ways."""

    observation_space = spaces.Dict(level=spaces.Box(-99, 99, (2,)), turn=spaces.Discrete(3))
    action_space = spaces.Dict(
        amount=spaces.Box(0, 5, (1,), np.int64),
        choice=spaces.Discrete(3, start=-1),
        push=spaces.Box(1, 4, (2,)),
    )
    max_episode_steps = 9

    def __init__(self, rows, fault=0):
        seen, mask = (np.zeros((rows, 2)), np.zeros(rows, np.int32)), np.ones((rows, 3), bool)
        outcome = (np.zeros(rows), np.zeros(rows, bool), np.zeros(rows), np.zeros(rows, bool))
        super().__init__(
            start,
            advance,
            (np.zeros((rows, 2)), seen, mask, outcome, fault),
            observation={"level": seen[0], "turn": seen[1]},
            reward=outcome[0],
            terminated=outcome[1],
            info={"cost": outcome[2], "is_big": outcome[3]},
            mask=mask,
        )


class EverythingInPython(Everything):
    def step(self, rows, actions):
        return super().step(rows, actions)
