"""Whether a candidate replaces a holder. tests/evaluation/test_gate.py holds the rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from tidyrl.core.requirements import requirements_of, unmet
from tidyrl.core.results import metric_of, sign_of
from tidyrl.core.step import Array
from tidyrl.evaluation.difference import Difference
from tidyrl.evaluation.statistics import Clusters, table_means
from tidyrl.support.console import readable

Table: TypeAlias = Mapping[str, Array]

# A failure that comes once in a hundred episodes is among this many in all but 0.7% of trials.
EPISODES = 500
# The chance that a candidate which is no better is promoted, however often it is tried.
FALSE_PROMOTIONS = 0.02


@dataclass(frozen=True)
class Terms:
    """What a registered name asks of a candidate."""

    # With a leading minus where lower is better. It is empty until the task has said.
    score: str
    require: tuple[str, ...] = ()
    margin: float = 0.0

    @property
    def metric(self) -> str:
        return metric_of(self.score)

    @property
    def sign(self) -> int:
        return sign_of(self.score)

    def unmet(self, table: Table) -> str:
        """The requirements that a table misses, in words.

        In a match, the holder has only some results.
        """
        known = [
            requirement
            for requirement in requirements_of(self.require)
            if requirement.name in table
        ]
        return unmet(known, table_means(table))

    def __str__(self) -> str:
        required = f", with {' and '.join(self.require)}" if self.require else ""
        return f"the best {self.score or 'score'}{required}, by a margin of {self.margin:g}"


class Decision(NamedTuple):
    promoted: bool
    reason: str


def tail_of(attempt: int) -> float:
    """A share of FALSE_PROMOTIONS for the first attempt, the second and so on: 1/2, 1/6, 1/12."""
    return FALSE_PROMOTIONS / (attempt * (attempt + 1))


def decide(
    candidate: Table,
    holders: Mapping[str, Table],
    terms: Terms,
    clusters: Clusters | None = None,
    attempt: int = 1,
) -> Decision:
    """Decide whether the candidate beats each of the holders, which are by name."""
    if np.isnan(candidate[terms.metric]).all():
        return Decision(False, f"The candidate gave no {terms.metric} in any episode.")
    if missed := terms.unmet(candidate):
        return Decision(False, f"The candidate misses {missed}.")
    if not holders:
        return Decision(True, "No version holds the alias, so the candidate takes it.")
    decisions = [
        _against(candidate, name, holder, terms, clusters, tail_of(attempt))
        for name, holder in holders.items()
    ]
    reason = " ".join(decision.reason for decision in decisions)
    return Decision(all(decision.promoted for decision in decisions), reason)


def _against(
    candidate: Table, name: str, holder: Table, terms: Terms, clusters: Clusters | None, tail: float
) -> Decision:
    if missed := terms.unmet(holder):
        return Decision(True, f"The candidate meets the requirements, and {name} misses {missed}.")
    ours, theirs = (terms.sign * table[terms.metric] for table in (candidate, holder))
    lead = Difference.between(ours, theirs, clusters)
    words = lead.in_words("the candidate", name, terms.metric)
    if lead.we_lack > lead.they_lack:
        return Decision(False, f"{words} To lack it more often loses.")
    has_number = 1.0 - np.isnan(ours), 1.0 - np.isnan(theirs)
    if lead.they_lack and Difference.between(*has_number, clusters, tail).low > 0:
        return Decision(True, f"{words} To have it surely more often wins.")
    least = Difference.between(ours, theirs, clusters, tail).low
    if np.isfinite(least):
        words += f" With {100 * (1 - tail):.4g}% confidence its lead is at least {readable(least)}."
    clears = "clears" if least > terms.margin else "does not clear"
    return Decision(least > terms.margin, f"{words} So it {clears} the margin of {terms.margin:g}.")


def unseen_failures(episodes: int) -> str:
    """The rate below which none of that many episodes has it, in one trial of twenty."""
    rate = 1 - 0.05 ** (1 / episodes)
    return f"A failure that comes in under {rate:.1%} of episodes could have gone unseen."
