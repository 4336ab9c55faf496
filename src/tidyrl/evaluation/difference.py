"""How much better one policy is than another, on the same episodes."""

from typing import NamedTuple

import numpy as np

from tidyrl.core.results import mean_reported
from tidyrl.core.step import Array
from tidyrl.evaluation.statistics import TAIL, Clusters, decimals, interval


class Difference(NamedTuple):
    """The difference of two policies, episode by episode, so that the luck of an
    episode cancels.
    """

    mean: float
    # Of the interval, by default a 95% one. A few episodes have none.
    low: float
    high: float
    wins: int
    # Those in which both gave a number, which are all that the figures above cover.
    episodes: int
    # Those in which only they gave one, and only we.
    we_lack: int = 0
    they_lack: int = 0

    @classmethod
    def between(
        cls, ours: Array, theirs: Array, clusters: Clusters | None = None, tail: float = TAIL
    ) -> "Difference":
        we_have, they_have = ~np.isnan(ours), ~np.isnan(theirs)
        with np.errstate(invalid="ignore"):
            gains = (ours - theirs)[we_have & they_have]
        clusters = None if clusters is None else clusters.among(we_have & they_have)
        low, high = interval(gains, clusters, tail) or (-np.inf, np.inf)
        lacking = (int((they_have & ~we_have).sum()), int((we_have & ~they_have).sum()))
        return cls(mean_reported(gains), low, high, int((gains > 0).sum()), len(gains), *lacking)

    def figures(self) -> dict[str, float]:
        named = {"mean": self.mean, "ci95_low": self.low, "ci95_high": self.high}
        return {f"difference_{k}": v for k, v in named.items() if np.isfinite(v)}

    def in_words(self, ours: str, theirs: str, score: str) -> str:
        if not (self.we_lack or self.they_lack):
            return self._lead_in_words(ours, theirs, score)
        lacking = (
            f"{ours.capitalize()} lacks {score} in {self.we_lack:,} episodes in which {theirs} has "
            f"it, and has it in {self.they_lack:,} in which {theirs} lacks it."
        )
        if not np.isfinite(self.low):
            return lacking
        return f"{lacking} Where both have it, its lead is {self._size(score, 1)}."

    def _size(self, score: str, sign: int) -> str:
        digits = decimals(self.low, self.high)
        low, high = sorted(sign * end for end in (self.low, self.high))
        size = f"{sign * self.mean:,.{digits}f} in {score} per episode"
        return f"{size} (95%: {low:,.{digits}f} to {high:,.{digits}f})"

    def _lead_in_words(self, ours: str, theirs: str, score: str) -> str:
        if not np.isfinite(self.low):
            return f"These episodes cannot tell whether {ours} beats {theirs}. Play more."
        if self.low == self.high == 0:
            return f"{ours.capitalize()} and {theirs} did equally well in every episode."
        size = self._size(score, -1 if self.high < 0 else 1)
        wins = f"It did better in {self.wins:,} of {self.episodes:,} episodes."
        if self.low > 0:
            return f"{ours.capitalize()} beats {theirs} by {size}. {wins}"
        if self.high < 0:
            return f"{ours.capitalize()} loses to {theirs} by {size}. {wins}"
        return f"{ours.capitalize()} differs from {theirs} by {size}, which may be chance. {wins}"
