"""From a table of episodes to the figures that are reported."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tidyrl.core.results import WRAPPED_RETURN, reported
from tidyrl.core.seeding import stream
from tidyrl.core.step import Array

RESAMPLES = 2000


def band(values: Array, statistic: Callable[..., Any] = np.mean) -> tuple[Array, Array]:
    """95% percentile bootstrap intervals of a statistic along the first axis."""
    from scipy.stats import bootstrap  # It takes a second, and training needs none.

    result = bootstrap(
        (values,),
        statistic,
        n_resamples=RESAMPLES,
        batch=max(10**7 // values.size, 1),
        method="percentile",
        vectorized=True,
        rng=stream(0, "bootstrap"),
    )
    return result.confidence_interval


def interval(values: Array, statistic: Callable[..., Any] = np.mean) -> tuple[float, float] | None:
    """One value has no interval."""
    if len(values) < 2:
        return None
    low, high = band(values, statistic)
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
            if bounds := interval(values):
                figures[f"{name}_ci95_low"], figures[f"{name}_ci95_high"] = bounds
            figures[f"{name}_median"] = float(np.median(values))
    return {name: value for name, value in figures.items() if np.isfinite(value)}
