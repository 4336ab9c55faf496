"""Setting a process up."""

import atexit
import ctypes
import gc
import os
import platform
import sys


def import_from_working_folder() -> None:
    """So that the config can name the user's modules."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def collect_garbage_rarely() -> None:
    """Half the time of importing torch and MLflow otherwise goes on scanning what they define."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and a CNN then pays for fresh pages at every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, size in ((trim_threshold, 2**30), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)
