"""What Windows has in place of a process group."""

import ctypes
import struct
import sys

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
