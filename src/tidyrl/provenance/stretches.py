"""A run as a chain of stretches, each from one stored state to the next."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.provenance.audit import Audit


class Stretch(NamedTuple):
    start: Checkpoint | None  # None at the run's beginning
    first_step: int
    last_step: int

    @property
    def steps(self) -> int:
        return self.last_step - self.first_step

    def __str__(self) -> str:
        return f"steps {self.first_step:,} to {self.last_step:,}"


def stretches_of(audit: Audit, last_step: int) -> list[Stretch]:
    """A run that cannot be proved is one stretch, as is one of format 1."""
    hashed = {e["step"] for e in audit.entries if "state_sha256" in e and "validation_due" not in e}
    starts = () if audit.record.unprovable else audit.checkpoints.values()
    stored = {each.step: each for each in starts if each.has_pieces}
    steps = sorted(step for step in hashed & stored.keys() if step < last_step)
    ends = zip([audit.history.first_step, *steps], [*steps, last_step], strict=True)
    return [Stretch(stored[a] if a in steps else None, a, b) for a, b in ends]


def drawn(stretches: Sequence[Stretch], count: int) -> list[Stretch]:
    """By the checker's own entropy, which whoever made the run could not foresee."""
    chosen = secrets.SystemRandom().sample(stretches, count)
    return sorted(chosen, key=lambda each: each.first_step)


def joined(stretches: Sequence[Stretch], count: int) -> list[Stretch]:
    """All of them, as at most `count` longer ones of about equal length."""
    first, steps = stretches[0].first_step, max(sum(each.steps for each in stretches), 1)

    def share(stretch: Stretch) -> int:
        return int((stretch.first_step - first + stretch.steps / 2) * count / steps)

    groups = (list(group) for _, group in groupby(stretches, share))
    return [group[0]._replace(last_step=group[-1].last_step) for group in groups]


def limits_of_sample(sample: Sequence[Stretch], stretches: Sequence[Stretch]) -> Iterator[str]:
    left, count = len(stretches) - len(sample), len(stretches)
    share = 1 - sum(each.steps for each in sample) / sum(each.steps for each in stretches)
    yield (
        f"the other {left} of the {count} stretches, with {share:.0%} of the steps. A run with one "
        f"forged stretch passes such a sample {left} times in {count}"
    )
    yield "that training led to the start of each drawn stretch, or to the run's results"
