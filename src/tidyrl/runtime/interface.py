"""What a graph takes and gives, and the checks on what callers pass to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tidyrl.runtime.columns import decode, encode

METADATA_KEY = "tidyrl.interface"
FORMAT = 1


@dataclass
class Interface:
    # By name: `input` (the graph's), `shape` and `dtype`; for categories, `classes` and `start`.
    # Numbers may have the lowest and highest of each value: as `bounds`, and as `seen` in training.
    observations: dict[str, dict[str, Any]]
    # The size of each discrete branch, and what the env calls its first choice.
    branches: list[int]
    start: list[int]
    # The arrays of the env's action: `name`, `shape`, `dtype` and `continuous`.
    parts: list[dict[str, Any]]
    # For each choice, whether the policy can make it at all.
    usable: list[bool] | None = None
    # The filters that the graph cannot hold, the env's side first.
    filters: list[dict[str, Any]] = field(default_factory=list)
    # Of a table: its `observation` and `action` columns.
    columns: dict[str, list[dict[str, Any]]] | None = None
    format: int = FORMAT

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.branches, initial=0))]

    def named(self, obs: Any) -> dict[str, Any]:
        """Name each array of an observation, which may be nested dicts and tuples, or one array."""
        if self.columns:
            return encode(self.columns["observation"], obs)
        names = list(self.observations)
        if names[0] == "obs_0" and isinstance(obs, tuple | list) and np.ndim(obs[0]) > 1:
            return {f"obs_{index}": value for index, value in enumerate(obs)}
        if names in (["obs"], ["obs_0"]) and not isinstance(obs, Mapping):
            return {names[0]: obs}
        if not isinstance(obs, Mapping | tuple | list):
            raise ValueError(f"obs must be a dict with the observations {names}.")
        return _dotted(obs, names)

    def read(
        self, obs: Any, mask: Any, left: Any = False
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Check a batch. Rows that have `left` may have an empty mask."""
        given = self.named(obs)
        if mask is None and "action_mask" not in self.observations and isinstance(obs, Mapping):
            mask = obs.get("action_mask") if self.branches else None
        if missing := [name for name in self.observations if name not in given]:
            raise ValueError(f"Observation {missing[0]!r} is missing; got {list(given)}.")
        arrays = {
            name: _array(name, given[name], about) for name, about in self.observations.items()
        }
        for name, (low, high) in self._allowed.items():
            if (outside := (arrays[name] < low) | (arrays[name] > high)).any():
                row, *place = np.argwhere(outside)[0].tolist()
                raise ValueError(
                    f"Observation {name!r} has {arrays[name][outside][0]:g} in row {row}"
                    f"{f' at {place}' if place else ''}, outside its bounds and all of training."
                )
        sizes = {name: len(array) for name, array in arrays.items()}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The observations' shapes disagree on the batch size: {sizes}.")
        return arrays, self._mask(mask, max(sizes.values()), left)

    @cached_property
    def _usual(self) -> dict[str, np.ndarray]:
        """The range that training saw, with half of its width again on each side."""
        seen = {
            k: _ends(about, "seen") for k, about in self.observations.items() if "seen" in about
        }
        return {name: ends + (ends - ends[::-1]) / 2 for name, ends in seen.items()}

    @cached_property
    def _allowed(self) -> dict[str, np.ndarray]:
        """The bounds. Where training itself went beyond one, the usual range takes its place."""
        allowed = {}
        for name, about in self.observations.items():
            if "bounds" in about:
                allowed[name] = bounds = _ends(about, "bounds")
                if "seen" in about:
                    low, high = _ends(about, "seen")
                    is_broken = np.stack([low < bounds[0], high > bounds[1]])
                    allowed[name] = np.where(is_broken, self._usual[name], bounds)
        return allowed

    def unusual(self, arrays: Mapping[str, np.ndarray]) -> list[list[str]]:
        """For each row, the observations that are far from anything in training.

        Where there is only one, its values go by their place, as in obs[2].
        """
        names: list[list[str]] = [[] for _ in next(iter(arrays.values()))]
        for name, (low, high) in self._usual.items():
            for row, *place in np.argwhere((arrays[name] < low) | (arrays[name] > high)).tolist():
                label = f"{name}{place}" if len(arrays) == 1 and place else name
                if label not in names[row]:
                    names[row].append(label)
        return names

    def _mask(self, mask: Any, rows: int, left: Any) -> np.ndarray:
        shape = (rows, sum(self.branches))
        if np.shape(left) not in ((), (rows,)):
            raise ValueError(f"done has shape {np.shape(left)}, but the batch has {rows} rows.")
        if mask is None:
            return np.ones(shape, bool)
        values = np.asarray(mask, np.float32)
        if values.shape != shape:
            raise ValueError(f"mask has shape {values.shape}, but the policy takes {shape}.")
        if np.isnan(values).any():
            raise ValueError("mask holds a NaN.")
        legal: np.ndarray = (values != 0) | np.reshape(left, (-1, 1))
        for branch, columns in enumerate(self.slices):
            empty = ~(legal & np.array(self.usable or True))[:, columns].any(axis=1)
            if empty.any():
                raise ValueError(f"mask is empty in row {empty.argmax()}, branch {branch}.")
        return legal

    def actions(self, discrete: np.ndarray | None, continuous: np.ndarray | None) -> Any:
        """The batch as the env takes it: one array, or a dict of them by dotted name."""
        sources, used, parts = (discrete, continuous), [0, 0], {}
        for part in self.parts:
            kind, size = int(part["continuous"]), math.prod(part["shape"])
            if (source := sources[kind]) is None:
                raise ValueError(f"No applier gave the {('discrete', 'continuous')[kind]} actions.")
            values = source[:, used[kind] : used[kind] + size]
            parts[part["name"]] = values.reshape(len(values), *part["shape"]).astype(part["dtype"])
            used[kind] += size
        if self.columns:
            return decode(self.columns["action"], parts, self.start)
        return parts.get("", parts)


def _ends(about: Mapping[str, Any], key: str) -> np.ndarray:
    """The ends of a range, rounded as the observation is, so that a value at its bound stays within
    it.
    """
    with np.errstate(over="ignore"):
        return np.array(about[key], about["dtype"]).astype(float)


def _dotted(value: Any, names: Sequence[str], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        name = f"{prefix}{key}"
        nested = name not in names and any(other.startswith(f"{name}.") for other in names)
        flat |= _dotted(child, names, f"{name}.") if nested else {name: child}
    return flat


def _array(name: str, value: Any, about: Mapping[str, Any]) -> np.ndarray:
    shape = tuple(about["shape"])
    try:
        array = np.asarray(value)
        numbers = array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"Observation {name!r} is not an array of numbers of one shape.") from None
    if numbers.ndim == 0 or numbers.shape[1:] != shape:
        wanted = ", ".join(["batch", *map(str, shape)])
        raise ValueError(f"Observation {name!r} has shape {numbers.shape}, not ({wanted}).")
    largest = np.finfo(np.float64 if about["dtype"] == "float64" else np.float32).max
    if numbers.dtype.kind == "f" and not (fine := abs(numbers) <= largest).all():
        raise ValueError(
            f"Observation {name!r} has a NaN or infinity in row {np.argwhere(~fine)[0][0]}."
        )
    with np.errstate(invalid="ignore"):
        typed = numbers.astype(about["dtype"], copy=False)
    if typed is not numbers and typed.dtype.kind != "f" and (typed != numbers).any():
        raise ValueError(f"Observation {name!r} must hold whole numbers that fit {typed.dtype}.")
    if about.get("classes"):
        index = typed.reshape(len(typed), len(about["classes"])) - about["start"]
        if ((index < 0) | (index >= about["classes"])).any():
            raise ValueError(f"Observation {name!r} has a value outside its categories.")
    return typed
