"""The processes that some code starts, and may leave behind."""

import ctypes
import struct
import sys
from contextlib import suppress

import psutil


class NewChildren:
    """The processes that this one starts from now on, with their own children."""

    def __init__(self) -> None:
        self.before = set(psutil.Process().children())

    def running(self) -> list[psutil.Process]:
        found = []
        for child in set(psutil.Process().children()) - self.before:
            with suppress(psutil.Error):  # Python's own helpers stay for the whole process.
                command = " ".join(child.cmdline())
                if command and "resource_tracker" not in command:
                    found += child.children(recursive=True)
                    found += [] if "forkserver" in command else [child]
        return found

    def close(self) -> None:
        kill(self.running())


def is_alive(process: psutil.Process) -> bool:
    """Whether a process is running.

    A child cannot ask for its parent's id instead, since on Windows that never changes.
    """
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


# From winnt.h: the class of JOBOBJECT_EXTENDED_LIMIT_INFORMATION, and one of its LimitFlags.
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
# That structure on a 64-bit machine, in which the flags follow two time limits.
_LIMITS = struct.pack("<16xI124x", _KILL_ON_JOB_CLOSE)


def end_children_with_this_process() -> None:
    """On Windows, join a job whose only handle is this process's. It ends when this one does."""
    if sys.platform != "win32":
        return
    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
    job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
    is_limited = kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, _LIMITS, len(_LIMITS))
    this_process = ctypes.c_void_p(kernel.GetCurrentProcess())
    if not (is_limited and kernel.AssignProcessToJobObject(job, this_process)):
        raise ctypes.WinError(ctypes.get_last_error())
