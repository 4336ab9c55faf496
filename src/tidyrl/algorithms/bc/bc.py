"""Behavioural cloning: make the demonstrated actions likely. update.py has the loss."""

from typing import Any

from tidyrl.algorithms.algorithm import Algorithm, Setup
from tidyrl.algorithms.bc.config import BCConfig
from tidyrl.algorithms.bc.dataset import Dataset
from tidyrl.algorithms.bc.demonstrations import Demonstrations
from tidyrl.algorithms.bc.update import CompiledUpdater, TorchUpdater
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.common.updater import no_memory
from tidyrl.core.protocols import Policy

MINIBATCHES = 16  # in an iteration


class BC(Algorithm):
    """It never steps the training envs. Its `steps` are the demonstrated ones that it has drawn."""

    Config = BCConfig
    config: BCConfig
    checkpointed = ("updater", "rng", "drawn")
    shareable = True

    def __init__(self, config: BCConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        dataset = Dataset(config.data()[0], setup.bare_spec or self.model.spec)
        self.data, model = Demonstrations(dataset, setup.filters, config.held_out), self.model
        self.rng, self.drawn = setup.rng("minibatches"), 0
        self.updater = (
            CompiledUpdater(model, self.data.minibatch(config.minibatch_size, setup.rng("example")))
            if config.takes_fast_path(model)
            else TorchUpdater(model)
        )
        self.lr_factor = load_schedule(config.lr_schedule, "bc.lr_schedule")

    def learn(self) -> dict[str, Any]:
        size, lr = self.config.minibatch_size, self.config.lr * self.lr_factor(self.progress)
        batches = (self.data.minibatch(size, self.rng) for _ in range(MINIBATCHES))
        self.drawn += MINIBATCHES * size
        return self.updater.fit(batches, lr) | self.on_held_out()

    def on_held_out(self) -> dict[str, Any]:
        if not len((steps := self.data.held_out).discrete):
            return {}
        action, _ = self.policy.act(
            steps.observation, steps.action_mask, no_memory(steps.action_mask)
        )
        return {
            "bc/held_out_loss": self.updater.loss(steps),
            "bc/held_out_agreement": action.discrete == steps.discrete,
            "bc/held_out_error": abs(action.continuous - steps.continuous),
        }

    @classmethod
    def prepare(cls, config: BCConfig) -> None:
        load_schedule(config.lr_schedule, "bc.lr_schedule")

    @property
    def steps(self) -> int:
        return self.drawn

    @property
    def policy(self) -> Policy:
        return self.updater.policy
