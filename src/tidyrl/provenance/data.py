"""The files that a run reads. A record holds their hashes, and never a copy."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from tidyrl.core.errors import UserError
from tidyrl.envs.config import EnvConfig
from tidyrl.provenance.data_hashes import files_of, hash_data, is_beside_database
from tidyrl.provenance.data_history import how_to_restore, pointer_of
from tidyrl.provenance.data_names import is_glob, may_be_data, name_of, names_in, place_of
from tidyrl.provenance.file_use import FileUse, written_by_earlier_runs
from tidyrl.runs.output import is_output_folder
from tidyrl.runs.run_spec import DataSet
from tidyrl.support.nested import differences


def check_declared(env: EnvConfig) -> None:
    for name in env.data:
        if not name.startswith("!") and not _exists(name):
            raise UserError(
                f"env.data: there is no file or folder {name}. `dvc pull` may fetch it."
            )
        if Path.cwd().is_relative_to(place_of(name)):
            raise UserError(f"env.data: {name!r} holds the whole project. Name the data in it.")


def declared_paths(env: EnvConfig) -> set[str]:
    return {Path(name).as_posix() for name in env.data if name and not name.startswith("!")}


def named_paths(envs: Sequence[EnvConfig]) -> set[str]:
    """All that these settings would count as data, if it were there."""
    names = names_in(text for env in envs for text in env.possible_paths())
    return declared_paths(envs[0]) | {name for name in names if not is_left_out(name, envs[0])}


def is_left_out(name: str, env: EnvConfig) -> bool:
    """Whether an entry such as "!logs" in env.data covers it."""
    place, entries = place_of(name), (entry[1:] for entry in env.data if entry.startswith("!"))
    return any(
        place.is_relative_to(place_of(entry)) or place.match(entry) for entry in entries if entry
    )


def describe_data(
    envs: Sequence[EnvConfig], use: FileUse, in_code: Collection[str] = (), out: Path | None = None
) -> dict[str, DataSet]:
    """What the settings or the user's code name, less the env's logs, and all else that it read."""
    named, declared = named_paths(envs), declared_paths(envs[0])
    guessed = {name for name in in_code if not is_left_out(name, envs[0])} - named
    written, read = use.opened.written | written_by_earlier_runs(), use.only_read
    # In a folder of logs, a file may be data because some text gives the last part of its path.
    spelt_out = {PurePosixPath(name).name for name in named | guessed}
    data: dict[str, DataSet] = {}
    covered: set[Path] = set()
    for name in [*sorted(named), *sorted(guessed)]:
        place, is_guess = place_of(name), name in guessed
        holds_out = any(
            folder.is_relative_to(place) for folder in (Path.cwd(), place_of(out or "."))
        )
        if name not in declared and (holds_out or (is_guess and is_output_folder(place))):
            continue
        files = _without_outputs(name, files_of(name))
        logs = {
            key
            for key, path in files.items()
            if (str(path) in written and str(path) not in read) or use.is_fresh(path)
        }
        if "" in files and name in declared:
            logs = set()
        kinds = {kind_of(key) for key in logs} | _kinds_written(name, written - read)
        files = {
            key: path
            for key, path in files.items()
            if key not in logs
            and (kind_of(key) not in kinds or str(path) in read or path.name in spelt_out)
        }
        # An empty file that only the code names is a signal, such as one to stop.
        is_new = any(path not in covered and path.stat().st_size for path in files.values())
        if name in declared or (is_new if is_guess else files):
            data[name] = described(name, files, is_guess, sorted(kinds))
            covered.update(files.values())
    for name in unrecorded_reads(read, covered, envs[0]):
        data[name] = described(name, found=True)
    return data


def described(
    name: str,
    files: Mapping[str, Path] | None = None,
    found: bool = False,
    logs: Iterable[str] = (),
) -> DataSet:
    data = hash_data(name, files)
    data.dvc, data.found, data.logs = pointer_of(name, data.size), found, list(logs)
    return data


def unrecorded_reads(read: Iterable[str], covered: Collection[Path], env: EnvConfig) -> list[str]:
    """The names of those of these files that are data, and are not yet in the record."""
    paths = (path for path in map(Path, sorted(read)) if path not in covered and path.is_file())
    return [name_of(p) for p in paths if may_be_data(p) and not is_left_out(str(p), env)]


def kind_of(key: str) -> str:
    """What a log has in common with those of other runs, whose names may hold the time."""
    return f"{'**/' if '/' in key else ''}*{PurePosixPath(key).suffix}"


def key_in(name: str, path: str) -> str | None:
    """A path's key in `files_of(name)`, if it is there or would be."""
    place = place_of(name)
    if is_glob(name):
        return name_of(path) if Path(path).match(str(place)) else None
    if not Path(path).is_relative_to(place):
        return None
    return Path(path).relative_to(place).as_posix().removesuffix(".")


def _kinds_written(name: str, written: Iterable[str]) -> set[str]:
    """The kinds of file that were written below `name`. The files may be gone by now."""
    if not (os.path.isdir(place_of(name)) or is_glob(name)):
        return set()
    return {kind_of(key) for path in written if (key := key_in(name, path))}


def _without_outputs(name: str, files: Mapping[str, Path]) -> dict[str, Path]:
    """The files, less what SQLite keeps beside a database, and what tidyrl has written in a folder
    below.
    """
    root, is_output = place_of(name), cache(is_output_folder)
    above = {root, *root.parents, Path.cwd()}
    return {
        key: path
        for key, path in files.items()
        if not key
        or not (is_beside_database(path) or any(map(is_output, set(path.parents) - above)))
    }


def still_read(recorded: Mapping[str, DataSet], env: EnvConfig) -> dict[str, DataSet]:
    """The recorded data that these settings still read.

    A command line may name other files instead.
    """
    named = named_paths([env])
    return {
        name: data_set
        for name, data_set in recorded.items()
        if name in named or (data_set.found_in_env and not is_left_out(name, env))
    }


def missing(recorded: Mapping[str, DataSet]) -> dict[str, DataSet]:
    """The data that settings name and that is gone.

    Whether it needs any other, the env will say.
    """
    return {
        name: data_set
        for name, data_set in recorded.items()
        if not (data_set.found or _exists(name))
    }


def current_hashes(recorded: Mapping[str, DataSet], env: EnvConfig) -> dict[str, str]:
    """The hashes of the data that a run would read under these settings."""
    named = {name: data_set.sha256 for name, data_set in describe_data([env], FileUse()).items()}
    read = still_read(recorded, env).items()
    return named | {name: as_it_is(name, then).sha256 for name, then in read if _exists(name)}


def as_it_is(name: str, then: DataSet) -> DataSet:
    """Hash a data set as it is today, without any logs that have come since."""
    files = files_of(name)
    new = _without_outputs(name, {k: path for k, path in files.items() if k not in then.files})
    new = {key: path for key, path in new.items() if not key or kind_of(key) not in then.logs}
    return hash_data(name, {key: files[key] for key in files if key in then.files or key in new})


def changed_data(recorded: Mapping[str, DataSet]) -> dict[str, str]:
    """What has happened to each of these since, where anything has."""
    changes = {}
    for name, then in recorded.items():
        if not _exists(name):
            changes[name] = f"{name} is missing"
        elif (now := as_it_is(name, then)).sha256 != then.sha256:
            files = differences(then.files, now.files) if then.files else {}
            folder = "" if is_glob(name) else f"{name}/"
            said = [
                f"{folder}{file} {'is new' if not old else 'has changed' if new else 'is missing'}"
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


def _exists(name: str) -> bool:
    return os.path.isdir(place_of(name)) or bool(files_of(name))
