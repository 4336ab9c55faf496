"""From a table of episodes to the figures that are reported."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidyrl.core.requirements import Requirement, shortfall
from tidyrl.core.results import MISSING_RATE, WRAPPED_RETURN, reported
from tidyrl.core.step import Array

# With fewer values, an outcome that comes three times in ten is too often not among them at all.
FEWEST_FOR_INTERVAL = 8
# A group's mean is of many episodes, and so is nearer to normal than one of them.
FEWEST_GROUPS = 3
# The chance that the truth lies beyond one end of an interval.
TAIL = 0.025


@dataclass(frozen=True)
class Clusters:
    """Labels for episodes.

    Episodes with the same label are not independent, so an interval counts them as one.
    """

    labels: Array
    # The metric whose values they are. Without one, they are repeats of the same data.
    by: str | None = None

    def __len__(self) -> int:
        return len(np.unique(self.labels))

    def among(self, chosen: Array) -> "Clusters":
        return Clusters(self.labels[chosen], self.by)

    def in_words(self) -> str:
        if self.by:
            return f"Intervals are over the {len(self):,} values of {self.by}."
        return (
            f"Episodes repeat the same data, so intervals count only {len(self):,} distinct ones."
        )


def band(values: Array, tail: float = TAIL) -> tuple[Array, Array]:
    """Intervals of the mean along the first axis, by default 95% ones."""
    count = len(values)
    error = values.std(axis=0, ddof=1) / math.sqrt(count)
    skew = skewness(values) / math.sqrt(count)
    return stretched_t(values.mean(axis=0), error, skew, count, tail)


def stretched_t(
    estimate: Array, error: Array, skew: Array, count: int, tail: float = TAIL
) -> tuple[Array, Array]:
    """Student's interval, given the standard error and the skewness of an estimate.

    Skewed values would escape that on the side of their long tail. So that side is stretched, by
    as much as it takes to cover log-normal values in simulations.
    """
    from scipy.special import stdtrit

    t, stretch = stdtrit(count - 1, 1 - tail), (3 + 50 / count) * skew
    below, above = t + np.maximum(-stretch, 0), t + np.maximum(stretch, 0)
    return estimate - error * below, estimate + error * above


def skewness(values: Array) -> Array:
    """The skewness along the first axis. It is 0 where the values are all alike."""
    spread = values.std(axis=0)
    return np.mean(((values - values.mean(axis=0)) / np.where(spread, spread, 1)) ** 3, axis=0)


def interval(
    values: Array, clusters: Clusters | None = None, tail: float = TAIL
) -> tuple[float, float] | None:
    """An interval for the mean, or None if the values are too few for one to hold its level."""
    if len(values) < FEWEST_FOR_INTERVAL or not np.isfinite(values).all():
        return None
    if clusters is not None:
        values = _by_cluster(values, clusters.labels)
        if len(values) < (FEWEST_GROUPS if clusters.by else FEWEST_FOR_INTERVAL):
            return None
    low, high = band(values, tail)
    return float(low), float(high)


def _by_cluster(values: Array, labels: Array) -> Array:
    """A value for each cluster, with the same mean, and whose error is the cluster-robust one."""
    places = np.unique(labels, return_inverse=True)[1]
    totals = np.bincount(places, values - values.mean())
    return values.mean() + totals * len(totals) / len(values)


def _score_interval(values: Array, clusters: Clusters | None) -> tuple[float, float] | None:
    if not np.isin(values, (0, 1)).all() or (clusters is not None and clusters.by):
        return interval(values, clusters)
    count = len(values) if clusters is None else len(clusters)
    return _rate_interval(round(values.mean() * count), count)


def _rate_interval(hits: int, count: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a rate.

    It holds for any count, also if all flags are alike.
    """
    from scipy.stats import binomtest  # It takes a second, and training needs none.

    low, high = binomtest(hits, count).proportion_ci(method="exact")
    return float(low), float(high)


def decimals(*values: float) -> int:
    """How many decimals give three digits of the largest value. It is at least one."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return max(1, 2 - math.floor(math.log10(largest))) if largest else 1


def score_of(tables: Iterable[Mapping[str, Array]], score: str) -> str:
    """A task's score, unless that is the wrapped return and the env's own varies after all."""
    if score == WRAPPED_RETURN and np.ptp(np.concatenate([table["return"] for table in tables])):
        return "return"
    return score


def summarise(
    table: Mapping[str, Array], score: str, rates: Sequence[str], clusters: Clusters | None = None
) -> dict[str, float]:
    """Summarise each result, over the episodes that gave a number.

    NAME_missing counts the others.
    """
    figures: dict[str, float] = {}
    for name in dict.fromkeys([score, *table]):
        if missing := len(table[name]) - len(values := reported(table[name])):
            figures[f"{name}_missing"] = missing
        if not len(values):
            continue
        figures[f"{name}_rate" if name in rates else f"{name}_mean"] = float(values.mean())
        if name not in rates and np.isfinite(values).all():
            figures[f"{name}_p05"], figures[f"{name}_p95"] = np.percentile(values, [5, 95]).tolist()
        if name == score:
            figures[f"{name}_mean"] = float(values.mean())  # also where it is a rate
            own = None if clusters is None else clusters.among(~np.isnan(table[name]))
            if bounds := _score_interval(values, own):
                figures[f"{name}_ci95_low"], figures[f"{name}_ci95_high"] = bounds
            figures[f"{name}_median"] = float(np.median(values))
    return {name: value for name, value in figures.items() if np.isfinite(value)}


def table_means(table: Mapping[str, Array]) -> dict[str, float]:
    """Each result's mean, and the share of episodes that lack it, as a validation has them."""
    means = {}
    for name, values in table.items():
        if len(numbers := reported(values)):
            means[name] = float(numbers.mean())
        if len(numbers) < len(values):
            means[name + MISSING_RATE] = 1 - len(numbers) / len(values)
    return means


def compliance(table: Mapping[str, Array], requirements: Sequence[Requirement]) -> dict[str, float]:
    """Whether the means meet them all, and the share of episodes beyond each metric's bounds."""
    beyond: dict[str, Array] = {}
    for requirement in requirements:
        name = f"{requirement.name}_violation_rate"
        beyond[name] = beyond.get(name, False) | ~(requirement.excess(table[requirement.name]) <= 0)
    figures = {name: float(np.mean(episodes)) for name, episodes in beyond.items()}
    if requirements:
        figures["meets_requirements"] = int(not shortfall(requirements, table_means(table)))
    return figures
