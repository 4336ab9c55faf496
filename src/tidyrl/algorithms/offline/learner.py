"""The base of the algorithms that learn from logs."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.offline.config import OfflineConfig
from tidyrl.algorithms.offline.logged_steps import LoggedSteps, Steps
from tidyrl.core import sums
from tidyrl.core.results import UPDATES
from tidyrl.envs.logs.config import HELD_OUT_LOSS
from tidyrl.envs.logs.minari import read_minari
from tidyrl.models.actor import Actor

# The held-out steps that are measured together.
AT_ONCE = 2048


def log_likelihood(model: Actor, batch: Steps) -> Tensor:
    """log pi(a | s) of each step. The spread of continuous actions is not learnt.

    A rule has none, and a policy without any could not explore when it trains on.
    """
    distribution, _ = model(batch.observation, batch.action_mask, torch.zeros(0))
    fixed = distribution._replace(log_std=distribution.log_std.detach())
    return fixed.log_prob(batch.discrete, batch.continuous)


class OfflineAlgorithm(Algorithm):
    """The base of a learner from logs. Its `steps` are the logged ones that it has drawn."""

    shareable = True

    def __init__(self, config: OfflineConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        section, spec = config.section, setup.bare_spec or self.model.spec
        logs = setup.logs or read_minari(f"{section}.demonstrations", config.data()[0], spec)
        self.data = LoggedSteps(logs, setup.filters, config.held_out, f"{section}.held_out")
        self.rng, self.drawn = setup.rng("minibatches"), 0
        self.lr_factor = load_schedule(config.lr_schedule, f"{section}.lr_schedule")
        self._weigh: Any = setup.compile(self._weighed)

    @abstractmethod
    def weight(self, batch: Steps) -> Tensor:
        """How much each step's action counts in the policy's loss."""

    def _weighed(self, batch: Steps) -> tuple[Tensor, Tensor]:
        weight = self.weight(batch)
        return -(weight * log_likelihood(self.model, batch)).sum(), weight.sum()

    def validate_on_logs(self) -> dict[str, float]:
        rows = self.data.held_out
        parts = np.split(rows, range(AT_ONCE, len(rows), AT_ONCE))
        totals = np.array([self._weigh(self.data.take(part)) for part in parts])
        loss, weight = sums.total(totals, axis=0)
        return {
            HELD_OUT_LOSS: float(loss / weight),
            UPDATES: self.drawn // self.config.minibatch_size,
        }

    @classmethod
    def prepare(cls, config: OfflineConfig) -> None:
        load_schedule(config.lr_schedule, f"{config.section}.lr_schedule")

    @property
    def steps(self) -> int:
        return self.drawn
