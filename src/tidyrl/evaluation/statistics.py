"""From a table of episodes to the figures that are reported."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tidyrl.core.results import WRAPPED_RETURN, reported
from tidyrl.core.step import Array

# With fewer values, an outcome that comes three times in ten is too often not among them at all.
FEWEST_FOR_INTERVAL = 8


def band(values: Array) -> tuple[Array, Array]:
    """95% intervals of the mean along the first axis."""
    count = len(values)
    error = values.std(axis=0, ddof=1) / math.sqrt(count)
    return stretched_t(values.mean(axis=0), error, skewness(values) / math.sqrt(count), count)


def stretched_t(estimate: Array, error: Array, skew: Array, count: int) -> tuple[Array, Array]:
    """Student's 95% interval, given the standard error and the skewness of an estimate.

    Skewed values would escape that on the side of their long tail. So that side is stretched, by
    as much as it takes to cover log-normal values in simulations.
    """
    from scipy.special import stdtrit

    t, stretch = stdtrit(count - 1, 0.975), (3 + 50 / count) * skew
    below, above = t + np.maximum(-stretch, 0), t + np.maximum(stretch, 0)
    return estimate - error * below, estimate + error * above


def skewness(values: Array) -> Array:
    """Along the first axis. It is 0 where they are all alike."""
    spread = values.std(axis=0)
    return np.mean(((values - values.mean(axis=0)) / np.where(spread, spread, 1)) ** 3, axis=0)


def interval(values: Array) -> tuple[float, float] | None:
    """None if they are too few for any interval to keep its word."""
    if len(values) < FEWEST_FOR_INTERVAL or not np.isfinite(values).all():
        return None
    low, high = band(values)
    return float(low), float(high)


def _rate_interval(flags: Array) -> tuple[float, float]:
    """Clopper and Pearson's, which holds for any number of flags, also if they are all alike."""
    from scipy.stats import binomtest  # It takes a second, and training needs none.

    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="exact")
    return float(low), float(high)


def decimals(*values: float) -> int:
    """Enough for three digits of the largest, and at least one."""
    largest = max((abs(each) for each in values if math.isfinite(each)), default=0)
    return max(1, 2 - math.floor(math.log10(largest))) if largest else 1


def score_of(tables: Iterable[Mapping[str, Array]], score: str) -> str:
    """A task's score, unless that is the wrapped return and the env's own varies after all."""
    if score == WRAPPED_RETURN and np.ptp(np.concatenate([each["return"] for each in tables])):
        return "return"
    return score


def summarise(table: Mapping[str, Array], score: str, rates: Sequence[str]) -> dict[str, float]:
    """Of each result, over the episodes that gave a number. NAME_missing counts the others."""
    figures: dict[str, float] = {}
    for name in dict.fromkeys([score, *table]):
        if missing := len(table[name]) - len(values := reported(table[name])):
            figures[f"{name}_missing"] = missing
        if not len(values):
            continue
        figures[f"{name}_rate" if name in rates else f"{name}_mean"] = float(values.mean())
        if name == score:
            figures[f"{name}_mean"] = float(values.mean())  # also where it is a rate
            is_rate = np.isin(values, (0, 1)).all()
            if bounds := _rate_interval(values) if is_rate else interval(values):
                figures[f"{name}_ci95_low"], figures[f"{name}_ci95_high"] = bounds
            figures[f"{name}_median"] = float(np.median(values))
    return {name: value for name, value in figures.items() if np.isfinite(value)}
