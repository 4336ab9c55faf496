"""The files that a run reads. A record holds their hashes, and never a copy."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tidyrl.checkpoints.run_folder import DataSet
from tidyrl.core.errors import UserError
from tidyrl.envs.config import EnvConfig
from tidyrl.provenance.data_hashes import hash_data
from tidyrl.provenance.data_history import how_to_restore, pointer_of
from tidyrl.support.imports import is_installed
from tidyrl.support.nested import differences
from tidyrl.support.opened import Opened

# What libraries read for themselves.
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/var/cache", "/System", "/Library")


def check_declared(env: EnvConfig) -> None:
    for name in env.data:
        if not name.startswith("!") and not _exists(name):
            raise UserError(
                f"env.data: there is no file or folder {name}. `dvc pull` may fetch it."
            )
        if Path.cwd().is_relative_to(_place(name)):
            raise UserError(f"env.data: {name!r} holds the whole project. Name the data in it.")


def named_paths(envs: Sequence[EnvConfig]) -> list[str]:
    """All that these settings would count as data, if it were there."""
    texts = [*envs[0].data, *(text for env in envs for text in env.possible_paths())]
    names = {Path(text).as_posix() for text in texts if text and not text.startswith("!")}
    return sorted(names - {Path(text[1:]).as_posix() for text in envs[0].data if text[:1] == "!"})


def describe_data(envs: Sequence[EnvConfig], opened: Opened) -> dict[str, DataSet]:
    """A setting may also name where the env writes, or be a word such as "." by chance."""
    declared, found = {Path(name).as_posix() for name in envs[0].data}, {}
    for name in filter(_exists, named_paths(envs)):
        place = _place(name)
        is_output = _holds(place, opened.written) and not _holds(
            place, opened.read - opened.written
        )
        if name in declared or not (is_output or Path.cwd().is_relative_to(place)):
            found[name] = described(name)
    return found


def described(name: str) -> DataSet:
    data = hash_data(name)
    data.dvc = pointer_of(name, data.size)
    return data


def undeclared(env: EnvConfig, data: Collection[str], opened: Opened) -> list[str]:
    """The files that the env has read, and that the record would not hold."""
    covered = [_place(name) for name in (*data, *(each.lstrip("!") for each in env.data))]
    system = [Path(each) for each in (*_SYSTEM, sys.prefix, sys.base_prefix)]
    covered += [each for each in system if not Path.cwd().is_relative_to(each)]
    names = []
    for path in map(Path, sorted(opened.read - opened.written)):
        hidden = any(part[0] == "." and part != ".." for part in Path(os.path.relpath(path)).parts)
        ignored = hidden or is_installed(str(path)) or not path.is_file()
        if not (ignored or any(map(path.is_relative_to, covered))):
            names.append(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))
    return names


def still_read(recorded: Mapping[str, DataSet], env: EnvConfig) -> dict[str, DataSet]:
    """A command line may name other files in their place."""
    return {name: recorded[name] for name in named_paths([env]) if name in recorded}


def missing(recorded: Mapping[str, DataSet]) -> dict[str, DataSet]:
    return {name: each for name, each in recorded.items() if not _exists(name)}


def current_hashes(env: EnvConfig) -> dict[str, str]:
    return {name: each.sha256 for name, each in describe_data([env], Opened()).items()}


def changed_data(recorded: Mapping[str, DataSet]) -> dict[str, str]:
    """What has happened to each of these since, where anything has."""
    changes = {}
    for name, then in recorded.items():
        if not _exists(name):
            changes[name] = f"{name} is missing"
        elif (now := hash_data(name)).sha256 != then.sha256:
            files = differences(then.files, now.files) if then.files else {}
            said = [
                f"{name}/{file} {'is new' if not old else 'has changed' if new else 'is missing'}"
                for file, (old, new) in files.items()
            ]
            more = [f"and {len(said) - 3:,} more"] if len(said) > 3 else []
            changes[name] = ", ".join([*said[:3], *more]) or f"{name} has changed"
    return changes


def explain_changes(recorded: Mapping[str, DataSet]) -> tuple[str, str] | None:
    """What is not as recorded, and how to get it back."""
    if not (changes := changed_data(recorded)):
        return None
    remedies = (how_to_restore(name, recorded[name]) for name in changes)
    return "; ".join(changes.values()), " ".join(dict.fromkeys(remedies))


def _place(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def _exists(name: str) -> bool:
    return os.path.isfile(place := os.path.expanduser(name)) or os.path.isdir(place)


def _holds(place: Path, paths: Iterable[str]) -> bool:
    return any(Path(each).is_relative_to(place) for each in paths)
