"""Describing an env's observations and actions to the user."""

from collections.abc import Iterator
from itertools import islice
from math import prod

import numpy as np

from tidyrl.core.spec import ActionSpec, ArraySpec
from tidyrl.envs.filters.actions import HUGE
from tidyrl.support.console import readable

SHOWN_RANGES = 8


def observation_in_words(array: ArraySpec) -> str:
    shape = "x".join(map(str, array.shape)) or "1"
    if array.kind == "categorical":
        return f"{shape} of categories, one-hot as {sum(array.classes)} numbers"
    if array.kind == "image":
        channels = "last" if array.channels_last else "first"
        return f"an image of {shape}, channels {channels}, divided by {array.brightest:g}"
    if array.precise:
        return f"{shape} numbers, standardised with no epsilon, as {array.dtype}"
    if array.kind == "per_action":
        return f"{shape} numbers, a row for each action"
    return f"{shape} numbers"


def actions_in_words(spec: ActionSpec) -> Iterator[str]:
    if spec.branches:
        yield f"a choice among {', and among '.join(map(str, spec.branches))}"
    bounds = zip(spec.low, spec.high, strict=True)
    for part in (part for part in spec.parts if part.continuous):
        ranges = [f"{_end(low)} to {_end(high)}" for low, high in islice(bounds, prod(part.shape))]
        kind = "continuous" if part.dtype.startswith("float") else "whole numbers"
        listed = ranges[:1] if len(set(ranges)) == 1 else ranges[:SHOWN_RANGES]
        more = ", …" if len(ranges) > len(listed) > 1 else ""
        name = f"{part.name}: " if part.name else ""
        yield f"{name}{len(ranges)} {kind}, from {', '.join(listed)}{more}"


def _end(bound: float) -> str:
    return readable(bound if abs(bound) < HUGE else bound * np.inf)
