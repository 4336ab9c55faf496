"""The parts that let one setting of PPO suit many envs, and starting from a rule."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, TINY, curves, learner_for, read_json, toy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tidyrl.algorithms.algorithm import Setup
from tidyrl.algorithms.common.advantages import advantage_change, estimate_advantages
from tidyrl.algorithms.common.collector import Collector
from tidyrl.algorithms.common.held_noise import HeldNoise
from tidyrl.algorithms.ppo.adaptations import AdaptiveLR
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.compiler.noise import RowNoise
from tidyrl.core.spec import ActionPart, ActionSpec, EnvSpec
from tidyrl.models.hurdle import HurdleHeads
from tidyrl.models.value_scale import ValueScale
from tidyrl.native.routine import Routine

PARTS = ("ppo.noise_repeat=16", "model.normalise_values=true", "model.critic_norm=true")
ORDER = ("task=gym", "env.id=ailing:Order", "model.hurdle=true")


def held_noise(rows, warm_start=False):
    """With its runner, and what shows it a step."""
    spec = EnvSpec({}, ActionSpec(low=(-1,), high=(1,)))
    collector = Collector(SimpleNamespace(spec=spec, num_envs=rows))
    noise = RowNoise(np.random.default_rng(1), rows)
    held = HeldNoise(Setup(None, collector, warm_start=warm_start), noise, 4)
    return held, collector.runner, Routine(held.noting).run


def test_held_noise_is_normal_and_lasts_as_long_as_zetas_law_says():
    held, draws = held_noise(4000)[0], np.zeros((4000, 6))
    for step in range(6):
        held.draw()
        draws[:, step] = held.draws[1][:, 0]
    lasted = np.bincount((draws == draws[:, :1]).sum(axis=1), minlength=6)[1:] / 4000
    assert lasted == pytest.approx([0.598, 0.212, 0.115, 0.075, 0], abs=0.02)
    assert stats.kstest(draws[:, -1], "norm").pvalue > 0.01


def test_noise_is_held_at_first_and_while_most_episodes_find_nothing():
    assert held_noise(1)[0].is_due
    held, runner, note = held_noise(10, warm_start=True)
    assert not held.is_due
    runner.now.done[:], runner.returns[:] = True, [-200] * 9 + [-150]
    note()
    assert held.is_due
    runner.returns[:] = -100
    note()
    assert not held.is_due


@pytest.mark.parametrize(("rewarded", "is_due"), [(1, True), (2, False)])
def test_noise_is_held_only_while_rewards_are_scarce(rewarded, is_due):
    held, runner, note = held_noise(100)
    runner.steps, runner.now.reward[:] = 1500, rewarded - np.arange(100)
    note()
    assert held.is_due == is_due


@pytest.mark.parametrize(
    ("length", "given", "gamma"), [(501, "null", 0.999), (500, "null", 0.993), (500, 0.9, 0.9)]
)
def test_the_discount_goes_by_the_first_episodes_length_unless_it_is_set(length, given, gamma):
    def learner_with(setting):
        env = ("task=gym", "env.id=toys:Reach", f"env.kwargs.length={length}", "env.num_envs=1")
        return learner_for(*env, "ppo.rollout_steps=512", "ppo.epochs=3", f"ppo.gamma={setting}")[0]

    chosen, fixed = learner_with(given), learner_with(gamma)
    for learner in (chosen, fixed, chosen, fixed):
        learner.iterate()
    assert chosen.config.gamma == gamma
    assert ("ppo.gamma" in chosen.adaptations()) == (given == "null")
    assert chosen.weights()["value.weight"].tolist() == fixed.weights()["value.weight"].tolist()
    (resumed := learner_with(given)).load_state_dict(chosen.state_dict())
    assert resumed.discount.gamma == gamma


@given(st.integers(0, 1000))
def test_a_change_of_values_changes_advantages_as_a_new_estimate_would(seed):
    rng = np.random.default_rng(seed)
    reward, old, new = rng.normal(size=(3, 12, 4)).astype(np.float32)
    ended = rng.random((12, 4)) < 0.2
    ended[-1] = True

    def estimate(value):
        next_value = np.where(ended, 0, np.roll(value, -1, axis=0))
        return estimate_advantages(reward, value, next_value, ended, 0.9, 0.8)

    change = advantage_change(new - old, ended, ended, 0.9, 0.8)
    assert estimate(old) + change == pytest.approx(estimate(new), abs=1e-5)


def test_recomputed_advantages_let_the_critic_see_further_in_one_update():
    def value_after(every):
        learner, _ = learner_for(
            *("task=gym", "env.id=toys:Reach", "env.kwargs={length:5,truncate:true,constant:true}"),
            *("algo=plain_ppo", "ppo.gae_lambda=0", "ppo.scale_rewards=false", "ppo.lr=0.01"),
            *("ppo.rollout_steps=64", "ppo.minibatch_size=32", f"ppo.recompute_every={every}"),
        )
        learner.iterate()
        return learner.rollouts.collect().value.mean()

    # Each estimate adds one more reward of 1.
    assert (value_after("null"), value_after(2)) == pytest.approx((1, 4.9), abs=0.3)


@pytest.mark.parametrize(("stagger", "lengths"), [(True, [40, 30, 20, 10]), (False, [40] * 4)])
def test_long_episodes_are_staggered_and_the_cut_ones_are_not_scored(stagger, lengths):
    long = ("env.id=toys:Counter", "env.kwargs.length=1000", "env.num_envs=4")
    learner, _ = learner_for("task=gym", *long, "ppo.rollout_steps=10", f"ppo.stagger={stagger}")
    records = [learner.iterate() for _ in range(4)]
    assert learner.collector.runner.lengths.tolist() == lengths
    assert not any(len(record.get("episode/return", ())) for record in records)


def test_the_rate_gives_way_to_large_updates_and_recovers():
    adaptive, factors = AdaptiveLR(PPOConfig(adaptive_kl=0.02)), []
    for kl in [0.01, 0.03, 0.03, 0.01, 0.01, 0.01] + [1] * 30:
        adaptive.note(kl)
        factors.append(adaptive.factor)
    assert factors[:6] == pytest.approx([1, 1 / 1.15, 1 / 1.15**2, 1 / 1.15, 1, 1])
    assert factors[-1] == 0.05


def test_what_a_run_chose_is_printed_and_recorded_and_the_users_settings_win(project):
    hasty = (*ORDER, *TINY, "ppo.epochs=4", "ppo.lr=0.03", "train.diagnose=false")
    chosen = project.train(*hasty)["adaptations"]
    assert chosen.keys() == {"ppo.gamma", "ppo.adaptive_kl", "ppo.noise_repeat", "model.hurdle"}
    assert "By ppo.noise_repeat, noise was held until step 512." in project.printed
    assert curves("run")["ppo/lr"][512] < 0.03 / 8 / 1.15
    own = ("ppo.lr_schedule=constant", "ppo.noise_repeat=1", "model.hurdle=false", "ppo.gamma=0.9")
    assert project.train(*hasty, *own, out="own")["adaptations"] == {}
    assert set(curves("own")["ppo/lr"].values()) == {0.03}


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
