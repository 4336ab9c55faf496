"""Nested mappings, seen through dotted keys."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d*")
# JSON's keys are all text. So a key that is not, or that looks as if it were not, is spelt out.
_KEY_MARK = "$key:"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    before, after = flatten(old), flatten(new)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        for depth, part in reversed(list(enumerate(key.split(".")))):
            # In env.kwargs.bonus.0, as in YAML, 0 is a number.
            value = {int(part) if depth > 2 and WHOLE_NUMBER.fullmatch(part) else part: value}
        tree = merge(tree, value)
    return tree


def as_typed(settings: Mapping[str, Any]) -> str:
    """Dotted keys and their values, much as a command line would give them."""
    return " ".join(f"{key}={typed_value(value)}" for key, value in settings.items())


def typed_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{typed_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(typed_value, value))}]"
    if isinstance(value, bool | None):
        return json.dumps(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def texts_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each piece of text at any depth, with its dotted key. A list adds nothing to the key."""
    if isinstance(value, str):
        yield ".".join(path), value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from texts_in(item, (*path, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, path)


def with_keys(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which every key, at any depth, has been through `change`."""
    if isinstance(value, Mapping):
        return {change(key): with_keys(item, change) for key, item in value.items()}
    return [with_keys(item, change) for item in value] if isinstance(value, list | tuple) else value


def spell_keys(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Give every key as text, from which `from_json` gets back the type that it had."""

    def spelt(key: Any) -> str:
        plain = isinstance(key, str) and not (
            key.startswith(_KEY_MARK) or WHOLE_NUMBER.fullmatch(key)
        )
        return key if plain else _KEY_MARK + json.dumps(key)

    return with_keys(tree, spelt)


def to_json(tree: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(spell_keys(tree), default=str))


def from_json(tree: Mapping[str, Any]) -> dict[str, Any]:
    def read(key: str) -> Any:
        return json.loads(key.removeprefix(_KEY_MARK)) if key.startswith(_KEY_MARK) else key

    return with_keys(tree, read)
