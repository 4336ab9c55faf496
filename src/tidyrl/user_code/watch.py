"""What holds while one of tidyrl's commands runs. Importing tidyrl sets none of it up."""

import sys
from functools import cache

from tidyrl.user_code.imports import before_own_import, watch_imports
from tidyrl.user_code.opened import watch_opens


@cache
def watch_own_code() -> None:
    """Note what the user's code imports and opens, and keep numba from running stale code."""
    watch_imports()
    watch_opens()
    before_own_import.append(_guard_numba)
    _guard_numba("", b"")


def _guard_numba(module: str, text: bytes) -> None:
    """Guard numba's cache, once some code uses numba, which is slow to import."""
    if b"numba" in text or "numba" in sys.modules:
        from tidyrl.user_code.numba_cache import install_locator

        install_locator()
