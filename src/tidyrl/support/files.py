"""Writing files so that a crash leaves either the old ones or the new."""

import csv
import hashlib
import io
import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tidyrl.core.errors import UserError

# What file managers and Python leave in folders that they have visited.
LITTER = {"__pycache__", ".DS_Store", "Thumbs.db"}
# With `cache.type symlink`, DVC turns each of its outputs into a link to such a file.
_IN_DVC_CACHE = re.compile(r"/files/md5/[0-9a-f]{2}/[0-9a-f]{30}$")
# How long a virus scanner, or another reader, may hold a file that is to be renamed.
_PATIENCE_SECONDS = 10


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: Any) -> str:
    """The hash of a JSON value."""
    return sha256(json.dumps(value, sort_keys=True).encode())


def relative_path(path: str | Path, start: str | Path = ".") -> str:
    """A relative path with forward slashes. On another of Windows' drives it stays absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(os.path.abspath(path)).as_posix()


def move(source: Path, target: Path) -> Path:
    """Rename it, over any file there. Windows refuses while either is open, so that gets time."""
    deadline = time.monotonic() + (_PATIENCE_SECONDS if os.name == "nt" else 0)
    while True:
        try:
            return source.replace(target)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


def is_plain_file(path: Path) -> bool:
    """Whether it is a file and no link, but for DVC's to its cache.

    Another could lead to any file.
    """
    return path.is_file() and (
        not path.is_symlink() or bool(_IN_DVC_CACHE.search(path.resolve().as_posix()))
    )


def files_in(folder: Path) -> list[str]:
    """The relative path of each plain file below `folder`."""
    if folder.is_symlink():
        return []
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if is_plain_file(path))
    return [path.as_posix() for path in paths if LITTER.isdisjoint(path.parts)]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_folder(folder: Path) -> dict[str, str]:
    return {name: hash_file(folder / name) for name in files_in(folder)}


def copy_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Copy files. The copies can be written to, even where DVC has made the originals read-only."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    _sync(partial)
    move(partial, path)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Fill the folder that this yields. It takes the place of `folder` only once it is whole."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        sync_folder(partial)
        remove_folder(folder)
        move(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Remove a folder, so that no half-removed one is ever left under its own name."""
    doomed = folder.with_name(f"{folder.name}.removed")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(move(folder, doomed))


def sync_folder(folder: Path) -> None:
    for name in files_in(folder):
        _sync(folder / name)


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    if path.exists() and not is_plain_file(path):
        raise UserError(
            f"{path} is no plain file, and tidyrl follows no link in a run. Copy it in."
        )
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UserError(f"{path} is damaged: it holds no JSON object. Restore it from a copy.")
    return value


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    path.write_bytes(csv_text(rows).encode())


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    columns, text = list(dict.fromkeys(name for row in rows for name in row)), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name, "")) for name in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
