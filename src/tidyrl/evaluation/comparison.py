"""Which setting is better, and how sure that is. The unit of evidence is a seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import stats

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.results import mean_reported
from tidyrl.core.step import Array
from tidyrl.evaluation.statistics import interval

Curve: TypeAlias = list[tuple[int, float]]

FEWEST_SEEDS = 3
# The settings that stand for many files or libraries.
HASHED = ("data", "source", "libraries", "inputs")

interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


class Result(NamedTuple):
    run_id: str
    name: str
    settings: dict[str, str]  # the params, and those in HASHED
    validation: float | None  # None if no episode gave a number
    test: float | None
    curve: Curve
    # The share of the validation episodes that gave none.
    missing: float = 0.0


@dataclass
class Group:
    label: str
    runs: list[Result]

    @property
    def missing(self) -> float:
        return float(self.per_seed("missing").mean())

    def per_seed(self, field: str) -> Array:
        """One value for each seed. Runs that share one, as under --by, are averaged."""
        values = defaultdict(list)
        for run in self.runs:
            if (value := getattr(run, field)) is not None:
                values[run.settings["seed"]].append(value)
        return np.array([np.mean(values[seed]) for seed in sorted(values)])


def group_results(results: Sequence[Result], by: Sequence[str], sign: int) -> list[Group]:
    """Groups and their runs, best first. Of runs alike in settings and seed, the last counts."""
    keys = sorted({key for run in results for key in run.settings})
    for key in by:
        if key not in keys:
            raise UserError(f"--by: the runs have no param {key}. {suggest(key, keys)}")
    varying = [key for key in keys if key != "seed" and _varies(key, results)]
    distinct = {tuple(run.settings.get(key) for key in ("seed", *varying)): run for run in results}
    members = defaultdict(list)
    for run in sorted(
        distinct.values(), key=lambda run: (run.missing, -sign * (run.validation or 0))
    ):
        members[tuple(run.settings.get(key, "unset") for key in by or varying)].append(run)
    named = list(by or varying)
    shown = range(len(named)) if by else _telling_apart(named, list(members))
    groups = [
        Group(" ".join(f"{named[i]}={values[i]}" for i in shown) or "all runs", runs)
        for values, runs in members.items()
    ]
    # To lack a number is worse than any number.
    return sorted(
        groups,
        key=lambda group: (group.missing, -sign * mean_reported(group.per_seed("validation"))),
    )


def _varies(key: str, results: Sequence[Result]) -> bool:
    """A run has no say on a hash that it lacks, or on the section of another algorithm."""
    section, dot, _ = key.partition(".")
    if dot or key in HASHED:
        results = [r for r in results if any(k.partition(".")[0] == section for k in r.settings)]
    return len({run.settings.get(key) for run in results}) > 1


def _telling_apart(keys: Sequence[str], rows: Sequence[tuple[str, ...]]) -> list[int]:
    """Which keys to show in labels: all, but for the many that follow from a preset's name.

    A hash is shown only where nothing else tells two groups apart.
    """
    presets = [index for index, key in enumerate(keys) if key in ("task", "algo")]

    def kinds(indices: Sequence[int]) -> int:
        return len({tuple(row[index] for index in indices) for row in rows})

    plain = [index for index, key in enumerate(keys) if key not in HASHED]
    shown = presets + [index for index in plain if kinds([*presets, index]) > kinds(presets)]
    for index in (keys.index(key) for key in HASHED if key in keys):
        shown += [index] if kinds([*shown, index]) > kinds(shown) else []
    return shown


def chance_to_beat(ours: Array, theirs: Array) -> float:
    """The probability of improvement: that a seed of ours beats one of theirs. Ties count half."""
    return float((np.sign(ours[:, None] - theirs).mean() + 1) / 2)


def tabulate_groups(groups: Sequence[Group], sign: int) -> list[dict[str, Any]]:
    rows = []
    for rank, group in enumerate(groups):
        values, tests = group.per_seed("validation"), group.per_seed("test")
        row: dict[str, Any] = {"group": group.label, "seeds": len(group.per_seed("missing"))}
        if len(values):
            row |= _estimate("mean", values, np.mean) | _estimate("iqm", values, interquartile_mean)
        if group.missing:
            row["missing_rate"] = group.missing
        rival = groups[0 if rank else 1] if len(groups) > 1 else None
        if rival and not (group.missing or rival.missing):
            theirs = rival.per_seed("validation")
            row["p_beats_best_other"] = chance_to_beat(sign * values, sign * theirs)
        if len(tests):
            row |= {"test_seeds": len(tests)} | _estimate("test_mean", tests, np.mean)
        rows.append(row)
    return rows


def _estimate(name: str, values: Array, statistic: Any) -> dict[str, Any]:
    bounds = interval(values, statistic) if len(values) >= FEWEST_SEEDS else None
    ends = dict(zip((f"{name}_low", f"{name}_high"), bounds or (), strict=False))
    return {name: float(statistic(values)), **ends}


def verdict(groups: Sequence[Group]) -> str:
    if len(groups) > 1 and groups[1].missing:
        shares = (f"{group.missing:.0%} for {group.label}" for group in groups[:2])
        return f"Ranked first by the share of episodes that lack a number: {', and '.join(shares)}."
    leaders = [group.per_seed("validation") for group in groups[:2]]
    if (fewest := min(map(len, leaders))) < FEWEST_SEEDS:
        return f"Too few seeds to tell: {fewest}, where at least {FEWEST_SEEDS} a group are needed."
    if len(groups) == 1:
        return "All runs have the same settings, so there is nothing to rank."
    first, second = groups[0].label, groups[1].label
    moments = [each for v in leaders for each in (v.mean(), v.std(ddof=1) + 1e-12, len(v))]
    p = stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue
    if p < 0.05:
        return f"{first} is ahead of {second} (Welch's t-test, p = {p:.2g})."
    return f"Too few seeds to tell {first} from {second} (Welch's t-test, p = {p:.2g})."
