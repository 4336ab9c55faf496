"""Behavioural cloning: make the demonstrated actions likely."""

from typing import Any

import torch
from torch import Tensor

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.bc.config import BCConfig
from tidyrl.algorithms.bc.dataset import Dataset
from tidyrl.algorithms.bc.demonstrations import Demonstrations, Steps
from tidyrl.algorithms.common.acting import no_memory
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.core.protocols import State
from tidyrl.models.actor import Actor

MINIBATCHES = 16  # in an iteration


def cloning_loss(model: Actor, batch: Steps) -> Tensor:
    """-E[log pi(a | s)]. The spread of continuous actions is not learnt.

    A rule has none, and a policy without any could not explore when it trains on.
    """
    distribution, _ = model(batch.observation, batch.action_mask, torch.zeros(0))
    fixed = distribution._replace(log_std=distribution.log_std.detach())
    return -fixed.log_prob(batch.discrete, batch.continuous).mean()


class BC(Algorithm):
    """It never steps the training envs. Its `steps` are the demonstrated ones that it has drawn."""

    Config = BCConfig
    config: BCConfig
    section = preset = "bc"
    checkpointed = ("optimiser", "rng", "drawn")
    shareable = True

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        dataset = Dataset(config.data()[0], setup.bare_spec or self.model.spec)
        self.data = Demonstrations(dataset, setup.filters, config.held_out)
        self.rng, self.drawn = setup.rng("minibatches"), 0
        self.optimiser = setup.optimiser(self.make_optimiser(self.model.parameters()), self.loss)
        self.measure = setup.compile(self.loss)
        self.lr_factor = load_schedule(config.lr_schedule, "bc.lr_schedule")

    def learn(self) -> dict[str, Any]:
        size, lr = self.config.minibatch_size, self.config.lr * self.lr_factor(self.progress)
        for number in range(MINIBATCHES):
            batch = self.data.minibatch(size, self.rng)
            if not number:
                self.setup.update_normaliser(batch.observation)
            self.optimiser(batch, lr=lr)
        self.drawn += MINIBATCHES * size
        return {"bc/lr": lr} | self.on_held_out()

    def loss(self, batch: Steps) -> Tensor:
        return cloning_loss(self.model, batch)

    def on_held_out(self) -> dict[str, Any]:
        if not len((steps := self.data.held_out).discrete):
            return {}
        action, _ = self.policy.act(
            steps.observation, steps.action_mask, no_memory(steps.action_mask)
        )
        return {
            "bc/held_out_loss": self.measure(steps),
            "bc/held_out_agreement": action.discrete == steps.discrete,
            "bc/held_out_error": abs(action.continuous - steps.continuous),
        }

    @classmethod
    def prepare(cls, config: BCConfig) -> None:
        load_schedule(config.lr_schedule, "bc.lr_schedule")

    @property
    def steps(self) -> int:
        return self.drawn

    def load_state_dict(self, state: State) -> None:
        """Earlier releases kept some of it one level down."""
        super().load_state_dict(state | state.get("updater", {}))
