from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK_EVAL, VACUUM, learner_of, read_json, toy_env
from hypothesis import given
from hypothesis import strategies as st

import tidyrl
from tidyrl.algorithms.ppo.ppo import PPO
from tidyrl.algorithms.search.config import SearchConfig
from tidyrl.algorithms.search.optimisers import (
    OPTIMISERS,
    Gaussian,
    eppo_gradient,
    improve,
    reps_weights,
)
from tidyrl.algorithms.search.search import Search
from tidyrl.models.actor_critic import ActorCritic
from tidyrl.models.config import ModelConfig
from tidyrl.models.population import weights_of


@pytest.mark.parametrize("method", OPTIMISERS)
def test_each_optimiser_finds_the_optimum_of_a_quadratic(method):
    optimum, scales, rng = (
        np.array([1, -2, 0.5, 0, 1.5]),
        np.array([1, 3, 0.5, 2, 1]),
        np.random.default_rng(0),
    )
    distribution = Gaussian(np.zeros(5), np.full(5, 2.0))
    for _ in range(300):
        theta = distribution.sample(200, rng)
        distribution = improve(
            distribution, theta, -((theta - optimum) ** 2) @ scales, SearchConfig(method)
        )
    np.testing.assert_allclose(distribution.mean, optimum, atol=0.01)


@given(st.integers(0, 999), st.floats(0.01, 2), st.sampled_from([1, 5, 300]))
def test_reps_respects_its_kl_bound(seed, bound, size):
    rng = np.random.default_rng(seed)
    old = Gaussian(rng.normal(size=size), rng.uniform(0.1, 2, size))
    theta = old.sample(64, rng)
    fitness = 1000 * theta[:, 0] + rng.normal(size=64)
    weights = reps_weights(fitness, bound)
    assert weights @ np.log(64 * weights + 1e-300) == pytest.approx(bound, rel=1e-6)
    assert (
        bound / 10
        < improve(old, theta, fitness, SearchConfig("reps", kl_bound=bound)).kl_from(old)
        <= bound
    )


def generation(size, seed=0):
    rng = np.random.default_rng(seed)
    old = Gaussian(rng.normal(size=size), rng.uniform(0.5, 1, size))
    theta = old.sample(64, rng)
    return old, theta, theta[:, 0] - theta[:, 1] ** 2


@pytest.mark.parametrize("method", ["rwr", "reps"])
def test_a_weighted_fit_has_the_unbiased_variance(method):
    """numpy's covariance divides by sum w - sum w^2 / sum w too."""
    old, theta, fitness = generation(2)
    weights = np.exp(fitness / fitness.std()) if method == "rwr" else reps_weights(fitness, 2)
    new = improve(old, theta, fitness, SearchConfig(method, kl_bound=2, min_std=1e-9))
    if method == "reps":  # Its step may be shortened, by the same share for every number.
        share = (new.mean[0] - old.mean[0]) / (weights @ theta[:, 0] - old.mean[0])
        new = Gaussian(*(a + (b - a) / share for a, b in zip(old, new, strict=True)))
    np.testing.assert_allclose(new.mean, np.average(theta, 0, weights))
    np.testing.assert_allclose(new.std**2, np.cov(theta.T, aweights=weights).diagonal())


def test_pgpe_follows_the_gradient_of_the_expected_fitness():
    """For x - y^2, that is (1, -2 mean) for the mean and (0, -2 std) for the std."""
    old = Gaussian(np.array([0.3, 0.7]), np.array([0.5, 0.8]))
    theta = old.sample(400_000, np.random.default_rng(0))
    fitness = theta[:, 0] - theta[:, 1] ** 2
    new = improve(old, theta, fitness, SearchConfig("pgpe", mean_lr=0.01, std_lr=0.01))
    scale = 0.01 * old.std**2 / fitness.std()
    np.testing.assert_allclose((new.mean - old.mean) / scale, [1, -1.4], atol=0.03)
    np.testing.assert_allclose((new.std - old.std) / scale, [0, -1.6], atol=0.03)


@pytest.mark.parametrize("size", [2, 100, 20_000])
def test_eppos_step_is_bounded_however_many_weights_there_are(size):
    old, theta, fitness = generation(size)
    assert 0 < improve(old, theta, fitness, SearchConfig("eppo")).kl_from(old) <= 1


@given(st.integers(0, 999), st.sampled_from([0, 0.1, 3]))
def test_eppos_gradient_is_that_of_the_clipped_objective(seed, distance):
    rng = np.random.default_rng(seed)
    z, advantage, step = (
        rng.normal(size=(16, 3)),
        rng.normal(size=16),
        distance * rng.normal(size=6),
    )
    shift, log_scale = (tensor := torch.tensor(step, requires_grad=True)).split(3)
    old, new = torch.distributions.Normal(0, 1), torch.distributions.Normal(shift, log_scale.exp())
    log_ratio = (new.log_prob(torch.tensor(z)) - old.log_prob(torch.tensor(z))).sum(dim=1)
    PPO.objective(
        None, log_ratio.clamp(max=20).exp(), torch.tensor(advantage), 0.4
    ).mean().backward()
    np.testing.assert_allclose(eppo_gradient(z, advantage, step, 0.4), tensor.grad, 1e-6, 1e-9)


def test_members_play_the_same_episodes_under_a_frozen_normaliser():
    env, seen = toy_env("Guess", 6, kwargs={"centre": 100}), []
    model = ActorCritic(env.spec, ModelConfig(hidden=(4,), critic="none"))
    search = learner_of(Search, SearchConfig("pgpe", episodes=2), model, env)
    population = search.members
    act, normaliser = population.act, model.inputs.layers[0].normaliser

    def watch(observation, *others):
        seen.append((np.ptp(observation["obs"]), normaliser.count.item()))
        return act(observation, *others)

    population.act = watch
    search.iterate()
    assert (set(seen), search.steps) == ({(0, 0)}, 2 * 6 * 7)
    assert normaliser.mean.item() == pytest.approx(100, abs=3)
    np.testing.assert_allclose(weights_of(search.model), search.distribution.mean, rtol=1e-6)


def test_search_resumes_reproduces_and_exports_like_ppo(project):
    command = (
        "task=gym",
        "env.id=mine:Guess",
        "algo=reps",
        "env.num_envs=8",
        "train.total_steps=1000",
    )
    whole = project.train(*command, out="unbroken")
    Path("crash").touch()
    with pytest.raises(RuntimeError, match="the motor fell off"):
        project.train(*command)
    Path("crash").unlink()
    resumed = project.train(*command)
    assert (resumed["resumed_from"], resumed["weights_sha256"]) == (504, whole["weights_sha256"])
    assert "identical" in project.run("reproduce", "run")
    project.run("export", "checkpoint=run", "export.formats=[onnx,unity]", "out=shipped")
    assert tidyrl.runtime.load("shipped/policy.onnx").act([[3], [-3]]).tolist() == [1, 0]


def test_search_starts_around_a_ppo_policy(project):
    project.train(*VACUUM, out="ppo")
    project.train(
        "algo=pgpe",
        "train.init_from=ppo",
        "env.num_envs=4",
        "train.total_steps=300",
        "train.validation_episodes=2",
    )
    before, after = (weights_of(tidyrl.load(ref).model) for ref in ("ppo", "run/final"))
    assert 0 < abs(after - before).max() < 0.1
    project.run("evaluate", "checkpoint=run", *QUICK_EVAL, "out=eval")
    assert read_json("eval/metrics.json")["score_mean"] > 0
    project.run("export", "checkpoint=run", "export.formats=[kaiwu]")
