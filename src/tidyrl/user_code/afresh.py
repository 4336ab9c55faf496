"""Importing the user's modules afresh, where one process trains several runs."""

import os
import sys
import warnings
from pathlib import Path

from tidyrl.user_code.imports import is_own_module, read_source, runs_other_text
from tidyrl.user_code.opened import modules_that_read


def forget_kept_data() -> None:
    """Forget the project's modules, if one has read a file since it was imported.

    It may have kept what it read. The next run would then use that file without opening it, and
    its record would lack the file.
    """
    files = _project_files()
    if modules_that_read.isdisjoint(files) or any(map(_was_edited, files, files.values())):
        return  # After an edit, the next run says that it cannot be proved.
    # A package that is imported again would not get back a subpackage that had stayed.
    below = tuple(f"{name}." for name in files)
    names = [name for name in sys.modules.copy() if name in files or name.startswith(below)]
    for name in names:
        package, _, attribute = name.rpartition(".")
        if package and package not in names:  # `from package import module` would find it there.
            vars(sys.modules[package]).pop(attribute, None)
        del sys.modules[name]
    # Gymnasium warns when a module registers its env a second time.
    warnings.filterwarnings("ignore", ".*Overriding environment")


def _project_files() -> dict[str, str]:
    """The file of each imported module that is the user's, and lies below the working folder."""
    files = {}
    for name, module in sys.modules.copy().items():
        if is_own_module(module) and module.__name__ != "__main__":
            path = Path(str(module.__file__))
            if path.suffix == ".py" and path.is_relative_to(Path.cwd()):
                files[name] = str(path)
    return files


def _was_edited(name: str, file: str) -> bool:
    return not os.path.isfile(file) or runs_other_text(name, read_source(file), bytes)
