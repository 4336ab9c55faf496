"""What this process has imported: each file as it was then, and which module asked for it.

A run's record is read from files, but what runs is in memory. This is how the two are compared.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType

LIBRARY = "tidyrl"
# Names a folder of recorded source, whose modules are imported ahead of all others of their names.
# As an environment variable, it reaches env workers too.
RECORDED_SOURCE = "TIDYRL_RECORDED_SOURCE"

_INSTALLED = re.compile(r"(^|[/\\])(site|dist)-packages($|[/\\])")
_watching_since: float | None = None
_texts: dict[str, bytes] = {}  # by file
importers: dict[str, str] = {}  # by module: the one whose code first imported it
# Each is called with the name and the text of a user's module, before that module runs.
before_own_import: list[Callable[[str, bytes], None]] = []


def read_source(file: str) -> bytes:
    return Path(file).read_bytes().replace(b"\r\n", b"\n")


def is_installed(place: str) -> bool:
    return bool(_INSTALLED.search(place))


def is_own_module(module: ModuleType | None) -> bool:
    """Whether it is neither Python's, nor tidyrl's, nor installed."""
    file = getattr(module, "__file__", None)
    if module is None or not file:
        return False
    top = module.__name__.partition(".")[0]
    return top != LIBRARY and top not in sys.stdlib_module_names and not is_installed(file)


class _Watcher:
    """An import finder that takes notes, and finds nothing but recorded source."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or (
            top != LIBRARY and any(map(is_installed, path or ()))
        ):
            return None
        folder = None if path else os.environ.get(RECORDED_SOURCE)
        recorded = PathFinder.find_spec(name, [folder]) if folder else None
        recorded = recorded if recorded and recorded.origin else None
        spec = recorded or PathFinder.find_spec(name, path)
        if spec and spec.origin and (top == LIBRARY or not is_installed(spec.origin)):
            importers[name] = _importer()
            if spec.origin.endswith(".py") and os.path.isfile(spec.origin):  # Not in a zip file.
                _texts[spec.origin] = read_source(spec.origin)
            if top != LIBRARY:
                for prepare in before_own_import:
                    prepare(name, _texts.get(spec.origin, b""))
        return recorded


def _importer() -> str:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name.partition(".")[0] not in sys.stdlib_module_names:
            return name
        frame = frame.f_back
    return ""


def watch_imports() -> None:
    """Note every import from now on, for the rest of the process."""
    global _watching_since
    if _watching_since is None:
        _watching_since = time.time()
        sys.meta_path.insert(0, _Watcher())


def imported_by(modules: Collection[str]) -> set[str]:
    """The user's modules that these have imported, by whatever means."""
    return {
        name
        for name, importer in importers.items()
        if importer in modules and is_own_module(sys.modules.get(name))
    }


def runs_other_text(name: str, text: bytes, key: Callable[[bytes], object]) -> bool:
    """Whether this module was imported from a text with another `key`, or may have been."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if module is None or not file:
        return False
    if file not in _texts:
        if Path(file).stat().st_mtime > _earliest_import(module):
            return True
        _texts[file] = read_source(file)
    return key(_texts[file]) != key(text)


def _earliest_import(module: ModuleType) -> float:
    """When a module that nothing watched was imported at the earliest, by its bytecode or the
    process.
    """
    import psutil

    began = psutil.Process().create_time()
    if sys.platform == "linux":  # where the time of boot is rounded to a whole second
        began += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    bytecode = Path(getattr(module, "__cached__", None) or "")
    written = bytecode.stat().st_mtime if bytecode.is_file() else 0
    return max(began, written if written < (_watching_since or time.time()) else 0)
