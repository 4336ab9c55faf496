"""Gymnasium spaces as specs, and their values as arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from tidyrl.core.errors import UserError, suggest
from tidyrl.core.spec import ActionPart, ActionSpec, ArraySpec
from tidyrl.core.step import Array
from tidyrl.envs.traits import EnvTraits

# The way to an array inside nested Dicts and Tuples.
Keys: TypeAlias = tuple[str | int, ...]
Leaf: TypeAlias = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

MASK_KEY = "action_mask"
UNBOUNDED = float(np.finfo(np.float32).max)
SMALLEST_IMAGE = 5
# Of all discrete actions together, and of all the categories in an observation.
MOST_CHOICES = 1_000_000
# In EnvTraits.precise, it stands for every vector.
EVERY_VECTOR = "*"


def leaves(space: spaces.Space[Any], role: str, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            if (role, keys, key) != ("observation", (), MASK_KEY):
                yield from leaves(child, role, (*keys, key))
    else:
        yield keys, space


def _supported(keys: Keys, space: Any, role: str, remedy: str = "") -> Leaf:
    if not isinstance(space, Leaf):
        where = f" at {name_of(keys)!r}" if keys else ""
        remedy = (
            remedy
            or "Wrap the env to use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
        raise UserError(
            f"env.id: the {role} space{where} is {type(space).__name__}, which has no fixed shape. "
            + remedy
        )
    return space


def name_of(keys: Keys) -> str:
    return ".".join(map(str, keys))


def pick(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value[key]
    return value


def describe_observations(
    space: spaces.Space[Any], observe: Sequence[str] = (), traits: EnvTraits | None = None
) -> tuple[dict[str, Keys], dict[str, ArraySpec]]:
    """The way to each observation array and its spec, by name.

    With `observe`, only of those parts.
    """
    found = dict(leaves(space, "observation"))
    if observe:
        found = _observed(found, observe)
    usable = ",".join(name_of(keys) for keys, leaf in found.items() if isinstance(leaf, Leaf))
    remedy = usable and f"To leave it out: 'env.observe=[{usable}]'"
    named = {name_of(keys) or "obs": keys for keys in found}
    if not found or len(named) < len(found):
        raise UserError("env.id: the observation space needs arrays with distinct names.")
    _check_choices(found.values(), "observation", "Give it as a Box of numbers.")
    arrays = {}
    for name, keys in named.items():
        array = describe_observation(_supported(keys, found[keys], "observation", remedy))
        arrays[name] = _as_read(name, array, traits or EnvTraits())
    return named, arrays


def _as_read(name: str, array: ArraySpec, traits: EnvTraits) -> ArraySpec:
    if name in traits.as_vectors:
        return ArraySpec(array.shape)
    precise = traits.precise or {}
    if array.kind == "vector" and (dtype := precise.get(name) or precise.get(EVERY_VECTOR)):
        return ArraySpec(array.shape, dtype, precise=True)
    return array


def _check_choices(found: Iterable[Any], role: str, remedy: str) -> None:
    """Refuse a huge number of choices, since each takes a column in every batch."""
    count = 0.0
    for space in found:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            count += np.sum(
                space.n if isinstance(space, spaces.Discrete) else space.nvec, dtype=float
            )
        elif isinstance(space, spaces.MultiBinary) and role == "action":
            count += 2 * math.prod(space.shape)
    if count > MOST_CHOICES:
        raise UserError(
            f"env.id: the {role} space has {count:,.0f} discrete values, and the limit is "
            f"{MOST_CHOICES:,}. {remedy}"
        )


def _observed(found: dict[Keys, Any], observe: Sequence[str]) -> dict[Keys, Any]:
    names = {keys: {name_of(keys[: n + 1]) for n in range(len(keys))} for keys in found}
    if not (known := set().union(*names.values())):
        raise UserError("env.observe: the observation is one array, and has no parts. Remove it.")
    for name in sorted(set(observe) - known - {MASK_KEY}):
        raise UserError(
            f"env.observe: the observation has no part {name!r}. {suggest(name, known)}"
        )
    return {keys: leaf for keys, leaf in found.items() if names[keys] & set(observe)}


def describe_observation(space: Leaf) -> ArraySpec:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ArraySpec(shape, "int64", "categorical", *_choices(space))
    if isinstance(space, spaces.Box) and _is_image(space):
        return ArraySpec(
            shape,
            "uint8" if space.dtype == np.uint8 else "float32",
            "image",
            channels_last=len(shape) >= 3 and shape[-1] <= shape[-3],
            brightest=float(max(space.high.max(), -float(space.low.min()), 1)),
        )
    return ArraySpec(shape)


def _is_image(space: spaces.Box) -> bool:
    """Whether a space is an image: bounded, with three axes and channels at the shorter end, or
    grey bytes.

    A fourth axis in front is a stack of such frames.
    """
    shape = space.shape[1:] if len(space.shape) == 4 else space.shape
    if len(shape) == 2:
        return space.dtype == np.uint8 and min(shape) >= SMALLEST_IMAGE
    if len(shape) != 3 or not space.is_bounded() or space.high.max() > 2**16:
        return False
    return min(shape[1], max(shape[0], shape[2])) >= SMALLEST_IMAGE


def _choices(space: Leaf) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each element, how many values it takes and the first of them."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())
    size = math.prod(space.shape)
    return (2,) * size, (0,) * size


def describe_actions(space: spaces.Space[Any]) -> ActionSpec:
    branches: list[int] = []
    start: list[int] = []
    low, high, parts = [], [], []
    remedy = "Split it into the smaller branches of a MultiDiscrete, or use a Box."
    _check_choices((leaf for _, leaf in leaves(space, "action")), "action", remedy)
    for keys, found in leaves(space, "action"):
        leaf = _supported(keys, found, "action")
        shape = tuple(map(int, leaf.shape or ()))
        parts.append(
            ActionPart(name_of(keys), shape, str(leaf.dtype), isinstance(leaf, spaces.Box))
        )
        if isinstance(leaf, spaces.Box):
            low += leaf.low.ravel().astype(float).clip(-UNBOUNDED, UNBOUNDED).tolist()
            high += leaf.high.ravel().astype(float).clip(-UNBOUNDED, UNBOUNDED).tolist()
        else:
            counts, firsts = _choices(leaf)
            branches += counts
            start += firsts
    return ActionSpec(tuple(branches), tuple(start), tuple(low), tuple(high), parts=tuple(parts))


def nest(space: spaces.Space[Any], parts: Iterator[Any]) -> Any:
    """An action as its space arranges it, from its parts in order."""
    if isinstance(space, spaces.Dict):
        return {key: nest(child, parts) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(child, parts) for child in space)
    return next(parts)


def per_row(space: spaces.Space[Any], parts: Iterator[Array]) -> list[Any]:
    """Each env's action, from the parts of a batch in order."""
    if isinstance(space, spaces.Discrete):
        return next(parts).tolist()
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.values() if isinstance(space, spaces.Dict) else space
        rows = zip(*(per_row(child, parts) for child in children), strict=True)
        if isinstance(space, spaces.Tuple):
            return list(rows)
        return [dict(zip(space.keys(), row, strict=True)) for row in rows]
    return [np.array(row) for row in next(parts)]


def flatten_mask(mask: Any, space: spaces.Space[Any]) -> Array:
    """Flatten a mask, which may be nested as its action space is."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        pieces = [flatten_mask(mask[key], child) for key, child in space.items() if key in mask]
    elif isinstance(mask, tuple | list) and any(np.iterable(piece) for piece in mask):
        children = space if isinstance(space, spaces.Tuple) else [space] * len(mask)
        pairs = zip(mask, children, strict=False)
        pieces = [flatten_mask(piece, child) for piece, child in pairs if piece is not None]
    else:
        return np.asarray(mask).ravel() != 0
    return np.concatenate(pieces)
