"""Behavioural cloning: make the demonstrated actions likely."""

from typing import Any

import torch
from torch import Tensor

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.bc.config import BCConfig
from tidyrl.algorithms.common.acting import no_memory
from tidyrl.algorithms.offline.learner import AT_ONCE, OfflineAlgorithm, log_likelihood
from tidyrl.algorithms.offline.logged_steps import Steps
from tidyrl.models.actor import Actor

MINIBATCHES = 16  # in an iteration


def cloning_loss(model: Actor, batch: Steps) -> Tensor:
    return -log_likelihood(model, batch).mean()


class BC(OfflineAlgorithm):
    Config = BCConfig
    config: BCConfig
    section = preset = "bc"
    checkpointed = ("optimiser", "rng", "drawn")

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        self.held_out = self.data.take(self.data.held_out[:AT_ONCE])
        self.optimiser = setup.optimiser(self.make_optimiser(self.model.parameters()), self.loss)
        self.measure = setup.compile(self.loss)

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

    def weight(self, batch: Steps) -> Tensor:
        return torch.ones(len(batch.discrete), device=self.model.device)

    def on_held_out(self) -> dict[str, Any]:
        if not len((steps := self.held_out).discrete):
            return {}
        action, _ = self.policy.act(
            steps.observation, steps.action_mask, no_memory(steps.action_mask)
        )
        return {
            "bc/held_out_loss": self.measure(steps),
            "bc/held_out_agreement": action.discrete == steps.discrete,
            "bc/held_out_error": abs(action.continuous - steps.continuous),
        }
