"""Setting a process up to run a record's own copy of tidyrl."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numba.misc.appdirs import AppDirs

from tidyrl.reproduction import recorded_cache
from tidyrl.runs import migrations
from tidyrl.support.files import sha256, write_files
from tidyrl.user_code.imports import LIBRARY
from tidyrl.user_code.source import module_of, reachable


def prepare_recorded_library(
    folder: Path, files: Mapping[str, bytes], settings: Mapping[str, Any]
) -> dict[str, str]:
    """Add what these files need to their `folder`, and return the process's variables."""
    library = {path: text for path, text in files.items() if path.startswith(f"{LIBRARY}/")}
    if not library:
        return {}
    write_files(folder, migrations.unrecorded_configs(library, settings))
    home = os.environ.get("NUMBA_CACHE_DIR") or AppDirs("numba", appauthor=False).user_cache_dir
    caches = {
        str(folder / path): os.path.join(home, LIBRARY, _hash_with_imports(path, library))
        for path in library
    }
    (folder / "recorded_cache.py").write_bytes(Path(recorded_cache.__file__).read_bytes())
    (folder / recorded_cache.FOLDERS).write_text(json.dumps(caches), encoding="utf-8")
    # The user's own functions are compiled afresh, since that tidyrl may trust a stale cache.
    return {
        "NUMBA_CACHE_LOCATOR_CLASSES": (
            "recorded_cache.RecordedCodeLocator,UserProvidedCacheLocator"
        ),
        "NUMBA_CACHE_DIR": str(folder / "compiled"),
    }


def _hash_with_imports(path: str, files: Mapping[str, bytes]) -> str:
    """Hash a file and its imports, but for the package's __init__.py, which would lead to every
    file.
    """
    files = {**files, f"{LIBRARY}/__init__.py": b""}
    paths = sorted(reachable(files, [module_of(path)]))
    return sha256(b"\0".join([path.encode(), *(files[other] for other in paths)]))[:16]
