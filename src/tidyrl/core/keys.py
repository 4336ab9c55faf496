"""Declaring a config key: its default, its limits, and what it means to a run."""

import dataclasses
from collections.abc import Callable
from enum import Flag, auto
from typing import Any, TypeVar

T = TypeVar("T")


class Role(Flag):
    """What a key means. On a section, it holds for every key in that."""

    NONE = 0
    # It changes no result, so it is no part of a run's identity.
    NO_EFFECT = auto()
    # train.resume must keep it, for the saved state to fit. Or it may, in a section that must.
    FIXED_ON_RESUME = auto()
    FREE_ON_RESUME = auto()
    # train.phases may not change it.
    FIXED_IN_PHASES = auto()
    # It belongs to the method and not to the problem, so runs that differ in it can be compared.
    METHOD = auto()
    # It decides what the policy sees or does, so it stays with the weights in another env.
    WITH_WEIGHTS = auto()
    # It decides the validation and test splits.
    SPLITS = auto()
    # It matters only with train.init_from or train.clone.
    WARM_START = auto()
    # Its value is the name of a module.
    MODULE = auto()
    # Its value is a path or an id, and never names code.
    PATH = auto()
    # Its value may be a path, or else name code.
    MAYBE_PATH = auto()


def setting(default: T, role: Role = Role.NONE, hint: str = "", **limits: float) -> T:
    """A dataclass field with a role, and with limits such as `gt`, `le` or `min_length`.

    `hint` says what the value must be, where its type does not say that well.
    """
    return dataclasses.field(default=default, metadata={"role": role, "hint": hint, **limits})


def nested(factory: Callable[[], T], role: Role) -> T:
    """A dataclass field with a role, for a section or a mapping whose default `factory` makes."""
    return dataclasses.field(default_factory=factory, metadata={"role": role})


def keys_with(config: Any, role: Role) -> list[str]:
    """The dotted keys of a dataclass that have any of these roles.

    A subclass that gives a key another default leaves it the roles of its bases.
    """
    bases = (config if isinstance(config, type) else type(config)).__mro__
    declared = [dataclasses.fields(base) for base in bases if dataclasses.is_dataclass(base)]
    with_role = {
        field.name
        for fields in declared
        for field in fields
        if role & field.metadata.get("role", Role.NONE)
    }
    keys = []
    for field in dataclasses.fields(config):
        if field.name in with_role:
            keys.append(field.name)
        elif dataclasses.is_dataclass(field.type):
            keys += [f"{field.name}.{key}" for key in keys_with(field.type, role)]
    return keys


def is_within(key: str, keys: list[str]) -> bool:
    """Whether a dotted key is one of `keys`, or lies in a section that is."""
    return any(f"{key}.".startswith(f"{other}.") for other in keys)


def key_types(kind: Any, prefix: str = "") -> dict[str, str]:
    """How the type of each dotted key is written."""
    types: dict[str, str] = {}
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(field.type):
            types |= key_types(field.type, f"{prefix}{field.name}.")
        else:
            types[prefix + field.name] = str(field.type)
    return types
