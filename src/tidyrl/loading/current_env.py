"""eval.env=current: old weights with their own code, in today's env."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tidyrl.config.layers import layered
from tidyrl.config.references import references
from tidyrl.config.roles import task_keys
from tidyrl.config.yaml_files import read_params
from tidyrl.core.errors import UserError
from tidyrl.core.keys import Role
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.user_code import source
from tidyrl.user_code.plugins import Reference


def current_settings(
    recorded: Mapping[str, Any], env: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The recorded `env` section under `env`, or under params.yaml's if that has the same env."""
    params = read_params() if env is None else {}
    with suppress(UserError):
        if "env" in params and _env_name(layered(params)) == _env_name(recorded):
            env = params["env"]
    kept = task_keys(recorded["env"].get("kind"), Role.WITH_WEIGHTS)
    return recorded["env"] | {key: value for key, value in (env or {}).items() if key not in kept}


def _env_name(settings: Mapping[str, Any]) -> tuple[Any, Any]:
    return settings["env"].get("kind"), settings["env"].get("id") or None


def apart_from_env(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with only its policy's modules to run as recorded."""
    env = checkpoint.config["env"]
    kept = task_keys(env.get("kind"), Role.WITH_WEIGHTS)
    modules = [reference.module for reference in policy_references(checkpoint)]
    modules += [env[key] for key in kept if isinstance(env.get(key), str)]
    files = source.reachable(checkpoint.source, modules)
    named = references({"env": {key: env[key] for key in env if key not in kept}})
    today = source.collect([reference.module for reference in named], with_library=False).files
    for path in files & today.keys():
        if today[path] != checkpoint.source[path]:
            raise UserError(
                f"{path} has changed, and both the env and the policy use it. To play old weights "
                "in today's env, keep an encoder or a filter in a module of its own."
            )
    unchanged = {path for path, text in checkpoint.source.items() if today.get(path) == text}
    return replace(checkpoint, only_source=frozenset(files | unchanged))


def policy_references(checkpoint: Checkpoint) -> list[Reference]:
    """The code, beside tidyrl's, that its policy runs. The env is no part of that."""
    settings = checkpoint.needed | {"env": {"filters": checkpoint.config["env"].get("filters")}}
    return references(settings | {"task": None})
