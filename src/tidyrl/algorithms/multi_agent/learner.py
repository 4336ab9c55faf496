"""PPO for one group's policy: its agents' moves go in, and an update comes out."""

from typing import Any

import numpy as np

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.advantages import (
    RewardScaler,
)
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.multi_agent.moves import Moves
from tidyrl.algorithms.multi_agent.padding import policy_for, rounded_up, sampler_for
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO, critic_metrics
from tidyrl.core.protocols import Policy
from tidyrl.core.spec import ArraySpec
from tidyrl.core.step import Array


class GroupLearner(PPO):
    """PPO for one group of agents. It is given its moves, where PPO collects a rollout."""

    checkpointed = ("optimiser", "extra_losses", "reward_scale", "adaptive_lr", "moves")

    def __init__(
        self, config: PPOConfig, setup: Setup, arrays: dict[str, ArraySpec], streams: int
    ) -> None:
        super().__init__(config, setup)
        self.moves = Moves(
            sampler_for(setup.compiler, self.model), arrays, streams, config.rollout_steps
        )

    def make_rollouts(self) -> tuple[None, RewardScaler]:
        return None, RewardScaler(1)

    def make_policy(self) -> Policy:
        return policy_for(self.setup.compiler, self.model)

    def learn_from_moves(self, progress: float, rng: np.random.Generator) -> dict[str, Any]:
        """Update the policy from the moves that have closed, if any have."""
        config, (observation, moves) = self.config, self.moves.take_closed()
        if not len(streams := moves["stream"]):
            return {}

        # Estimate advantages, over the streams end to end as one column.
        ended = moves["ended"] | np.append(streams[1:] != streams[:-1], True)
        reward, value, next_value = (moves[k][:, None] for k in ("reward", "value", "next_value"))
        terminated = moves["ended"][:, None] & (next_value == 0)
        advantage, value = self.estimate(
            self.clipped(reward), value, next_value, terminated, ended[:, None]
        )
        moves |= {"advantage": advantage[:, 0], "target": (advantage + value)[:, 0]}

        # Update.
        order = sequences(streams, config.sequence_length if self.model.memory_size else 1)
        order, to_device = _filled(order, config.minibatch_size), self.model.tensor
        seen = {name: to_device(array[order.ravel()]) for name, array in observation.items()}
        samples = Batch(seen, *(to_device(moves[k][order.ravel()]) for k in Batch._fields[1:-2]))
        return self.update(samples, len(order), progress, rng) | critic_metrics(advantage, value)


def _filled(order: Array, minibatch_size: int) -> Array:
    """Repeat some sequences, so that minibatches come in few sizes.

    Each size needs its own code.
    """
    count, width = order.shape[1], max(minibatch_size // len(order), 1)
    wanted = -(-count // width) * width if count > width else min(rounded_up(count), width)
    return order[:, np.arange(wanted) * count // wanted]


def sequences(streams: Array, longest: int) -> Array:
    """Positions [L, B] of consecutive moves, each column from one stream.

    L is no more than the median stream's length. A stream's last sequence may overlap the one
    before it, and a stream that is too short for any is left out.
    """
    _, starts, counts = np.unique(streams, return_index=True, return_counts=True)
    length = min(longest, int(np.sort(counts)[len(counts) // 2]))
    firsts = [
        start + np.arange(0, count, length).clip(max=count - length)
        for start, count in zip(starts, counts, strict=True)
        if count >= length
    ]
    return np.arange(length)[:, None] + np.concatenate(firsts)
