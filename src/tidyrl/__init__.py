"""Reinforcement learning in which every checkpoint can be retrained to the same bytes."""

from typing import TYPE_CHECKING, Any

from tidyrl.core.errors import UserError

if TYPE_CHECKING:
    from tidyrl.api import compare, evaluate, export, load, promote, record, reproduce, train

__all__ = [
    "UserError",
    "compare",
    "evaluate",
    "export",
    "load",
    "promote",
    "record",
    "reproduce",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import the API at its first use, so that the runtime and `--help` need no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'tidyrl' has no attribute {name!r}")
    from tidyrl import api

    return getattr(api, name)
