"""Setting a process up to run a record's own copy of tidyrl."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numba.misc.appdirs import AppDirs

from tidyrl import builtin
from tidyrl.provenance import recorded_cache
from tidyrl.support.files import sha256, write_files
from tidyrl.support.imports import LIBRARY
from tidyrl.support.source import module_of, reachable


def prepare_recorded_library(
    folder: Path, files: Mapping[str, bytes], settings: Mapping[str, Any]
) -> dict[str, str]:
    """Add what these files need to their `folder`, and return the process's variables."""
    library = {path: text for path, text in files.items() if path.startswith(f"{LIBRARY}/")}
    if not library:
        return {}
    write_files(folder, _unrecorded_configs(library, settings))
    home = os.environ.get("NUMBA_CACHE_DIR") or AppDirs("numba", appauthor=False).user_cache_dir
    caches = {
        str(folder / path): os.path.join(home, LIBRARY, _hash_with_imports(path, library))
        for path in library
    }
    (folder / "recorded_cache.py").write_bytes(Path(recorded_cache.__file__).read_bytes())
    (folder / recorded_cache.FOLDERS).write_text(json.dumps(caches), encoding="utf-8")
    # The user's own functions are compiled afresh, since an earlier release trusts a stale cache.
    return {
        "NUMBA_CACHE_LOCATOR_CLASSES": (
            "recorded_cache.RecordedCodeLocator,UserProvidedCacheLocator"
        ),
        "NUMBA_CACHE_DIR": str(folder / "compiled"),
    }


def _hash_with_imports(path: str, files: Mapping[str, bytes]) -> str:
    """The package's own __init__.py imports lazily, and would lead to every file."""
    files = {**files, f"{LIBRARY}/__init__.py": b""}
    paths = sorted(reachable(files, [module_of(path)]))
    return sha256(b"\0".join([path.encode(), *(files[each] for each in paths)]))[:16]


def _unrecorded_configs(
    files: Mapping[str, bytes], settings: Mapping[str, Any]
) -> dict[str, bytes]:
    """Stand-ins for the `Config` of an algorithm of ours whose name a user's algorithm has taken.

    Release f92b5ec imports that class and never uses it, but did not record it.
    """
    stand_ins = {}
    for section in builtin.ALGORITHMS.keys() & settings.keys():
        module, _, name = builtin.ALGORITHMS[section].config.partition(":")
        if (path := f"{module.replace('.', '/')}.py") not in files:
            stand_ins[path] = f"{name} = None\n".encode()
    return stand_ins
