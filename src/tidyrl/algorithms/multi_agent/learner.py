"""PPO for one group's policy: its agents' moves go in, and an update comes out."""

from typing import Any

import numpy as np

from tidyrl.algorithms.common.advantages import (
    RewardScaler,
    estimate_advantages,
    explained_variance,
)
from tidyrl.algorithms.common.rollout import Batch
from tidyrl.algorithms.multi_agent.model import CentralCritic
from tidyrl.algorithms.multi_agent.moves import Moves
from tidyrl.algorithms.ppo.gradients import TorchGradients
from tidyrl.algorithms.ppo.update import update
from tidyrl.core.protocols import State
from tidyrl.core.spec import ArraySpec
from tidyrl.core.step import Array
from tidyrl.support.stateful import Stateful


class GroupLearner(Stateful):
    checkpointed = ("optimiser", "extra_losses", "reward_scale", "moves")

    def __init__(
        self, gradients: TorchGradients, arrays: dict[str, ArraySpec], streams: int
    ) -> None:
        self.gradients, self.config, self.backend = gradients, gradients.config, gradients.backend
        self.optimiser, self.extra_losses = gradients.optimiser, gradients.extra
        self.moves = Moves(self.backend, arrays, streams, self.config.rollout_steps)
        self.reward_scale = RewardScaler(1, self.config.gamma)

    def learn(self, lr: float, clip: float, rng: np.random.Generator) -> dict[str, Any]:
        """Nothing, if none of its moves has closed."""
        config, (observation, moves) = self.config, self.moves.take_closed()
        if not len(streams := moves["stream"]):
            return {}

        # Estimate advantages, over the streams end to end as one column.
        ended = moves["ended"] | np.append(streams[1:] != streams[:-1], True)
        reward, value, next_value = (moves[k][:, None] for k in ("reward", "value", "next_value"))
        if config.reward_clip is not None:
            reward = reward.clip(-config.reward_clip, config.reward_clip)
        if config.scale_rewards:
            reward = self.reward_scale(reward, ended[:, None])
        advantage = estimate_advantages(
            reward, value, next_value, ended[:, None], config.gamma, config.gae_lambda
        )
        moves |= {"advantage": advantage[:, 0], "target": (advantage + value)[:, 0]}

        # Update.
        model, to_device = self.gradients.model, self.backend.to_device
        order = sequences(streams, config.sequence_length if model.memory_size else 1)
        seen = {name: to_device(each[order.ravel()]) for name, each in observation.items()}
        samples = Batch(seen, *(to_device(moves[k][order.ravel()]) for k in Batch._fields[1:-1]))
        self.backend.update_normaliser(seen)
        if isinstance(model, CentralCritic):
            model.state.update(seen)
        metrics = update(self.gradients, samples, lr, clip, rng, steps=len(order))
        return metrics | {"ppo/explained_variance": explained_variance(value, advantage + value)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.backend.follow_normaliser()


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
