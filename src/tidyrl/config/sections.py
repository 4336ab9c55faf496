"""Turning plain values into a dataclass of sections, or naming the first mistake."""

import re
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass, make_dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails

from tidyrl import builtin
from tidyrl.config.other_names import our_key_for
from tidyrl.core.errors import UserError
from tidyrl.support.nested import flatten
from tidyrl.support.plugins import load_named

TUPLE = re.compile(r"\([^()]*,[^()]*\)")
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


@cache
def with_sections(base: type, *sections: tuple[str, type], **constants: str) -> type:
    """`base`, with these fields of these types."""
    added = [(name, kind, field(default=None)) for name, kind in sections]
    schema = make_dataclass(base.__name__, added, bases=(base,), frozen=True, namespace=constants)
    return with_config(_STRICT)(schema)


def checked(schema: type, values: Mapping[str, Any]) -> Any:
    known = _types_of(schema)
    for key, value in flatten(values).items():
        if isinstance(value, bool) and not re.search("bool|Any|object", known.get(key, "Any")):
            raise UserError(f"{key}={str(value).lower()}: this key is no switch. Give it a value.")
    sections: dict[str, Any] = {each.name: {} for each in fields(schema) if is_dataclass(each.type)}
    try:
        return _adapter(schema).validate_python(_with_numbers(sections | dict(values), known))
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0], values.get("task"), schema)) from None


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def _types_of(kind: Any, prefix: str = "") -> dict[str, str]:
    """How the type of each dotted key is written."""
    types: dict[str, str] = {}
    for each in fields(kind):
        if is_dataclass(each.type):
            types |= _types_of(each.type, f"{prefix}{each.name}.")
        else:
            types[prefix + each.name] = str(each.type)
    return types


def _with_numbers(values: Mapping[str, Any], known: Mapping[str, str], prefix: str = "") -> Any:
    """Read a quoted "1e7" as the number, which a whole-number key would otherwise refuse."""
    result = dict(values)
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            result[name] = _with_numbers(value, known, f"{key}.")
        elif "int" in known.get(key, "") and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d\d?", str(value)):
            result[name] = float(value)
    return result


def _explain(error: ErrorDetails, task: object, schema: Any) -> str:
    path = [str(part) for part in error["loc"] if not isinstance(part, int)]
    key, value = ".".join(path[:2]), error["input"]
    if (cause := error.get("ctx", {}).get("error")) is not None:  # A section's own check.
        return str(cause) if str(cause).startswith(f"{path[0]}.") else f"{key}: {cause}"
    if key == "train.phases":
        return f"{key}: write a list of phases, each as in {{step: 1e6, env: {{KEY: VALUE}}}}."
    if error["type"] == "unexpected_keyword_argument":
        if len(path) > 2 and key in ("env.validation", "env.test"):
            shared = f"env.{path[2]}" in _types_of(schema)
            remedy = (
                f"env.{path[2]} holds for all splits" if shared else f"Write {key}.kwargs.{path[2]}"
            )
            return f"{key}.{path[2]}: a split has only kwargs. {remedy}."
        if "." in path[-1]:
            return f"{key}: in a YAML file, write each key indented below its section."
        return _unknown(key, value, task, schema)
    if error["type"] == "missing":
        return f"{key} is not set, and has no default. Give it a value."
    if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", value):
        return decimal_comma(key, value)
    if isinstance(value, str) and TUPLE.fullmatch(value):
        return round_brackets(key, value)
    section = next((each.type for each in fields(schema) if each.name == path[0]), None)
    if hint := getattr(section, "hints", {}).get(key.partition(".")[2]):
        return f"{key}={value}: it must be {hint}."
    if error["type"] in ("tuple_type", "list_type"):
        return f"{key}={value}: this key takes a list. Write {key}=[{str(value).strip('()')}]."
    if error["type"] == "dataclass_type":
        return f"{key}={value}: {key} is a section. Set one of its keys, as in {key}.NAME=VALUE."
    return f"{key}={value}: {error['msg'].replace('Input should', 'it must')}."


def _unknown(key: str, value: Any, task: object, schema: Any) -> str:
    tasks = (load_named(each.config, "env.kind") for each in builtin.TASKS.values())
    of_other_tasks = [name for each in tasks for name in _types_of(each, "env.")]
    if key in of_other_tasks:
        return f"{key} does not apply to task={task}. Remove it, here or in params.yaml."
    key = f"{key}.{min(value)}" if isinstance(value, dict) and value else key
    own = list(_types_of(schema))
    same_name = [each for each in own if each.rpartition(".")[2] == key.rpartition(".")[2]]
    if not same_name and (ours := our_key_for(key, own)):
        return (
            f"{key}: that is Stable-Baselines3's name. Here it is {ours}. "
            "docs/stable-baselines3.md says where they differ."
        )
    near = same_name or get_close_matches(key, own) or get_close_matches(key, of_other_tasks)
    remedy = f"Did you mean {near[0]}?" if near else "docs/configuration.md lists them."
    return f"{key}: there is no such key. {remedy}"


def decimal_comma(key: str, value: str) -> str:
    return (
        f"{key}={value}: a number takes no comma. Write {value.replace(',', '.', 1)} for a "
        "fraction or 10_000 for thousands, or add -m to sweep over several values."
    )


def round_brackets(key: str, value: str) -> str:
    items = ",".join(filter(None, map(str.strip, value[1:-1].split(","))))
    return f"{key}={value}: a list takes square brackets. Write {key}=[{items}]."
