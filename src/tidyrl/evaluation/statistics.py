"""From a table of episodes to the figures that are reported."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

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


def summarise(table: Mapping[str, Array], score: str, rates: Sequence[str]) -> dict[str, float]:
    figures = {}
    for name in dict.fromkeys([score, *table]):
        values = table[name]
        figures[f"{name}_rate" if name in rates else f"{name}_mean"] = float(values.mean())
        if name == score:
            figures[f"{name}_mean"] = float(values.mean())  # also where it is a rate
            if bounds := interval(values):
                figures[f"{name}_ci95_low"], figures[f"{name}_ci95_high"] = bounds
            figures[f"{name}_median"] = float(np.median(values))
    return {name: round(value, 6) for name, value in figures.items() if np.isfinite(value)}
