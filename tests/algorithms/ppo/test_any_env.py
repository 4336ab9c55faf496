"""The parts that let one setting of PPO suit many envs, and starting from a rule."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, TINY, read_json, toy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tidyrl.algorithms.common.held_noise import HeldNoise
from tidyrl.compiler.noise import RowNoise
from tidyrl.core.spec import ActionPart, ActionSpec
from tidyrl.models.hurdle import HurdleHeads
from tidyrl.models.value_scale import ValueScale

PARTS = ("ppo.noise_repeat=16", "model.normalise_values=true", "model.critic_norm=true")
ORDER = ("task=gym", "env.id=ailing:Order", "model.hurdle=true")


def held_noise(rows, first=0):
    runner = SimpleNamespace(lengths=np.zeros(rows), steps=0)
    spec = ActionSpec(low=(-1,), high=(1,))
    return HeldNoise(np.random.default_rng(0), spec, runner, 4, first)


def test_held_noise_is_normal_and_lasts_as_long_as_zetas_law_says():
    held, noise = held_noise(4000), RowNoise(np.random.default_rng(1), 4000)
    draws = np.hstack([held.advance(noise).standard_normal((4000, 1)) for _ in range(6)])
    lasted = np.bincount((draws == draws[:, :1]).sum(axis=1), minlength=6)[1:] / 4000
    assert lasted == pytest.approx(np.array([144, 36, 16, 9, 0]) / 205, abs=0.02)
    assert stats.kstest(draws[:, -1], "norm").pvalue > 0.01


def test_noise_is_held_at_first_and_while_most_episodes_find_nothing():
    assert held_noise(1, first=1).is_due
    held = held_noise(1)
    assert not held.is_due
    held.note_returns(np.array([-200.0] * 9 + [-150]))
    assert held.is_due
    held.note_returns(np.full(30, -100.0))
    assert not held.is_due


@given(st.floats(-1e4, 1e4), st.floats(1, 100))
def test_new_units_leave_the_critics_values_as_they_were(offset, spread):
    scale, head, features = ValueScale(), torch.nn.Linear(3, 1), torch.randn(5, 3)
    with torch.no_grad():
        scale.update(torch.tensor([1.0, 5.0]).double(), head)
        assert (scale.mean, scale.std) == (3, 2)
        before = scale.mean + scale.std * head(features)
        scale.update(targets := offset + spread * torch.tensor([-1.0, 1.0]).double(), head)
        after = scale.mean + scale.std * head(features)
    pooled = torch.cat([torch.tensor([1.0, 5.0]).repeat(9), targets]).numpy()
    assert np.array([scale.mean, scale.std]) == pytest.approx([pooled.mean(), pooled.std()])
    assert after.numpy() == pytest.approx(before.numpy(), abs=1e-3)


def test_a_hurdle_draws_as_its_probabilities_say_and_spares_other_values():
    parts = (ActionPart("order", (1,), "int64", True), ActionPart("price", (1,), "float32", True))
    heads = HurdleHeads(ActionSpec(low=(-1, -1), high=(1, 1), parts=parts), 1, 0, 0.0)
    with torch.no_grad():
        heads.lowest.bias.fill_(1)
        distribution = heads(torch.zeros(8000, 1), None, torch.zeros(8000, 0))
    drawn, chance = distribution.sample(np.random.default_rng(0)).continuous, 1 / (1 + np.exp(-1))
    assert (drawn == -1).mean(axis=0) == pytest.approx([chance, 0], abs=0.015)
    assert distribution.greedy()[1][0].tolist() == [-1, 0]
    densities = distribution.log_density(torch.tensor([[-1, -1], [0.5, 0.5]]).repeat(4000, 1))
    normal = stats.norm.pdf
    expected = np.array([[chance, normal(-1)], [(1 - chance) * normal(0.5), normal(0.5)]])
    assert densities[:2].detach().exp().numpy() == pytest.approx(expected, rel=1e-5)


def test_these_parts_resume_exactly(project):
    project.resumes_exactly(*PARTS)


@pytest.mark.parametrize("prize", [1e-6, 1e8])
def test_standardised_values_suit_rewards_of_any_size(project, prize):
    (project.folder / "prize.txt").write_text(str(prize))
    settings = ("train.total_steps=2048", "ppo.epochs=4", "train.validation_episodes=16")
    best = project.train(*toy("Market"), *PARTS, *settings, "train.diagnose=false")["best"]
    assert best["validation"]["return"] > 6.3 * prize


@pytest.mark.slow
def test_a_run_starts_from_its_rule_and_is_proved_and_exported(project):
    project.train(*ORDER, *TINY, *PARTS, "train.clone=ailing:order", "ppo.critic_warm_up=8")
    assert "Cloning ailing:order" in project.printed
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "eval.baselines=[ailing:order]", "out=e")
    metrics = read_json("e/metrics.json")
    assert metrics["return_mean"] == pytest.approx(metrics["order"]["return_mean"], abs=0.2)
    assert "identical" in project.run("reproduce", "run")
    project.run("export", "checkpoint=run", "export.formats=[onnx,unity]", "out=x")


def test_a_clone_resumes_exactly_and_is_not_made_again(project, monkeypatch):
    monkeypatch.setattr("tidyrl.algorithms.bc.from_rule.FEWEST_STEPS", 200)  # before Guess crashes
    project.resumes_exactly("train.clone=mine:perfect_guess", "ppo.critic_warm_up=3")
    assert "Cloning" not in project.printed


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("train.clone=scripted", "use my_module:function"),
        ("train.clone=mine:absent", "mine defines no absent"),
        ("train.clone=mine:perfect_guess algo=dqn", "cannot start from a clone"),
        ("train.clone=mine:perfect_guess model.memory=gru", "model.memory"),
        ("train.clone=mine:perfect_guess train.init_from=x", "both set"),
    ],
)
def test_a_clone_that_cannot_be_made_is_refused_early(project, settings, cause):
    assert cause in project.refused("train", "task=gym", "env.id=mine:Guess", *settings.split())


def test_a_population_plays_a_hurdle(project):
    settings = ("algo=pgpe", "env.num_envs=4", "train.total_steps=64")
    assert project.train(*ORDER, *settings)["steps"] >= 64
