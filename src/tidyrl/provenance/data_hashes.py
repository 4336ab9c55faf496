"""Hashing a file, a folder or a glob, and remembering each hash until its file is touched."""

import glob
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from tidyrl.core.errors import UserError
from tidyrl.provenance.data_names import is_glob, may_be_data, name_of, place_of
from tidyrl.runs.run_spec import DataSet
from tidyrl.support.files import LITTER, digest, hash_file, read_json, write_json
from tidyrl.support.progress import Progress
from tidyrl.support.project import HIDDEN, make_hidden_folder, project_root

MOST_FILES = 100_000
# Neither `dvc add` nor git changes what the data is.
_NOT_DATA = {*LITTER, HIDDEN, ".git", ".gitignore"}
# Some filesystems keep times this coarsely, so a younger file could change and look the same.
_SETTLED_NS = 2 * 10**9


def hash_data(name: str, files: Mapping[str, Path] | None = None) -> DataSet:
    """Hash a file, a folder or a glob.

    `files` are those of its `files_of` that count, if not all do.
    """
    files = files_of(name) if files is None else files
    try:
        hashes, size = _hash_files(name, list(files.values()), digest(str(place_of(name))))
    except OSError as error:
        raise UserError(
            f"Cannot hash {error.filename}: {error.strerror}. {_escape(name)}"
        ) from None
    if "" in files:
        return DataSet(hashes[files[""]], size)
    by_name = {key: hashes[path] for key, path in files.items()}
    return DataSet(digest(by_name), size, by_name)


def files_of(name: str) -> dict[str, Path]:
    """The files of a data set, by their path in the folder or as the glob gives them.

    A lone one is "".
    """
    root = place_of(name)
    if is_glob(name):
        matches = glob.iglob(os.path.expanduser(name), recursive=True)
        found = ((name_of(match), place_of(match)) for match in matches if os.path.isfile(match))
        found = (pair for pair in found if may_be_data(pair[1]))
    elif os.path.isdir(root):
        found = ((path.relative_to(root).as_posix(), path) for path in _files_in(root, set()))
    else:
        return {"": root} if os.path.isfile(root) else {}
    try:
        files = dict(islice(found, MOST_FILES + 1))
    except OSError as error:
        raise UserError(
            f"Cannot list {error.filename}: {error.strerror}. {_escape(name)}"
        ) from None
    if len(files) > MOST_FILES:
        raise UserError(
            f"{name} has over {MOST_FILES:,} files, which is the limit. {_escape(name)}"
        )
    return dict(sorted(files.items()))


def _escape(name: str) -> str:
    return f'If it is no data, add "!{name}" to env.data.'


def _files_in(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Yield the files below a folder. Links are followed, since data is often linked in."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.name in _NOT_DATA or path.suffix == ".dvc":
            continue
        if path.is_dir():
            yield from _files_in(path, {*above, folder.resolve()})
        elif path.is_file():
            yield path


def is_beside_database(path: Path) -> bool:
    """Whether it is one of the files that SQLite keeps while a database is open."""
    database, _, kind = str(path).rpartition("-")
    return kind in ("wal", "shm", "journal") and os.path.isfile(database)


def _hash_with_wal(path: Path, wal: Path) -> str:
    """Hash a SQLite database as it will be once the updates in its write-ahead log have
    moved in.
    """
    with tempfile.TemporaryDirectory(prefix="tidyrl-database-") as folder:
        shutil.copyfile(path, copy := Path(folder, "copy"))
        shutil.copyfile(wal, f"{copy}-wal")
        with suppress(sqlite3.Error), closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return hash_file(copy)


def _hash_files(name: str, paths: list[Path], key: str) -> tuple[dict[Path, str], int]:
    memo, known = project_root() / HIDDEN / "hashes" / key, {}
    with suppress(UserError):
        known = read_json(memo)
    stats, began = {path: path.stat() for path in paths}, time.time_ns()
    hashes, settled, size = {}, {}, sum(status.st_size for status in stats.values())
    with Progress(f"Hashing {name}", size, "bytes") as progress:
        for path, stat in stats.items():
            mark = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path}"
            if os.path.isfile(wal := f"{path.resolve()}-wal") and os.path.getsize(wal):
                hashes[path] = _hash_with_wal(path, Path(wal))
            else:
                hashes[path] = known.get(mark) or hash_file(path)
                if began - max(stat.st_mtime_ns, stat.st_ctime_ns) > _SETTLED_NS:
                    settled[mark] = hashes[path]
            progress.done += stat.st_size
    if settled != known:
        with suppress(OSError):  # The project may be read-only, or another job may be writing.
            (make_hidden_folder(project_root()) / "hashes").mkdir(exist_ok=True)
            write_json(memo, settled)
    return hashes, size
