"""What an env gives and takes, as plain data that a checkpoint can hold."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class ArraySpec:
    """One named observation of one env row."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    # How the model reads it. `per_action` is [actions, features]: one row for each choice.
    kind: Literal["vector", "categorical", "image", "per_action"] = "vector"
    # Categorical: the number of values of each element, and its lowest value.
    classes: tuple[int, ...] = ()
    start: tuple[int, ...] = ()
    # Image: where its channels are, and the value that is scaled to 1.
    channels_last: bool = False
    brightest: float = 255.0
    # Vector: its values are so tiny, huge or close together that the usual normaliser loses them.
    precise: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


def input_name(observation: str) -> str:
    """What exports and tables call an observation."""
    return "obs" if observation == "obs" else f"obs.{observation}"


@dataclass(frozen=True)
class ActionPart:
    """One array of the env's own action. Parts take their values from `Action` in order."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    continuous: bool


@dataclass(frozen=True)
class ActionSpec:
    """Discrete branches and a continuous vector, either of which may be empty."""

    # The number of choices in each branch, and what the env calls its first choice.
    branches: tuple[int, ...] = ()
    start: tuple[int, ...] = ()
    # The bounds of each continuous value.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    # The names of a single branch's choices, where they have any.
    names: tuple[str, ...] = ()
    parts: tuple[ActionPart, ...] = ()

    @classmethod
    def choice(cls, count: int, names: tuple[str, ...] = ()) -> "ActionSpec":
        """The commonest case: one of `count` actions."""
        return cls((count,), (0,), names=names, parts=(ActionPart("", (), "int64", False),))

    @property
    def choices(self) -> int:
        """The width of a mask: all branches side by side."""
        return sum(self.branches)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each branch lies in a mask, or in a row of log-probabilities."""
        return tuple(slice(*ends) for ends in pairwise(accumulate(self.branches, initial=0)))

    @property
    def is_continuous(self) -> np.ndarray:
        """For each value of the env's action, part after part, whether it is an amount."""
        return np.concatenate([np.full(part.shape, part.continuous).ravel() for part in self.parts])

    @cached_property
    def whole(self) -> tuple[bool, ...]:
        """For each continuous value, whether the env takes it as an integer. Empty if none is."""
        amounts = [part for part in self.parts if part.continuous]
        flags = [
            not p.dtype.startswith("float") for p in amounts for _ in range(math.prod(p.shape))
        ]
        return tuple(flags) if any(flags) and len(flags) == len(self.low) else ()

    def has_choice(self, mask: np.ndarray) -> np.ndarray:
        """For each mask [..., choices], whether every branch has a legal action."""
        return np.all([mask[..., columns].any(axis=-1) for columns in self.slices], axis=0)

    @cached_property
    def _is_plain_choice(self) -> bool:
        return self.start == (0,) and self.parts == (ActionPart("", (), "int64", False),)

    def to_parts(self, discrete: np.ndarray, continuous: np.ndarray) -> list[np.ndarray]:
        """A batch of actions in the env's own arrays: offset, within bounds, shaped and typed."""
        if self._is_plain_choice:
            return [discrete[:, 0].copy()]
        remaining = [discrete + np.array(self.start, int), continuous]
        if self.low:
            remaining[1] = continuous.clip(self.low, self.high)
        arrays = []
        for part in self.parts:
            size, values = math.prod(part.shape), remaining[part.continuous]
            values, remaining[part.continuous] = values[:, :size], values[:, size:]
            if part.continuous and not part.dtype.startswith("float"):
                values = values.round()
            arrays.append(values.reshape(-1, *part.shape).astype(part.dtype))
        return arrays

    def as_taken(self, continuous: np.ndarray) -> np.ndarray:
        """Continuous values as the env gets them, side by side again."""
        discrete = np.zeros((len(continuous), len(self.branches)), np.int64)
        parts = zip(self.parts, self.to_parts(discrete, continuous), strict=True)
        taken = [array.reshape(len(array), -1) for part, array in parts if part.continuous]
        return np.hstack(taken or [continuous])


@dataclass(frozen=True)
class Column:
    name: str
    # Its categories or choices, in the order of their indices. A column of numbers has none.
    values: tuple[str | int | float, ...] = ()


@dataclass(frozen=True)
class Columns:
    """The columns of a table, in the order in which the user named them."""

    observation: tuple[Column, ...]
    action: tuple[Column, ...]


@dataclass(frozen=True)
class EnvSpec:
    observations: dict[str, ArraySpec]
    action: ActionSpec
    # Where they come from, if that is a table.
    columns: Columns | None = None
