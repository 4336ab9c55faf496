"""From rewards to learning targets. All arrays are [T, N]."""

import numpy as np
from torch import Tensor

from tidyrl.core import sums
from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.native.calls import Call
from tidyrl.native.compiled import compiled


def estimate_advantages(
    reward: Array, value: Array, next_value: Array, ended: Array, gamma: float, gae_lambda: float
) -> Array:
    """Generalised advantage estimation (Schulman et al., 2016).

        delta[t] = reward[t] + gamma * next_value[t] - value[t]
        A[t] = delta[t] + gamma * lambda * A[t + 1], unless an episode ended at t

    `next_value` is 0 after a termination. After a time limit it is the value of the final
    observation, because the episode could have gone on.
    """
    delta, carried = reward + gamma * next_value - value, float(gamma * gae_lambda) * ~ended
    return discounted_sums(delta[::-1], carried[::-1], np.zeros(len(delta.T)))[::-1].astype(
        np.float32
    )


def advantage_change(
    change: Array, terminated: Array, ended: Array, gamma: float, gae_lambda: float
) -> Array:
    """How GAE changes when the values do. It is linear in them, so no reward is needed.

    After a time limit or a rollout's last step, the value is taken to change as the one before it.
    """
    following = np.where(ended, change, np.vstack([change[1:], change[-1:]]))
    next_change = np.where(terminated, np.float32(0), following)
    return estimate_advantages(np.zeros_like(change), change, next_change, ended, gamma, gae_lambda)


def discounted_sums(terms: Array, carried: Array, before: Array) -> Array:
    """sums[t] = terms[t] + carried[t] * sums[t - 1], where sums[-1] is `before`."""
    rows = np.vstack([before, terms])
    _accumulate(rows, np.ascontiguousarray(carried))
    return rows[1:]


@compiled
def _accumulate(rows: Array, carried: Array) -> None:
    for t in range(len(carried)):
        for row in range(rows.shape[1]):
            rows[t + 1, row] += carried[t, row] * rows[t, row]


def standardised(values: Tensor, ignored: Tensor | None = None) -> Tensor:
    """Standardise the values.

    Any that are `ignored` take no part, and stay 0. A single one is left as it is.
    """
    if ignored is None:
        return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values
    count, values = (~ignored).sum(), values * ~ignored
    centred = (values - values.sum() / count.clamp(min=1)) * ~ignored
    spread = (centred.square().sum() / (count - 1).clamp(min=1)).sqrt()
    return (centred / (spread + 1e-8)).where(count > 1, values)


def explained_variance(predicted: Array, actual: Array) -> float:
    """The share of the returns' variance that the critic explains.

    1 is a perfect critic, and 0 no better than a constant. NaN if the returns are constant.
    """
    variance = sums.variance(actual)
    return 1 - sums.variance(actual - predicted) / variance if variance > 0 else float("nan")


@compiled
def reward_unit(moments: Array) -> float:
    """The standard deviation of the discounted return, from a RewardScaler's moments."""
    mean, mean_square = moments[1] / max(moments[0], 1), moments[2] / max(moments[0], 1)
    # The floor keeps a return that never varies from blowing the rewards up.
    variance = max(mean_square - mean * mean, 1e-4 * mean_square)
    return np.sqrt(variance) if variance > 0 else 1.0


class RewardScaler:
    """Keeps value targets near unit size, whatever the units of the reward."""

    def __init__(self, num_envs: int) -> None:
        self.discounted = np.zeros(num_envs)
        self.moments = np.zeros(3)  # of the discounted return: count, sum, sum of squares

    def __call__(self, reward: Array, ended: Array, gamma: float) -> Array:
        _pool_returns(
            self.moments, self.discounted, reward.astype(float), ended, float(gamma), np.inf
        )
        return reward / np.float64(reward_unit(self.moments))

    def noting(self, reward: Array, ended: Array, gamma: float, limit: float) -> Call:
        """The stage that takes note of one step, whose rewards count up to the size `limit`."""
        step = (reward[None], ended[None], float(gamma), float(limit))
        return Call(_pool_returns, self.moments, self.discounted, *step)

    def writing_unit(self, unit: Array) -> Call:
        """The stage that writes what rewards are now divided by into an array of one number."""
        return Call(_write_unit, unit.reshape(1), self.moments)

    def state_dict(self) -> State:
        return {"discounted": self.discounted.copy(), "moments": self.moments.copy()}

    def load_state_dict(self, state: State) -> None:
        self.discounted[:], self.moments[:] = state["discounted"], state["moments"]


@compiled
def _write_unit(unit: Array, moments: Array) -> None:
    unit[0] = reward_unit(moments)


@compiled
def _pool_returns(
    moments: Array, discounted: Array, reward: Array, ended: Array, gamma: float, limit: float
) -> None:
    total, squares = 0.0, 0.0
    for t in range(len(reward)):
        for row in range(reward.shape[1]):
            value = min(max(reward[t, row], -limit), limit) + gamma * discounted[row]
            total, squares = total + value, squares + value * value
            discounted[row] = 0 if ended[t, row] else value
    moments[0] += reward.size
    moments[1] += total
    moments[2] += squares
