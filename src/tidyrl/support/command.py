"""What holds while one of tidyrl's commands runs. Importing tidyrl sets none of it up."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from tidyrl.support.imports import before_own_import, watch_imports
from tidyrl.support.opened import watch_opens
from tidyrl.support.startup import environment_variable

_LIBRARY_SETTINGS = {
    # Nothing phones home.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    # MLflow's own patience with a server that has gone would hold training up for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Those lines have emoji, which Windows cannot write to a file or a pipe.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@contextmanager
def library_settings() -> Iterator[None]:
    """Set MLflow and onnxruntime up for this block. A variable that the user has set wins."""
    logger = logging.getLogger("mlflow")
    with ExitStack() as stack:
        for name, value in _LIBRARY_SETTINGS.items():
            stack.enter_context(environment_variable(name, os.environ.get(name, value)))
        stack.callback(logger.setLevel, logger.level or logging.INFO)  # as MLflow's import sets it
        yield


@cache
def watch_own_code() -> None:
    """Note what the user's code imports and opens, and keep numba from running stale code."""
    watch_imports()
    watch_opens()
    before_own_import.append(_guard_numba)
    _guard_numba("", b"")


def _guard_numba(module: str, text: bytes) -> None:
    """numba is slow to import, so this waits until some code uses it."""
    if b"numba" in text or "numba" in sys.modules:
        from tidyrl.support.numba_cache import install_locator

        install_locator()
