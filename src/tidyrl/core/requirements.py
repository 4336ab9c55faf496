"""Requirements: bounds on the mean of an episode's result, as in `min_service>=0.95`."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidyrl.core.errors import UserError
from tidyrl.core.results import MISSING_RATE
from tidyrl.core.step import Array

_FORM = re.compile(r"\s*(?P<name>[^<>=]*[^<>=\s])\s*[<>]=\s*(?P<bound>[^<>=]+)")
# The shortfall where episodes gave no number, which is worse than any number.
_LACKING = 1e30


class Requirement(NamedTuple):
    name: str
    # 1 if the bound is an upper one, and -1 if it is a lower one.
    sign: int
    bound: float

    def __str__(self) -> str:
        return f"{self.name}{'<=' if self.sign > 0 else '>='}{repr(self.bound).removesuffix('.0')}"

    def excess(self, value: Array | float) -> Array:
        """How far a value is beyond the bound. It meets it if that is at most 0."""
        return self.sign * (value - self.bound)  # type: ignore[return-value]

    def shortfall(self, means: Mapping[str, float]) -> float:
        """By how much these means miss the requirement, relative to its bound.

        It is 0 if they meet it.
        """
        if self.name not in means or means.get(self.name + MISSING_RATE):
            return _LACKING
        excess = float(self.excess(means[self.name])) / (abs(self.bound) or 1)
        return excess if excess > 1e-12 else 0.0  # A mean of equal values may round.

    def in_words(self, means: Mapping[str, float]) -> str:
        """The requirement with its mean, as in `min_service>=0.95 (0.871)`."""
        is_lacking = self.shortfall(means) == _LACKING
        return f"{self} ({'missing in some episodes' if is_lacking else f'{means[self.name]:.5g}'})"


def requirements_of(texts: Iterable[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        parts = _FORM.fullmatch(text)
        try:
            bound = float(parts["bound"]) if parts else math.nan
        except ValueError:
            bound = math.nan
        if not (parts and math.isfinite(bound)):
            raise UserError(
                f"train.require: write {text!r} as NAME>=NUMBER or NAME<=NUMBER, as in a>=0.95."
            )
        requirements.append(Requirement(parts["name"], 1 if "<" in text else -1, bound))
    return requirements


def shortfall(requirements: Iterable[Requirement], means: Mapping[str, float]) -> float:
    return sum(requirement.shortfall(means) for requirement in requirements)


def unmet(requirements: Iterable[Requirement], means: Mapping[str, float]) -> str:
    """The requirements that these means miss, in words. It is empty if they meet all."""
    return " and ".join(
        requirement.in_words(means) for requirement in requirements if requirement.shortfall(means)
    )
