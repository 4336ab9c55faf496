"""Plug-ins, right and wrong, written as users write them. Projects get this as parts.py."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tidyrl.extend import Action, Actor, Algorithm, Callback, Distribution, Task


def halves(progress, every: float = 0.5):
    return 0.5 ** (progress // every)


def negative_at_the_end(progress):
    return 0.9 - progress


def needs_step(progress, step):
    return 1


def prefers_one(batch, distribution, features, weight=1.0):
    return -weight * distribution.log_probs[:, 1].mean()


def per_sample(batch, distribution, features):
    return features.sum(dim=1)


class Decoder(nn.Module):
    """It has parameters, a buffer, and noise."""

    def __init__(self, model):
        super().__init__()
        self.linear = nn.Linear(model.feature_size, 1)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, batch, distribution, features):
        self.calls += 1
        decoded = self.linear(features + 0.1 * torch.randn_like(features))
        return (decoded - batch.observation["obs"]).square().mean() * (1 + self.calls / 100)


class Diary(Callback):
    checkpointed = ("iterations", "rng")

    def __init__(self, every: int = 1):
        self.iterations, self.every, self.rng = 0, every, np.random.default_rng(0)

    def on_iteration(self, run):
        self.iterations += self.every
        run.log_metric("diary/iterations", self.iterations)
        run.log_metric("diary/noise", self.rng.random() + torch.rand(()))

    def on_validation(self, run):
        run.log_file("notes.txt", f"{run.step} {run.validation['length']}")
        run.log_picture("weights", np.eye(3))

    def close(self):
        Path("closed").touch()


class StopsByTheClock(Callback):
    def on_iteration(self, run):
        if run.step >= int(os.environ.get("DEADLINE", 10**9)):
            run.stop("the clock")


class Crashes(Callback):
    """For a run with phases, whose envs are too short-lived to crash as Guess does."""

    def on_iteration(self, run):
        if run.step > 256 and Path("crash").exists():
            raise RuntimeError("the motor fell off")


class Forgetful(Callback):
    def __init__(self):
        self.seen = []

    def on_iteration(self, run):
        self.seen.append(run.step)


class Misspelt(Callback):
    def on_step(self, run):
        pass


class Blind(Callback):
    def on_iteration(self):
        pass


class Linear(Actor):
    def __init__(self, spec):
        super().__init__(spec)
        self.linear = nn.Linear(spec.observations["obs"].shape[0], spec.action.choices)

    def forward(self, observation, action_mask, memory):
        log_probs = self.linear(observation["obs"]).log_softmax(dim=1)
        return Distribution(self.spec.action, log_probs, log_probs[:, :0], torch.zeros(0)), memory


class Bandit(Algorithm):
    """It has its own model, and acts at random to find out what pays."""

    @dataclass(frozen=True)
    class Config:
        lr: float = 1.0

        def __post_init__(self):
            if self.lr <= 0:
                raise ValueError("lr must be above 0.")

    checkpointed = ("rng", "optimiser")

    @classmethod
    def build_model(cls, config, spec, settings, seed):
        return Linear(spec)

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.rng = setup.rng("exploration")
        self.optimiser = torch.optim.SGD(self.model.parameters(), config.lr, momentum=0.5)

    def learn(self):
        tried = Explorer(self.rng)
        self.collector.collect(tried, 16)
        seen, chosen, paid = (torch.tensor(np.concatenate(each)) for each in tried.columns)
        loss = (
            nn.functional.nll_loss(self.log_probs(seen), chosen, reduction="none") * paid
        ).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"bandit/loss": loss}

    def log_probs(self, seen):
        return self.model({"obs": seen}, None, None)[0].log_probs


class Explorer:
    def __init__(self, rng):
        self.rng, self.columns = rng, ([], [], [])

    def choose(self, observation, action_mask, first):
        self.columns[0].append(observation["obs"])
        return Action(self.rng.integers(2, size=(len(first), 1)), np.zeros((len(first), 0)))

    def observe(self, step):
        self.columns[1].append(step.action.discrete[:, 0])
        self.columns[2].append(step.reward)


class LosesItsOptimiser(Bandit):
    checkpointed = ("rng",)


class Idle(Algorithm):
    def learn(self):
        pass


class Unfinished(Algorithm):
    pass


class Guessing(Task):
    @dataclass(frozen=True)
    class Config(Task.Config):
        centre: float = 0.0
        metrics: tuple[str, ...] = ("is_success",)

    score, rates = "is_success", ("is_success",)

    def make_env(self, split, render_mode=None):
        from mine import Guess

        return Guess(self.config.centre)

    def baselines(self):
        return {"perfect": lambda observation: int(observation[0] > self.config.centre)}


class ScoredByNothing(Guessing):
    score = "profit"


class NoSplit(Task):
    def make_env(self):
        pass


class NormedEncoder(nn.Module):
    """Its forward pass draws random numbers, and changes its buffers."""

    def __init__(self, shapes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(shapes["obs"][0], 12), nn.BatchNorm1d(12), nn.Dropout(0.2)
        )

    def forward(self, inputs):
        return self.layers(inputs["obs"])


def by_rank(progress):
    return 1 / (1 + int(os.environ["RANK"]))
