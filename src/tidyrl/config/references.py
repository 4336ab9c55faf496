"""The one walk that finds where settings name code, for the record and for the trust check."""

import re
from collections.abc import Mapping
from typing import Any

from tidyrl import builtin
from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.provenance.received import WRITES_FILES
from tidyrl.support.nested import texts_in
from tidyrl.support.plugins import Reference, load_named

_NAMES_CODE = re.compile(r"[^\W\d][\w.]*:[^\W\d]")
_PATHS = ("train.resume", "train.init_from", *builtin.PATH_KEYS)


def references(settings: Mapping[str, Any]) -> list[Reference]:
    """Any text may be one, since a user's code may import what its options name."""
    env = settings.get("env")
    ours = builtin.TASKS.get(str(env.get("kind"))) if isinstance(env, Mapping) else None
    modules = [f"env.{key}" for key in load_named(ours.config, "").module_keys] if ours else []
    found = []
    for path, text in texts_in(settings):
        key = path.removeprefix("train.phases.").removesuffix(".name")
        # After the colon, a registered env's id may begin with anything.
        names_code = _NAMES_CODE.match(text) or (key == "env.id" and ":" in text)
        if (names_code or key in modules or text == WRITES_FILES) and key not in _PATHS:
            found.append(Reference(key, text))
    return found


def policy_references(checkpoint: Checkpoint) -> list[Reference]:
    """The code, beside tidyrl's, that its policy runs. The env is no part of that."""
    settings = checkpoint.needed | {"env": {"filters": checkpoint.config["env"].get("filters")}}
    return references(settings | {"task": None})


def modules_named_in(settings: Mapping[str, Any]) -> list[str]:
    return [each.module for each in references(settings)]
