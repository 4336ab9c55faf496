"""A full disk, or a place that cannot be written to, as a short message."""

import errno
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from tidyrl.core.errors import TidyError, UserError
from tidyrl.user_code.imports import is_own_module

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WRONG_PLACE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
)
# By default, Windows has no folder with a path this long, and says that it is not found.
_LONG_PATH = 248


@contextmanager
def explained_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _raised_in_own_code(error):
            raise
        # tempfile tries to write in several places, and reports this when none has room.
        if error.errno in _FULL or "No usable temporary directory" in str(error):
            raise TidyError(
                f"Cannot write {error.filename2 or error.filename or 'a file'}: "
                f"{error.strerror}. Make room, then run the same command."
            ) from None
        names = [os.path.abspath(str(name)) for name in (error.filename, error.filename2) if name]
        longest = max(names, key=len, default="")
        if os.name == "nt" and error.errno == errno.ENOENT and len(longest) >= _LONG_PATH:
            raise UserError(
                f"{longest} is too long a path for Windows. Turn on its setting "
                "LongPathsEnabled, or move the project nearer to the drive's root."
            ) from None
        if error.errno in _WRONG_PLACE:
            raise UserError(
                f"{error.filename2 or error.filename}: {error.strerror}. Fix that, close any "
                "program that has it open, or name another place."
            ) from None
        raise


def _raised_in_own_code(error: OSError) -> bool:
    """Whether the user's own code raised it. Such an error keeps its traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    names = {frame.f_globals.get("__name__", "") for frame, _ in frames}
    return any(is_own_module(sys.modules.get(name)) for name in names)
