"""Whether the leader is surely ahead. tests/studies/test_rates.py holds the rates by simulation.

It is ahead only if a two-sided test says so against every other group. So more groups make a false
winner less likely, and need no correction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from tidyrl.core.step import Array
from tidyrl.studies.aggregate import Scores, improvement_z

FEWEST_SEEDS, MOST_SEEDS = 3, 1000
# Below the 5% that is promised, since the tests are exact only for normal scores.
LEVEL = 0.04
POWER = 0.8


@dataclass(frozen=True)
class Contender:
    label: str
    # Its seeds' scores on each problem. Higher is better.
    scores: Scores
    # Why it cannot be ranked on those, such as "failed in 2 of 5 runs".
    flaw: str = ""
    # How many of its runs are so.
    unfinished: int = 0
    missing: int = 0


class Verdict(NamedTuple):
    text: str
    winner: str | None = None
    # Against the closest rival, if it came to a test.
    p: float | None = None


class _Lead(NamedTuple):
    p: float
    # For each group and problem, to show a lead of this size with POWER.
    seeds_needed: int


def levels(problems: int) -> tuple[float, float]:
    """The levels of each problem's verdict and of the one across them, which share a study's 5%."""
    return (LEVEL, 0.0) if problems == 1 else (LEVEL / 2 / problems, LEVEL / 2)


def verdict(ranked: Sequence[Contender], level: float) -> Verdict:
    """Say whether the first contender is ahead of the others."""
    flaws = [
        f"{entrant.label} {entrant.flaw}, so it ranks last." for entrant in ranked if entrant.flaw
    ]
    sound = [entrant for entrant in ranked if not entrant.flaw]
    if len(ranked) == 1 and not sound:
        return Verdict(f"There is nothing to rank. This setting {ranked[0].flaw}.")
    if not sound:
        said = "; ".join(f"{entrant.label} {entrant.flaw}" for entrant in ranked)
        return Verdict(f"No group can be ranked on its scores: {said}.")
    if len(sound) == 1 and flaws:
        return Verdict(" ".join([f"Only {sound[0].label} can be ranked on its scores.", *flaws]))
    text, winner, p = _among(sound, level)
    if missing := sum(entrant.missing for entrant in sound):
        text += f" With {missing} of the runs missing, that holds only if they were lost by chance."
    return Verdict(" ".join([text, *flaws]), winner, p)


def _among(ranked: Sequence[Contender], level: float) -> Verdict:
    leader, *rivals = ranked
    if unfinished := sum(entrant.unfinished for entrant in ranked):
        return Verdict(f"It is open, with {unfinished} of the runs unfinished.")
    if (
        fewest := min(len(values) for entrant in ranked for values in entrant.scores)
    ) < FEWEST_SEEDS:
        return Verdict(
            f"Too few seeds to tell: {fewest}, where at least {FEWEST_SEEDS} a group are needed."
        )
    if not rivals:
        return Verdict("All runs have the same settings, so there is nothing to rank.")
    if tied := [rival.label for rival in rivals if _is_tie(leader.scores, rival.scores)]:
        return Verdict(f"It is a tie: {' and '.join([leader.label, *tied])} score the same.")
    test, name = (_welch, "Welch's t-test") if len(leader.scores) == 1 else (_ranks, "rank test")
    leads = {rival.label: test(leader.scores, rival.scores, level) for rival in rivals}
    closest = max(leads, key=lambda label: leads[label].p)
    p, needed = leads[closest].p, max(lead.seeds_needed for lead in leads.values())
    if p < level:
        others = closest if len(rivals) == 1 else f"all {len(rivals)} others"
        text = f"{leader.label} is ahead of {others} ({name}, p = {p:.2g})."
        return Verdict(text, leader.label, p)
    if p == 1:
        return Verdict(f"{leader.label} does no better than {closest} here.", p=p)
    seeds = f"about {max(needed, fewest + 1)}" if needed < MOST_SEEDS else f"over {MOST_SEEDS:,}"
    return Verdict(
        f"Too few seeds to tell {leader.label} from {closest} ({name}, p = {p:.2g}, where under "
        f"{level:.2g} is needed). A lead of this size would take {seeds} seeds a group to settle.",
        p=p,
    )


def _is_tie(ours: Scores, theirs: Scores) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(np.isclose(a.mean(), b.mean(), rtol=1e-12, atol=0) for a, b in pairs)


def _welch(ours: Scores, theirs: Scores, level: float) -> _Lead:
    (a,), (b,) = ours, theirs
    lead, spreads = a.mean() - b.mean(), (a.std(ddof=1), b.std(ddof=1))
    if lead <= 0:
        return _Lead(1.0, MOST_SEEDS)
    # In units of the lead, so that a spread of 0 can be given a floor.
    ours_sd, theirs_sd = (max(spread / lead, 1e-9) for spread in spreads)
    p = stats.ttest_ind_from_stats(1, ours_sd, len(a), 0, theirs_sd, len(b), equal_var=False).pvalue
    seeds, needed_t = _needed_t(level)
    enough = seeds[np.sqrt(seeds / (ours_sd**2 + theirs_sd**2)) >= needed_t]
    return _Lead(max(p, _all_apart(len(a) + len(b))), int(enough.min(initial=MOST_SEEDS)))


def _ranks(ours: Scores, theirs: Scores, level: float) -> _Lead:
    """A test of the probability of improvement, on which the normalisation has no bearing."""
    if (z := improvement_z(ours, theirs)) <= 0:
        return _Lead(1.0, MOST_SEEDS)
    needed_z = stats.norm.isf(level / 2) + stats.norm.ppf(POWER)
    seeds = min(map(len, [*ours, *theirs])) * (needed_z / z) ** 2
    return _Lead(2 * stats.norm.sf(z), int(min(np.ceil(seeds), MOST_SEEDS)))


@cache
def _needed_t(level: float) -> tuple[Array, Array]:
    """The numbers of seeds that can pass `level`, and what t must average to do so with POWER."""
    seeds = np.array([n for n in range(FEWEST_SEEDS, MOST_SEEDS) if _all_apart(2 * n) < level])
    return seeds, stats.t.isf(level / 2, 2 * seeds - 2) + stats.t.ppf(POWER, 2 * seeds - 2)


def _all_apart(seeds: int) -> float:
    """Where each seed either learns or does not, the chance that this alone parts two groups.

    Their spreads are then tiny, and a t-test is far too sure.
    """
    return 2 * 0.5**seeds
