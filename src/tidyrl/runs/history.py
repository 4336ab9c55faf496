"""The story of a run so far. Each checkpoint has its own, so it survives a resume."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic cannot check the standard one before 3.12

# Where a run's time goes. The first three make up `learning`.
ACTIVITIES = ("env", "acting", "update", "validation", "tracking", "checkpoints")
# How the names of curves begin if they measure time, and so differ from one run to the next.
TIMINGS = ("speed/", "seconds/")


class Entry(TypedDict):
    """What is remembered of a checkpoint, even after its files are gone."""

    step: int
    weights_sha256: str
    # Of all that training needs to go on from here. Format 1 has none.
    state_sha256: NotRequired[str]
    # False for one written because a signal stopped the run.
    scheduled: bool
    # If it was validated: the mean of each episode result, and the one that ranks checkpoints.
    validation: NotRequired[dict[str, float]]
    # That is None if no episode gave a number for it.
    objective: NotRequired[float | None]
    # The share of the episodes that gave none, if there were any.
    missing: NotRequired[float]
    # By how much it misses train.require, if it does.
    shortfall: NotRequired[float]
    # Set if validation has other data than training, whose latest episodes missed train.require.
    missed_in_training: NotRequired[bool]
    # If the wrapped return ranks only because the env's own seemed not to vary: the env's own.
    own_return: NotRequired[float]
    # What the learner has chosen for itself so far, if anything.
    adaptations: NotRequired[dict[str, str]]
    # Why a callback ended the run here, if one did.
    stopped_by: NotRequired[str]
    # Set if that signal cut a validation short. Resuming validates, and saves the step again.
    validation_due: NotRequired[bool]


def standing(entry: Mapping[str, Any]) -> tuple[float, ...]:
    """What ranks a validated entry; higher is better. The first two are 0 if it has no flaw.

    To lack a number is worse than to miss a requirement, and that than any score. Of those
    that meet them in validation, any that also did in training come first.
    """
    objective = -math.inf if entry["objective"] is None else entry["objective"]
    flaws = -entry.get("missing", 0), -entry.get("shortfall", 0)
    return *flaws, -entry.get("missed_in_training", False), entry.get("own_return", 0), objective


@dataclass
class History:
    # Where this run began: 0, or the step of the checkpoint that it extends.
    first_step: int = 0
    checkpoints: list[Entry] = field(default_factory=list)
    # Rows of `step` and logged values, and the totals of the Record for the next row.
    curves: list[dict[str, float]] = field(default_factory=list)
    pending: dict[str, tuple[float, int]] = field(default_factory=dict)
    # Wall time by activity.
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def validated(self) -> list[Entry]:
        return [entry for entry in self.checkpoints if "objective" in entry]

    @property
    def best(self) -> Entry:
        """The latest of those that validated best; before any validation, simply the latest."""
        latest_first = self.validated[::-1]
        return max(latest_first, key=standing, default=self.checkpoints[-1])

    def steps_per_s(self, steps: int) -> float:
        return (steps - self.first_step) / self.seconds["learning"]

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.spend({activity: perf_counter() - start})

    def spend(self, seconds: Mapping[str, float]) -> None:
        for activity, more in seconds.items():
            self.seconds[activity] = self.seconds.get(activity, 0) + more
