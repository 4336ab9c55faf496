"""Seeded simulations of each rate that a verdict or an interval states."""

import re

import numpy as np
import pytest

from tidyrl.evaluation.statistics import interval, summarise
from tidyrl.studies.aggregate import interquartile_mean, iqm_interval
from tidyrl.studies.verdicts import Contender, levels, verdict


def humps(share):
    return lambda rng, size: rng.normal(size=size) + 10 * (rng.random(size) < share)


# Each with its mean and its standard deviation.
SHAPES = {
    "normal": (lambda rng, size: rng.normal(size=size), 0, 1),
    "exponential": (lambda rng, size: rng.exponential(size=size), 1, 1),
    "log-normal": (lambda rng, size: rng.lognormal(size=size), 1.6487, 2.1612),
    "even humps": (humps(0.5), 5, 26**0.5),
    "uneven humps": (humps(0.7), 7, 22**0.5),
}
shapes = pytest.mark.parametrize(("draw", "mean", "sd"), SHAPES.values(), ids=SHAPES)


def judged(scores, level):
    """`scores` is [groups, problems, seeds]."""
    order = np.argsort(-scores.mean(axis=(1, 2)))
    return verdict([Contender(str(group), list(scores[group])) for group in order], level)


def at_most(rate, outcomes):
    """Within twice the simulation's error."""
    return np.mean(outcomes) <= rate + 2 * np.sqrt(rate * (1 - rate) / len(outcomes))


@shapes
def test_equal_groups_get_a_winner_in_at_most_5_studies_of_100(draw, mean, sd):
    rng, level = np.random.default_rng(0), levels(1)[0]
    for seeds in (3, 5, 10):
        for groups, count in ((2, 600), (5, 100), (20, 20)):
            studies = draw(rng, (count, groups, 1, seeds))
            assert at_most(0.05, [bool(judged(each, level).winner) for each in studies])


@shapes
def test_so_it_is_for_all_the_verdicts_of_three_problems_together(draw, mean, sd):
    rng, (level, across) = np.random.default_rng(1), levels(3)
    for seeds in (3, 5, 10):
        winners = [
            any(judged(study[:, [problem]], level).winner for problem in range(3))
            or bool(judged(study, across).winner)
            for study in draw(rng, (100, 2, 3, seeds))
        ]
        assert at_most(0.05, winners)


@shapes
@pytest.mark.parametrize("problems", [1, 3])
def test_ten_seeds_show_a_lead_of_two_deviations_8_times_in_10(draw, mean, sd, problems):
    studies = draw(np.random.default_rng(2), (200, 2, 1, 10))
    studies[:, 1] += 2 * sd
    assert np.mean([judged(each, levels(problems)[0]).winner == "1" for each in studies]) >= 0.8


@pytest.mark.parametrize("problems", [1, 3])
def test_the_seeds_that_an_open_question_asks_for_would_settle_it(problems):
    level, rng = levels(problems)[problems > 1], np.random.default_rng(3)
    five = np.tile([-1.4, -0.45, 0, 0.45, 1.4], (problems, 1)) / 1.04  # a deviation of 1
    asked = re.search(r"about (\d+) seeds", judged(np.array([five, five + 0.7]), level).text)
    studies = rng.normal(size=(200, 2, problems, int(asked[1])))
    studies[:, 1] += 0.7
    assert 0.7 <= np.mean([judged(each, level).winner == "1" for each in studies]) <= 0.97


@shapes
def test_an_interval_of_the_mean_covers_92_in_100_or_is_not_given(draw, mean, sd):
    rng = np.random.default_rng(4)
    assert [interval(draw(rng, count)) for count in (1, 3, 5)] == [None] * 3
    for count in (8, 10, 30, 100):
        bounds = np.array([interval(values) for values in draw(rng, (2000, count))])
        assert np.mean((bounds[:, 0] <= mean) & (mean <= bounds[:, 1])) >= 0.92
    assert np.median(np.diff(bounds)) < 1.4 * 2 * 1.96 * sd / 10


@pytest.mark.parametrize(("rate", "episodes"), [(0.5, 3), (0.98, 100)])
def test_so_does_that_of_a_rate_even_where_every_episode_succeeds(rate, episodes):
    flags = np.random.default_rng(5).random((100, episodes)) < rate
    figures = [summarise({"won": each.astype(float)}, "won", ()) for each in flags]
    assert np.mean([f["won_ci95_low"] <= rate <= f["won_ci95_high"] for f in figures]) >= 0.92


@shapes
def test_so_does_that_of_the_interquartile_mean(draw, mean, sd):
    rng = np.random.default_rng(6)
    for problems, seeds in ((1, 10), (3, 3), (3, 5), (3, 10)):
        offsets = sd * np.arange(problems)[:, None]
        truth = interquartile_mean(draw(rng, (problems, 50_000)) + offsets)
        studies = draw(rng, (100, problems, seeds)) + offsets
        bounds = [ends for each in studies if (ends := iqm_interval(list(each)))]
        assert bounds or problems * seeds < 15
        assert not bounds or at_most(0.08, [not low <= truth <= high for low, high in bounds])
