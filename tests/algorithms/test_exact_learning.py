"""Details of learning that go wrong without any error."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, learner_for, read_json
from scipy import integrate
from torch.distributions import AffineTransform, Normal, TanhTransform, TransformedDistribution

import tidyrl
from tidyrl.algorithms.ppo import ppo
from tidyrl.core.spec import ActionSpec
from tidyrl.models.soft_actor_critic import Squashed


@pytest.mark.parametrize(("steps", "length"), [(127, 16), (32, 16), (5, 5)])
def test_memory_is_trained_through_whole_sequences_of_any_rollout(
    project, monkeypatch, steps, length
):
    taken, minibatches = [], ppo.minibatches

    def noting(*arguments):
        taken.extend(minibatches(*arguments))
        return taken

    monkeypatch.setattr(ppo, "minibatches", noting)
    learner_for("task=cartpole", *TINY, "model.memory=gru", f"ppo.rollout_steps={steps}")[
        0
    ].iterate()
    positions = np.hstack(taken)
    assert len(positions) == length
    assert (np.diff(positions, axis=0) == 4).all()
    assert set(positions.ravel()) == set(range(4 * steps))


@pytest.mark.parametrize(("mean", "log_std"), [(0, -3), (0.7, -0.5), (-1, 1)])
def test_sacs_distribution_has_the_density_and_the_entropy_of_its_actions(mean, log_std):
    spec, mean, log_std = (
        ActionSpec(low=(2,), high=(10,)),
        *torch.tensor([[[mean]], [[log_std]]]).float(),
    )
    ours, gaussian = (
        Squashed(spec, mean[:, :0], mean, log_std),
        Normal(mean.double(), log_std.exp()),
    )
    maps = [TanhTransform(), AffineTransform(6, 4)]
    action = 6 + 4 * (mean + 0.5 * log_std.exp()).tanh()
    expected = TransformedDistribution(gaussian, maps).log_prob(action.double()).item()
    assert ours.log_prob(mean[:, :0].long(), action).item() == pytest.approx(expected, abs=1e-3)

    def surprise(u):
        log_p = gaussian.log_prob(u := torch.tensor(u)).item()
        return -np.exp(log_p) * (log_p - maps[0].log_abs_det_jacobian(u, None).item() - np.log(4))

    reach = 8 * log_std.exp().item()
    entropy, _ = integrate.quad(surprise, mean.item() - reach, mean.item() + reach)
    assert ours.entropy().item() == pytest.approx(entropy, abs=1e-3)


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_step_that_the_env_ignored_moves_no_weight_of_the_policy(project, fast_path):
    simulator = (
        "task=gym",
        "env.id=habits:Simulator",
        "env.kwargs={mode:NEXT_STEP,game:Clock}",
        *TINY,
    )

    def weights_after(ignored_action):
        learner, _ = learner_for(*simulator, f"ppo.fast_path={fast_path}")
        rollout = learner.rollouts.collect()
        assert rollout.restarting.any()
        rollout.discrete[rollout.restarting] = ignored_action
        samples = rollout.batch(1 + rollout.reward)
        learner.update(samples, 16, 0, np.random.default_rng(0))
        return learner.weights()

    np.testing.assert_equal(weights_after(0), weights_after(1))


SUBCLASS = """
import torch
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.models.actor_critic import ActorCritic

class Negate(torch.nn.Module):
    def forward(self, values):
        return -values

class Flipped(ActorCritic):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.actor.encoder.mlp.append(Negate())

class Mine(PPO):
    section = "ppo"

    @classmethod
    def build_model(cls, config, spec, settings, seed):
        return {model}(spec, settings, seed)

class Late(Mine):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.model.actor.encoder.mlp.append(Negate())
"""
QUIZ = ("task=gym", "env.id=pitfalls:Quiz", *TINY, "ppo.lr=0.03", "ppo.epochs=4")


def test_a_layer_that_a_subclass_adds_is_trained_as_it_will_act(project):
    Path("subclass.py").write_text(SUBCLASS.format(model="Flipped"))
    assert project.train(*QUIZ, "algo=subclass:Mine")["best"]["objective"] == 4
    assert tidyrl.load("run").act(np.arange(2)).tolist() == [0, 1]
    assert read_json("run/record.json")["portable"]


def test_one_that_is_added_after_compiling_is_refused(project):
    Path("subclass.py").write_text(SUBCLASS.format(model="ActorCritic"))
    assert "Do that in build_model" in project.refused("train", *QUIZ, "algo=subclass:Late")
