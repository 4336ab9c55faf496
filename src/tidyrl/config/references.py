"""The one walk that finds where settings name code, for the record and for the trust check."""

import re
from collections.abc import Mapping
from typing import Any

from tidyrl.config.roles import builtin_keys, task_keys
from tidyrl.core.keys import Role
from tidyrl.support.nested import texts_in
from tidyrl.user_code.plugins import Reference

# The one wrapper of Gymnasium's that writes wherever its options say.
WRITES_FILES = "RecordVideo"

_NAMES_CODE = re.compile(r"[^\W\d][\w.]*:[^\W\d]")


def references(settings: Mapping[str, Any]) -> list[Reference]:
    """Find every text in the settings that names code.

    Any text may be one, since a user's code may import what its options name.
    """
    env = settings.get("env")
    kind = env.get("kind") if isinstance(env, Mapping) else None
    modules = [f"env.{key}" for key in task_keys(kind, Role.MODULE)]
    paths = builtin_keys(Role.PATH)
    found = []
    for path, text in texts_in(settings):
        key = path.removeprefix("train.phases.").removesuffix(".name")
        # After the colon, a registered env's id may begin with anything.
        names_code = _NAMES_CODE.match(text) or (key == "env.id" and ":" in text)
        if (names_code or key in modules or text == WRITES_FILES) and key not in paths:
            found.append(Reference(key, text))
    return found


def modules_named_in(settings: Mapping[str, Any]) -> list[str]:
    return [reference.module for reference in references(settings)]
