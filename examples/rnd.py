"""A bonus on the reward: tidyrl train task=cartpole algo=rnd:RND ppo.bonus_weight=0.1"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tidyrl.extend import PPO, Setup, Transitions


class RND(PPO):
    """Random network distillation (Burda et al., 2019): what is hard to predict is new."""

    @dataclass(frozen=True)
    class Config(PPO.Config):
        bonus_weight: float = 1.0

    checkpointed = (*PPO.checkpointed, "networks", "distil")

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        size = sum(shape[0] for shape in self.model.inputs.shapes.values())
        self.networks = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, 32)) for _ in range(2)
        ).to(self.model.device)
        self.distil = setup.optimiser(self.networks[1], self.prediction_loss)

    def novelty(self, batch: Transitions) -> Tensor:
        inputs = torch.cat(list(self.model.inputs(batch.next_observation).values()), dim=1)
        fixed, predictor = self.networks
        return (predictor(inputs) - fixed(inputs)).square().mean(dim=1)

    def prediction_loss(self, batch: Transitions) -> Tensor:
        return self.novelty(batch).mean()

    def bonus(self, batch: Transitions) -> Tensor:
        novelty = self.novelty(batch)
        return self.config.bonus_weight * novelty / (novelty.std() + 1e-8)

    def learn(self) -> dict:
        metrics = super().learn()
        self.distil(self.rollouts.rollout.transitions(self.config.gamma), lr=1e-3)
        return metrics
