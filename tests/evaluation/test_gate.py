"""The gate's rates and the intervals over clusters, in seeded simulations."""

import numpy as np
import pytest

from tidyrl.evaluation.statistics import Clusters, interval
from tidyrl.release.gate import EPISODES, Terms, decide

NOISE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "flags": lambda rng, size: 1.0 * (rng.random(size) < 0.9),
}


def promotes(ours, theirs, attempt=1):
    holders = {"the holder": {"return": theirs}}
    return decide({"return": ours}, holders, Terms("return"), None, attempt).promoted


@pytest.mark.parametrize("draw", NOISE.values(), ids=NOISE)
def test_an_equal_model_seldom_wins_and_a_better_one_nearly_always(draw):
    ours, theirs = draw(np.random.default_rng(0), (2, 600, EPISODES))
    assert np.mean(list(map(promotes, ours, theirs))) <= 0.025
    better = ours[:100] + theirs.std() / 2
    assert np.mean(list(map(promotes, better, theirs))) >= 0.9


def test_a_rare_disaster_is_not_traded_for_a_small_gain():
    gains = np.where(np.random.default_rng(0).random((600, EPISODES)) < 0.01, -200.0, 1.0)
    assert np.mean([promotes(each, np.zeros(EPISODES)) for each in gains]) <= 0.05


def test_asking_again_and_again_does_not_wear_the_gate_down():
    attempts = np.random.default_rng(0).normal(size=(400, 8, 50))
    won = [any(promotes(a, np.zeros(50), n + 1) for n, a in enumerate(each)) for each in attempts]
    assert np.mean(won) <= 0.025


def test_requirements_come_before_the_score():
    terms = Terms("-cost", ("service>=0.95",))
    cheap, sound = (
        {"cost": np.full(9, c), "service": np.full(9, s)} for c, s in [(1, 0.9), (2, 1)]
    )
    assert "misses service>=0.95 (0.9)" in decide(cheap, {}, terms).reason
    assert not decide(cheap, {"the holder": sound}, terms).promoted
    assert decide(sound, {"the holder": cheap}, terms).promoted


@pytest.mark.parametrize(("distinct", "by"), [(20, None), (5, "month")])
def test_an_interval_covers_the_truth_though_episodes_repeat(distinct, by):
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        labels = rng.integers(distinct, size=200)
        values = rng.normal(size=distinct)[labels]
        pairs = interval(values, Clusters(labels, by)), interval(values)
        covered.append([low < 0 < high for low, high in pairs])
    clustered, plain = np.mean(covered, axis=0)
    assert (clustered >= 0.92, plain < 0.6) == (True, True)
