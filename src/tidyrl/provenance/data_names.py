"""The files that a text may name: as a path, a glob, a database's URL or a path in a query."""

import glob
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from tidyrl.support.project import HIDDEN, project_root
from tidyrl.user_code.imports import is_installed
from tidyrl.user_code.source import texts_of

_LONGEST_PATH = 4096
# As in sqlite:///prices.db, which is relative, and sqlite:////data/prices.db.
_DATABASE_URL = re.compile(r"[\w+]+:///([^?]+)(\?.*)?")
_QUOTED = re.compile(r"'([^'\n]+)'")
# What libraries read for themselves: on the system, and in the home folder.
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/var/cache", "/System", "/Library")
_SYSTEM_VARIABLES = ("SYSTEMROOT", "PROGRAMFILES", "PROGRAMDATA")
_SETTINGS = re.compile(
    r"\.[^/]+|(\.(config|ssh|aws|matplotlib|cache/matplotlib)|Library/(Caches|Fonts|Preferences)"
    r"|AppData/(Roaming|Local/(matplotlib|Microsoft)))/.*"
)
# In a project: what tidyrl, git and DVC keep, whose names are also common words.
_OF_THE_PROJECT = (
    *("artifacts", "outputs", "mlruns", "mlflow.db", "conf", "pipelines", "dvc.lock"),
    *(".git", ".dvc", ".venv", HIDDEN),
)


def names_in(texts: Iterable[str]) -> set[str]:
    """All the paths that these texts would name, if they were there."""
    short = (text for text in texts if len(text) <= _LONGEST_PATH and "\0" not in text)
    return {Path(name).as_posix() for text in short for name in _readings(text) if name}


def _readings(text: str) -> Iterator[str]:
    yield text
    yield from _QUOTED.findall(text)
    if re.fullmatch(r"file:[^\[\]]+", text):
        yield url2pathname(urlsplit(text).path)
    elif url := _DATABASE_URL.fullmatch(text):
        yield unquote(url[1])


def names_in_code(files: Mapping[str, bytes], places: Mapping[str, str]) -> set[str]:
    """What the texts in a user's modules may name, from the working folder or from their own."""
    names = set()
    for path, text in files.items():
        own = {name for name in names_in(texts_of(text)) if not re.match(r"/?\*\*|/\*", name)}
        names |= own | {name_of(Path(places[path]).parent / name) for name in own}
    # A folder with modules in it is named as a package, or for sys.path.
    code = {folder for place in places.values() for folder in place_of(place).parents}
    return {name for name in names if place_of(name) not in code and may_be_data(place_of(name))}


def place_of(name: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def name_of(path: str | Path) -> str:
    """A path's name: relative if it is in the working folder, so that a record holds in a moved
    project.
    """
    place, here = place_of(path), Path.cwd()
    return (place.relative_to(here) if place.is_relative_to(here) else place).as_posix()


def is_glob(name: str) -> bool:
    """Whether a name is a glob.

    One that says nothing of its files, such as * or .*, is more likely another pattern.
    """
    has_wildcard = glob.escape(name) != name and not os.path.lexists(place_of(name))
    return has_wildcard and bool(re.search(r"\w[./]|[./]\w", name))


def may_be_data(path: Path) -> bool:
    """Whether it is neither code nor secrets, nor of the system, a library or tidyrl."""
    here, home = Path.cwd(), place_of("~")
    if path.suffix == ".py" or path.name == ".env" or is_installed(str(path)):
        return False
    # A text such as "~" or "/run" says nothing of data.
    is_general = path in (home, Path(tempfile.gettempdir())) or len(path.parts) <= 2
    if is_general and os.path.isdir(path):
        return False
    if path.is_relative_to(here) and path != here:
        return path.relative_to(here).parts[0] not in _OF_THE_PROJECT or _is_input(path)
    if path.is_relative_to(home) and _SETTINGS.fullmatch(path.relative_to(home).as_posix()):
        return False
    of_windows = filter(None, map(os.environ.get, _SYSTEM_VARIABLES))
    system = (Path(folder) for folder in (*_SYSTEM, *of_windows, sys.prefix, sys.base_prefix))
    others = [
        project_root() / HIDDEN,
        *(folder for folder in system if not here.is_relative_to(folder)),
    ]
    return not any(map(path.is_relative_to, others))


def _is_input(path: Path) -> bool:
    """Whether it is a file that the user may have put beside tidyrl's own."""
    return path.is_file() and name_of(path).startswith(("conf/", "outputs/", "artifacts/"))
