"""Statistics over several problems, after Agarwal et al. (2021).

Each takes a method's normalised scores as one array of seeds for each problem. Problems weigh the
same however many seeds they have. With equal numbers, the estimates are those of `rliable`.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import stats

from tidyrl.core.seeding import stream
from tidyrl.core.step import Array
from tidyrl.evaluation.statistics import FEWEST_FOR_INTERVAL, skewness, stretched_t

Scores: TypeAlias = Sequence[Array]

RESAMPLES = 2000


def interquartile_mean(scores: Scores) -> Array:
    """The mean of the middle half of all runs. Seeds are along the last axis."""
    values = np.concatenate(scores, axis=-1)
    median = np.median(values, axis=-1)  # Equal values then give just that value.
    return median + np.sum(_middle_half(scores) * (values - median[..., None]), axis=-1)


def _middle_half(scores: Scores) -> Array:
    """Each run's weight in the interquartile mean."""
    weights = np.concatenate([np.full(s.shape[-1], 1 / s.shape[-1] / len(scores)) for s in scores])
    cut = (len(weights) // 4) / len(weights)
    order = np.argsort(np.concatenate(scores, axis=-1), axis=-1)
    kept = np.diff(np.cumsum(weights[order], axis=-1).clip(cut, 1 - cut), prepend=cut)
    return np.take_along_axis(kept, np.argsort(order, axis=-1), -1) / (1 - 2 * cut)


def iqm_interval(scores: Scores) -> tuple[float, float] | None:
    """A 95% interval for it, from a bootstrap that draws each problem's seeds anew.

    With few seeds its percentiles are too narrow, so it gives only the error and the skewness.
    """
    seeds = min(map(len, scores))
    if seeds < 3 or sum(map(len, scores)) < FEWEST_FOR_INTERVAL:
        return None
    rng, estimate = stream(0, "bootstrap"), interquartile_mean(scores)
    draws = interquartile_mean([rng.choice(values, (RESAMPLES, len(values))) for values in scores])
    error = np.sqrt(np.mean((draws - estimate) ** 2) * seeds / (seeds - 1))
    # The estimate rests on the seeds of the problem that fills most of the middle half, and on
    # others only as far as they share it.
    shares = np.add.reduceat(_middle_half(scores), np.cumsum([0, *map(len, scores[:-1])]))
    skew = skewness(draws).clip(-1, 1)  # A mean's, for which the stretch is made, is never more.
    low, high = stretched_t(estimate, error, skew, round(seeds / shares.max()))
    return float(low), float(high)


def performance_profile(scores: Scores, thresholds: Array) -> Array:
    """The share of runs that score above each threshold."""
    return np.mean([(values[:, None] > thresholds).mean(axis=0) for values in scores], axis=0)


def probability_of_improvement(ours: Scores, theirs: Scores) -> float:
    """The chance that a seed of ours beats one of theirs, on a problem drawn at random.

    Ties count half.
    """
    wins = [np.sign(a[:, None] - b).mean() for a, b in zip(ours, theirs, strict=True)]
    return float((np.mean(wins) + 1) / 2)


def improvement_z(ours: Scores, theirs: Scores) -> float:
    """By how many standard errors that probability is above one half.

    The error is what shuffling each problem's runs between the two methods would give.
    """
    variances = []
    for a, b in zip(ours, theirs, strict=True):
        ranks = stats.rankdata(np.concatenate([a, b]))
        variances.append(ranks.var() / ((len(ranks) - 1) * len(a) * len(b)))
    error = np.sqrt(np.sum(variances)) / len(variances)
    return (probability_of_improvement(ours, theirs) - 0.5) / error if error else 0.0
