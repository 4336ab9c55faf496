"""Reinforcement learning in which every checkpoint can be retrained to the same bytes."""

import os
from typing import TYPE_CHECKING, Any

from tidyrl.core.errors import UserError
from tidyrl.support.imports import watch_imports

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

for _name, _value in {
    # Nothing phones home.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    # MLflow's own patience with a server that has gone would hold training up for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}.items():
    os.environ.setdefault(_name, _value)

watch_imports()


def __getattr__(name: str) -> Any:
    """Keeps `import tidyrl` light, so that the runtime and `--help` need no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'tidyrl' has no attribute {name!r}")
    from tidyrl import api

    return getattr(api, name)
