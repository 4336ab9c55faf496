"""Notices a bound that was meant for a sum, and is being held against the last value alone."""

from collections.abc import Sequence

import numpy as np

from tidyrl.core.errors import UserError
from tidyrl.core.requirements import Requirement
from tidyrl.core.results import LAST, SUM
from tidyrl.core.step import Array
from tidyrl.support.stateful import Stateful


class StepCostCheck(Stateful):
    """Refuses a bound that could be meant for a sum or for a last value.

    A running total never falls. A level may, but then its bound is one that it can break.

    What falls, and breaks its upper bound only when it is added up, could be a cost at each step.
    """

    checkpointed = ("totals", "has_fallen", "has_broken")

    def __init__(self, requirements: Sequence[Requirement], rows: int) -> None:
        self.requirements = requirements
        self.bounds = np.array(
            [requirement.bound if _is_open(requirement) else np.inf for requirement in requirements]
        )
        self.totals = np.zeros((rows, len(requirements)))
        self.has_fallen, self.has_broken = np.zeros((2, len(requirements)), bool)

    def add(self, values: Array, before: Array, first: Array, done: Array) -> None:
        """Note a step's values and those of the step before, as [rows, K]. NaN is no value."""
        self.has_fallen |= (values < before).any(axis=0)
        self.has_broken |= (values > self.bounds).any(axis=0)
        self.totals[first] = 0
        self.totals += np.nan_to_num(values)
        is_suspect = (self.totals[done] > self.bounds).any(axis=0) & self.has_fallen
        for index in np.flatnonzero(is_suspect & ~self.has_broken).tolist():
            name = self.requirements[index].name
            raise UserError(
                f"train.require: {self.requirements[index]} could mean two things, since "
                f"info[{name!r}] comes anew at each step. There and in env.metrics, write "
                f"{name}{SUM} for its sum over an episode, or {name}{LAST} for its last value."
            )


def _is_open(requirement: Requirement) -> bool:
    name = requirement.name
    return requirement.sign > 0 and name != "return" and not name.endswith((SUM, LAST))
