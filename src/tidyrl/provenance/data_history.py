"""Finding the version of some data that a run recorded, in git and DVC."""

import re
import shlex
from pathlib import Path

from tidyrl.provenance.data_names import is_glob
from tidyrl.provenance.machine import git
from tidyrl.runs.run_spec import DataSet
from tidyrl.support.files import sha256

COMMITS_SEARCHED = 100


def pointer_of(name: str, size: int) -> dict[str, str] | None:
    """The file that `dvc add` wrote for this data or a folder above it, unless that is stale."""
    for tracked in (Path(name), *Path(name).parents[:-1]):
        if (pointer := Path(f"{tracked}.dvc")).is_file():
            text = pointer.read_text(encoding="utf-8", errors="replace")
            md5, sizes = re.search(r"md5: (\w+)", text), re.findall(r"\bsize: (\d+)", text)
            if md5 and (tracked != Path(name) or sizes in ([], [str(size)])):
                return {"file": pointer.as_posix(), "md5": md5[1]}
    return None


def how_to_restore(name: str, recorded: DataSet) -> str:
    """Say how to get the recorded data back.

    A run's own commit will not do: data is mostly committed after it has been trained on.
    """
    if recorded.dvc:
        file, md5 = recorded.dvc.get("file", ""), recorded.dvc.get("md5", "").encode()
        fetch = f"dvc checkout --force {shlex.quote(file)}"
        if Path(file).is_file() and md5 in Path(file).read_bytes():
            return _advice(name, fetch, " (or `dvc pull`)")
        for commit in _commits_of(file):
            if md5 in git("show", f"{commit}:./{file}"):
                return _advice(name, f"git checkout {commit} -- {shlex.quote(file)} && {fetch}")
    for commit in _commits_of(name):
        if _is_in(commit, name, recorded):
            return _advice(name, f"git restore --source={commit} -- {shlex.quote(name)}")
    return f"No commit here has the recorded {name}, whose SHA-256 begins {recorded.sha256[:12]}."


def _advice(name: str, command: str, more: str = "") -> str:
    return f"To replace {name} with the recorded one: `{command}`{more}."


def _commits_of(name: str) -> list[str]:
    log = git("log", "--all", f"-{COMMITS_SEARCHED}", "--format=%h", "--", name)
    return log.decode().split()


def _is_in(commit: str, name: str, recorded: DataSet) -> bool:
    folder = "" if is_glob(name) else f"{name}/"
    files = {folder + file: hash_ for file, hash_ in recorded.files.items()}
    wanted = (files or {name: recorded.sha256}).items()
    return all(sha256(git("show", f"{commit}:./{path}")) == hash_ for path, hash_ in wanted)
