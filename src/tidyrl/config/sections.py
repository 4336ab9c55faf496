"""Turning plain values into a dataclass of sections, or naming the first mistake."""

import re
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass, make_dataclass
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from tidyrl.core.errors import UserError
from tidyrl.core.keys import key_types
from tidyrl.support.nested import flatten

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


@cache
def with_sections(base: type, *sections: tuple[str, type], **constants: str) -> type:
    """Derive a dataclass from `base`, with these fields of these types."""
    added = [(name, kind, field(default=None)) for name, kind in sections]
    schema = make_dataclass(base.__name__, added, bases=(base,), frozen=True, namespace=constants)
    return with_config(_STRICT)(schema)


def checked(schema: type, values: Mapping[str, Any]) -> Any:
    known = key_types(schema)
    for key, value in flatten(values).items():
        if isinstance(value, bool) and not re.search("bool|Any|object", known.get(key, "Any")):
            raise UserError(f"{key}={str(value).lower()}: this key is no switch. Give it a value.")
    sections: dict[str, Any] = {
        declared.name: {} for declared in fields(schema) if is_dataclass(declared.type)
    }
    try:
        return _adapter(schema).validate_python(_with_numbers(sections | dict(values), known))
    except ValidationError as error:
        from tidyrl.config.mistakes import explain  # which keeps it out of a run's identity

        raise UserError(explain(error.errors()[0], values.get("task"), schema)) from None


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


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
