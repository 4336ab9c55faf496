"""A compiled batch env of your own: CartPole-v1's physics, all rows in one call. From this folder:

tidyrl train task=cartpole env.id=batch_cartpole:CartPole
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from numba import njit

from tidyrl.envs.batch import CompiledEnv

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, DT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
MASS = CART_MASS + POLE_MASS
TRACK_END, FALLEN = 2.4, math.radians(12)


class CartPole(CompiledEnv):
    """Push a cart left (0) or right (1) to keep its pole up, for a reward of 1 a step.

    Observation: the cart's position and speed, and the pole's angle and spin.
    """

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(2)
    max_episode_steps = 500

    def __init__(self, num_envs: int) -> None:
        self.state, fallen = np.zeros((num_envs, 4)), np.zeros(num_envs, bool)
        super().__init__(
            reset=start,
            step=advance,
            arguments=(self.state, fallen),
            observation=self.state,
            reward=np.ones(num_envs),
            terminated=fallen,
        )


@njit(cache=True)
def start(rows: np.ndarray, seeds: np.ndarray, state: np.ndarray, fallen: np.ndarray) -> None:
    for row in range(len(rows)):
        if rows[row]:
            np.random.seed(seeds[row])  # In compiled code this is numba's generator, not numpy's.
            for index in range(4):
                state[row, index] = np.random.uniform(-0.05, 0.05)


@njit(cache=True)
def advance(rows: np.ndarray, actions: np.ndarray, state: np.ndarray, fallen: np.ndarray) -> None:
    """The equations of Barto, Sutton and Anderson (1983), without friction, in Euler steps."""
    for row in range(len(rows)):
        if not rows[row]:
            continue
        x, speed, angle, spin = state[row, 0], state[row, 1], state[row, 2], state[row, 3]
        sin, cos = math.sin(angle), math.cos(angle)
        push = (
            (FORCE if actions[row] else -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin
        ) / MASS
        turning = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / MASS))
        state[row, 0] = x + DT * speed
        state[row, 1] = speed + DT * (push - POLE_MASS * HALF_LENGTH * turning * cos / MASS)
        state[row, 2] = angle + DT * spin
        state[row, 3] = spin + DT * turning
        fallen[row] = abs(state[row, 0]) > TRACK_END or abs(state[row, 2]) > FALLEN
