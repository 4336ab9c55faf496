"""A numba cache for a record's copy of tidyrl, which runs from a new folder each time.

This file is copied beside that source, whatever its release, and so imports nothing of tidyrl.
"""

import json
import os
from pathlib import Path
from typing import Any

from numba.core.caching import InTreeCacheLocator

# Beside this file: the cache's folder for each source file.
FOLDERS = "cache_folders.json"


class RecordedCodeLocator(InTreeCacheLocator):  # type: ignore[misc]
    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self.folder = _folder_of(file)

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        return super().from_function(function, file) if _folder_of(file) else None

    def get_cache_path(self) -> str:
        return self.folder

    def get_source_stamp(self) -> str:
        """The name of the cache's folder, which is a hash of the source."""
        return os.path.basename(self.folder)


def _folder_of(file: str) -> str:
    return json.loads(Path(__file__).with_name(FOLDERS).read_bytes()).get(file, "")
