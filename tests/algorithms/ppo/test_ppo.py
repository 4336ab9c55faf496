import numpy as np
import pytest
import torch
from helpers import hand_over, learner_of, toy_env
from hypothesis import given
from hypothesis import strategies as st

from tidyrl.algorithms.common.advantages import RewardScaler, estimate_advantages, standardised
from tidyrl.algorithms.common.rollout import minibatches
from tidyrl.algorithms.common.schedules import load_schedule
from tidyrl.algorithms.ppo.config import PPOConfig
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.core.step import LIFE_LOST
from tidyrl.envs.checks import BadValueError
from tidyrl.evaluation.episodes import play
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig


def learner(env, total=10**6, model=None, **ppo):
    settings = {"lr": 0.01, "rollout_steps": 32, "minibatch_size": 128} | ppo
    network = ActorCritic(env.spec, ModelConfig(hidden=(16,), **model or {}))
    return learner_of(PPO, PPOConfig(**settings), network, env, total)


def alter_steps(agent, **changes):
    env = agent.collector.runner.env
    real_step = env.step

    def altered(action):
        step, record = real_step(action)
        return step._replace(**changes), record

    env.step = altered


def trained(env, iterations, model=None, **ppo):
    agent = learner(env, iterations * 32 * env.num_envs, model, **ppo)
    for _ in range(iterations):
        agent.iterate()
    return agent


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_errors_within_the_episode(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    (reward, value, next_value), ended = rng.normal(size=(3, 6, 2)), rng.random((6, 2)) < 0.3
    advantage, error = (
        estimate_advantages(reward, value, next_value, ended, gamma, lam),
        reward + gamma * next_value - value,
    )
    for t, row in np.ndindex(6, 2):
        terms = [
            (gamma * lam) ** (u - t) * error[u, row]
            for u in range(t, 6)
            if not ended[t:u, row].any()
        ]
        assert advantage[t, row] == pytest.approx(sum(terms), abs=1e-5)


@pytest.mark.parametrize(("truncate", "low", "high"), [(True, 9.7, 10.3), (False, 2, 3.5)])
def test_a_time_limit_is_not_death(truncate, low, high):
    env = toy_env("Counter", 4, kwargs={"length": 5, "truncate": truncate, "constant": True})
    agent = trained(env, 60, gamma=0.9, lr=0.1, scale_rewards=False)
    assert low < agent.rollouts.rollout.value.mean() < high


def test_a_lost_life_ends_the_learners_episode_only():
    agent = learner(toy_env("Counter", kwargs={"length": 99}), reward_clip=0.5)
    alter_steps(agent, info={LIFE_LOST: np.array([True, False])})
    assert "episode/return" not in agent.iterate()
    assert agent.rollouts.rollout.terminated[0].tolist() == [True, False]


def test_clipping_stops_the_gradient_only_where_the_ratio_has_gone_too_far():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    PPO.objective(None, ratio, torch.tensor([1.0, -1, 1, -1, 1]), 0.2).mean().backward()
    assert (ratio.grad * 5).tolist() == pytest.approx([0, -1, 1, 0, 1])


@given(st.lists(st.booleans(), min_size=1, max_size=9))
def test_ignored_steps_take_no_part_in_standardising(ignored):
    ignored, values = torch.tensor(ignored), torch.arange(1.0, len(ignored) + 1).square()
    expected = torch.zeros_like(values).masked_scatter(~ignored, standardised(values[~ignored]))
    torch.testing.assert_close(standardised(values, ignored), expected)


def test_scaled_rewards_do_not_depend_on_their_units():
    reward, ended = np.random.default_rng(0).normal(size=(50, 2)), np.zeros((50, 2), bool)
    np.testing.assert_allclose(
        RewardScaler(2)(reward, ended, 0.9), RewardScaler(2)(reward * 1e4, ended, 0.9)
    )


def test_schedules():
    assert [
        2 * load_schedule(name, "")(1 / 3) for name in ("constant", "linear", "cosine")
    ] == pytest.approx([2, 4 / 3, 1.5])
    agent = learner(toy_env("Guess"), total=128)
    assert [agent.iterate()["ppo/lr"] for _ in range(2)] == [0.01, 0.005]


@pytest.mark.parametrize("length", [1, 4])
def test_an_epoch_holds_each_sample_once_in_consecutive_sequences(length):
    batches = list(minibatches((8, 3), length, 10, 1, np.random.default_rng(0), torch.as_tensor))
    assert sorted(torch.cat(batches, dim=1).flatten().tolist()) == list(range(24))
    assert all((batch.diff(dim=0) == 3).all() for batch in batches)


def test_a_minibatch_of_one_gives_finite_losses():
    record = learner(toy_env("Guess", 1), rollout_steps=65, minibatch_size=64).iterate()
    assert np.isfinite(list(record.values())).all()


def test_the_kl_stop_ends_an_update_early():
    counts = [
        learner(toy_env("Guess"), epochs=30, target_kl=kl).iterate()["ppo/minibatches"]
        for kl in (None, 1e-4)
    ]
    assert counts[0] == 30
    assert counts[1] < 10


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_training_sees_the_same_memory_as_acting(memory):
    agent = learner(
        toy_env("Guess"), model={"memory": memory, "normalise": False}, lr=1e-30, sequence_length=8
    )
    agent.model.heads.linear.weight.data *= 300
    assert [agent.iterate()["ppo/approx_kl"] for _ in range(2)] == pytest.approx([0, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("memory", "low", "high"), [("gru", 1, 1), ("lstm", 1, 1), ("none", 0, 0.7)]
)
def test_masks_and_memory_learn_together(memory, low, high):
    agent = trained(toy_env("Recall", 8), 12, {"memory": memory, "memory_size": 8})
    assert low <= play(toy_env("Recall", 8, split="test"), agent.model, 50)["return"].mean() <= high


def test_continuous_control_learns():
    agent = trained(toy_env("Aim", 8), 30, lr=0.02)
    assert play(toy_env("Aim", 8, split="test"), agent.model, 50)["return"].mean() > -0.6


@pytest.mark.parametrize(
    ("name", "settings", "model"),
    [
        ("CartPole-v1", {}, {}),
        ("Pendulum-v1", {}, {}),
        ("CartPole-v1", {}, {"critic": "shared"}),
        ("Guess", {"filters": ("sticky", "frame_stack")}, {"memory": "lstm"}),
        ("Pendulum-v1", {"filters": ("rescale",)}, {"encoder": "toys:dropout_encoder"}),
    ],
)
def test_two_halves_give_the_weights_of_the_whole(tmp_path, name, settings, model):
    whole, half, rest = (learner(toy_env(name, **settings), model=model) for _ in range(3))
    for agents in ((whole, whole, half, half), (whole, whole, rest, rest)):
        for agent in agents:
            torch.manual_seed(agent.steps)  # as the training loop does
            agent.iterate()
        hand_over(agents[-1], rest, tmp_path / str(whole.steps))
    assert all(
        np.array_equal(whole.weights()[name], value) for name, value in rest.weights().items()
    )


def test_a_loss_that_is_not_finite_names_the_step_and_the_row():
    agent = learner(toy_env("Guess", 3), scale_rewards=False)
    alter_steps(agent, reward=np.array([0, 0, 1e30]))
    with pytest.raises(BadValueError, match=r"At step 96, the loss .* env row 2"):
        agent.iterate()
