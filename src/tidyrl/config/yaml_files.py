"""YAML as DVC reads and writes it (version 1.2), so that the two never disagree on a value."""

import io
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from tidyrl.core.errors import UserError
from tidyrl.support.console import warn
from tidyrl.support.files import write_atomically
from tidyrl.support.nested import flatten

PARAMS = Path("params.yaml")
LARGEST_FILE = 2**20
DEEPEST = 32
# How many values aliases may repeat. Text counts once more for every 100 characters.
MOST_REPEATED = 10_000


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path} is over the 1 MiB limit. Keep data in files of its own.")
        text = path.read_text(encoding="utf-8-sig")
        _check_size(text, path)
        values = YAML(typ="safe", pure=True).load(text)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:  # such as 2025-02-30
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path}: {error}. If that is meant as text, quote it.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UserError(f"{where}: {problem}. Write `key: value`, indented with spaces.") from None
    if not isinstance(values, dict | None):
        raise UserError(f"{path} must hold `key: value` lines.")
    _refuse_dates(values, path, "")
    return values or {}


def _refuse_dates(value: Any, path: Path, key: str) -> None:
    """Refuse a value such as 2025-01-01, which YAML reads as a date, and no config can hold."""
    if isinstance(value, date):
        raise UserError(f'{path}: {key} has a date. Quote it, as in "{value}".')
    if isinstance(value, Mapping):
        for name, item in value.items():
            _refuse_dates(name, path, key or "a key")
            _refuse_dates(item, path, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list):
        for item in value:
            _refuse_dates(item, path, key)


def _check_size(text: str, path: Path) -> None:
    """Refuse a file that is too large or deep.

    A few lines of aliases can stand for billions of values.
    """
    anchors: dict[str | None, tuple[int, int]] = {}  # the size and depth of what each one names
    nesting: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # anchor, size and depth so far
    repeated = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        size = depth = 0
        if isinstance(event, events.CollectionStartEvent):
            nesting.append((event.anchor, 1, 0))
            anchors[event.anchor] = (MOST_REPEATED + 1, 0)  # An alias within itself has no end.
        elif isinstance(event, events.CollectionEndEvent):
            anchor, size, depth = nesting.pop()
            size, depth = anchors[anchor] = size, depth + 1
        elif isinstance(event, events.ScalarEvent):
            size, depth = anchors[event.anchor] = 1 + len(event.value) // 100, 0
        elif isinstance(event, events.AliasEvent):
            size, depth = anchors.get(event.anchor, (0, 0))
            repeated += size
        anchor, so_far, deepest = nesting[-1]
        nesting[-1] = (anchor, so_far + size, max(deepest, depth))
        if repeated > MOST_REPEATED:
            raise UserError(
                f"{path}: its aliases repeat over {MOST_REPEATED:,} values, which is the limit."
            )
        if len(nesting) - 1 + depth > DEEPEST:
            raise UserError(f"{path} is nested more than {DEEPEST} deep, which is the limit.")


def yaml_text(values: Mapping[str, Any]) -> str:
    text = io.StringIO()
    YAML().dump(dict(values), text)
    return text.getvalue()


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    write_atomically(path, yaml_text(values).encode())


def read_params() -> dict[str, Any]:
    """The user's overrides: params.yaml, less the keys that it leaves to the preset."""
    params = _without_nulls(read_yaml(PARAMS)) if PARAMS.exists() else {}
    for key, value in flatten(params).items():
        if "${" in str(value):
            raise UserError(
                f"{PARAMS}: {key} uses ${{...}}, which DVC cannot follow. Give a value."
            )
        if ".kwargs." in key and re.fullmatch(r"\([-\d., ]*,[-\d., ]*\)", str(value)):
            warn(f"{PARAMS}: {key} is the text {value!r}. For a list, write [{value[1:-1]}].")
    return params


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in values.items():
        # To an env, None is an argument like any other.
        if isinstance(value, Mapping) and key != "kwargs":
            value = _without_nulls(value)
        if value not in (None, {}):
            kept[str(key)] = value
    return kept


def out_of_date(path: Path, what: str) -> str:
    """The message for a stale stage file. `dvc repro -s` skips the stage that writes them."""
    return f"{path} is out of date ({what}). Run `dvc repro`, without -s, to rebuild it."
