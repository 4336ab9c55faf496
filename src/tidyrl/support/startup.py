"""Setting a process up."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidyrl.support.project import HIDDEN, project_root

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

# Each asks a run to checkpoint and stop. Slurm sends SIGUSR2, to every process of the job.
STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR2")
]


def import_from_working_folder() -> None:
    """Put the working folder on sys.path, so that the config can name the user's modules."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


@contextmanager
def environment_variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


def collect_garbage_rarely() -> None:
    """Run the garbage collector less often.

    Half the time of importing torch and MLflow otherwise goes on scanning what they define.
    """
    gc.set_threshold(200_000, 20, 20)
    atexit.register(_collect_once)


def _collect_once() -> None:
    """Release the envs that are no longer used, and skip Python's further passes at exit.

    The Atari emulator prints 40 lines about leaks if one is left.
    """
    gc.collect()
    gc.freeze()


def find_a_place_for_caches() -> None:
    """Keep compiled code in the project, if there is no home folder to write to."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    existing = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))
    if not (cache.is_absolute() and os.access(existing, os.W_OK)):
        os.environ["XDG_CACHE_HOME"] = str(project_root() / HIDDEN / "cache")


def print_any_text() -> None:
    """Let libraries and the user's code print what the output's encoding lacks, as escapes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory.

    glibc hands large blocks back at once, and a CNN then pays for fresh pages at every step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, size in ((trim_threshold, 2**30), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def library_settings() -> Iterator[None]:
    """Set MLflow and onnxruntime up for this block. A variable that the user has set wins."""
    logger = logging.getLogger("mlflow")
    with ExitStack() as stack:
        for name, value in _LIBRARY_SETTINGS.items():
            stack.enter_context(environment_variable(name, os.environ.get(name, value)))
        stack.callback(logger.setLevel, logger.level or logging.INFO)  # as MLflow's import sets it
        yield
