"""A compiled env with continuous actions: Pendulum-v1's physics. From this folder:

tidyrl train task=pendulum env.id=batch_pendulum:Pendulum
"""

import math

import numpy as np
from gymnasium.spaces import Box
from numba import njit

from tidyrl.envs.batch import CompiledEnv

GRAVITY, MASS, LENGTH, DT = 10.0, 1.0, 1.0, 0.05
TOP_SPEED, TOP_TORQUE = 8.0, 2.0


class Pendulum(CompiledEnv):
    """Swing a rod up and hold it there, with a motor that is too weak to lift it.

    Observation: the cosine and the sine of its angle from upright, and its spin.
    """

    observation_space = Box(np.float32([-1, -1, -TOP_SPEED]), np.float32([1, 1, TOP_SPEED]))
    action_space = Box(-TOP_TORQUE, TOP_TORQUE, (1,))
    max_episode_steps = 200

    def __init__(self, num_envs: int) -> None:
        self.angle, self.seen, reward = (
            np.zeros(num_envs),
            np.zeros((num_envs, 3)),
            np.zeros(num_envs),
        )
        super().__init__(
            reset=start,
            step=advance,
            arguments=(self.angle, self.seen, reward),
            observation=self.seen,
            reward=reward,
            terminated=np.zeros(num_envs, bool),
        )


@njit(cache=True)
def start(
    rows: np.ndarray, seeds: np.ndarray, angle: np.ndarray, seen: np.ndarray, reward: np.ndarray
) -> None:
    for row in range(len(rows)):
        if rows[row]:
            np.random.seed(seeds[row])  # In compiled code this is numba's generator, not numpy's.
            angle[row] = np.random.uniform(-math.pi, math.pi)
            seen[row] = math.cos(angle[row]), math.sin(angle[row]), np.random.uniform(-1, 1)


@njit(cache=True)
def advance(
    rows: np.ndarray, actions: np.ndarray, angle: np.ndarray, seen: np.ndarray, reward: np.ndarray
) -> None:
    """The actions come within their bounds."""
    for row in range(len(rows)):
        if not rows[row]:
            continue
        torque, sin, spin = actions[row, 0], seen[row, 1], seen[row, 2]
        from_upright = (angle[row] + math.pi) % (2 * math.pi) - math.pi
        reward[row] = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += DT * (3 * GRAVITY / (2 * LENGTH) * sin + 3 / (MASS * LENGTH**2) * torque)
        spin = min(max(spin, -TOP_SPEED), TOP_SPEED)
        angle[row] += DT * spin
        seen[row] = math.cos(angle[row]), math.sin(angle[row]), spin
