"""The roles of tidyrl's own keys, for settings whose task and algorithm are not loaded."""

from functools import cache

from tidyrl import builtin
from tidyrl.config.schema import Config
from tidyrl.core.keys import Role, keys_with
from tidyrl.user_code.plugins import load_named


@cache
def builtin_keys(role: Role) -> frozenset[str]:
    """The dotted keys with any of these roles, in the general sections and in all built-in ones."""
    sections = [("env", task) for task in builtin.TASKS.values()] + list(builtin.ALGORITHMS.items())
    keys = keys_with(Config, role)
    for section, plugin in sections:
        keys += [f"{section}.{key}" for key in keys_with(load_named(plugin.config, section), role)]
    return frozenset(keys)


def task_keys(kind: object, role: Role) -> list[str]:
    """The keys below `env` with this role, for a task of this `env.kind`.

    A user's task is not imported for this, and counts as a Gymnasium one.
    """
    plugin = builtin.TASKS.get(str(kind), builtin.TASKS["gym"])
    return keys_with(load_named(plugin.config, "env.kind"), role)
