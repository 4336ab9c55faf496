"""What a comparison knows of one run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tidyrl.core.results import MISSING_RATE

Curve: TypeAlias = list[tuple[int, float]]
Status: TypeAlias = Literal["finished", "failed", "unfinished", "missing"]

# The hashes that stand for many files or libraries: of all that training rests on, and of the
# data and the code that validation and test rest on.
TRAINING_HASHES = ("data", "source", "libraries", "inputs")
PROBLEM_HASHES = ("env_data", "env_source")


@dataclass(frozen=True)
class Result:
    run_id: str
    name: str
    # By dotted key.
    settings: Mapping[str, Any]
    # As far as they are known. A run may fail before it has any.
    hashes: Mapping[str, str] = field(default_factory=dict)
    began: float = 0.0
    status: Status = "finished"
    # Why it did not finish.
    cause: str = ""
    # The result that ranks it, with a leading minus where lower is better.
    score: str | None = None
    # Whether that is the wrapped return, only because the env's own did not vary.
    scored_by_wrappers: bool = False
    # The hash of its best checkpoint's weights.
    weights: str = ""
    # By name: the means of its best checkpoint's validation, and of its fullest test.
    validation: Mapping[str, float] = field(default_factory=dict)
    test: Mapping[str, float] = field(default_factory=dict)
    test_episodes: int = 0
    # Reads the validation curve of a result.
    curve: Callable[[str], Curve] = lambda name: []

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    def missing_rate(self, name: str) -> float:
        """The share of its validation episodes that gave no number."""
        return self.validation.get(name + MISSING_RATE, 0.0)
