"""A command's `out` folder, which it may share with the user's files and other commands'.

`out/.tidyrl/files.json` lists what tidyrl wrote there, with hashes, by kind: a train folder, an
evaluation, and so on. Only a file that is still as listed is ever replaced or removed.

A command writes its files aside, and one rename then commits them. If it dies while moving them
into place, the next command to open the folder finishes the move.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tidyrl import builtin
from tidyrl.core.errors import UserError
from tidyrl.runs.run_folder import RECORD, RunFolder
from tidyrl.runs.unlisted import recognised
from tidyrl.support.files import (
    LITTER,
    files_in,
    hash_file,
    hash_folder,
    is_plain_file,
    move,
    read_json,
    sync_folder,
    write_json,
)
from tidyrl.support.project import HIDDEN, make_hidden_folder

# Their presence says that the rest is there, so they go first and come last.
_MARKERS = ("summary.json", "metrics.json")
_PLAN, _LISTING, _LOCK = "plan.json", "files.json", "out.lock"
# What would pass for a new run's own, if it stayed in the folder of the run that it replaces.
_OF_EARLIER_WEIGHTS = ("evaluate", "pick", *builtin.EXPORTERS)


def is_output_folder(path: Path) -> bool:
    """Whether a command has written there, or is writing."""
    return any(os.path.exists(path / HIDDEN / name) for name in (_LISTING, _LOCK))


class Output:
    def __init__(self, path: Path) -> None:
        self.path, self._hidden = path, path / HIDDEN
        self._staged, self._committed = self._hidden / "staged", self._hidden / "committed"
        self._listing, self._lock = self._hidden / _LISTING, self._hidden / _LOCK

    def staging(self, kind: str) -> Path:
        """The folder in which to write the files of this kind, as they are to lie in `path`."""
        (self._staged / kind).mkdir(parents=True, exist_ok=True)
        return self._staged / kind

    def own_files(self, kind: str) -> dict[str, str]:
        """The files of this kind that are still as tidyrl wrote them, and their hashes."""
        listed = self._listed().get(kind)
        if listed is None:  # It is a copy, or an earlier release wrote it.
            found = filter(self._is_file, recognised(kind, self.path))
            return {name: hash_file(self.path / name) for name in found}
        return {name: hash_ for name, hash_ in listed.items() if self._is_as(name, hash_)}

    def is_whole(self, kind: str) -> bool:
        return self.own_files(kind) == self._listed().get(kind)

    def check_free(self, kind: str, names: Iterable[str]) -> None:
        """Refuse unless these files and folders are absent, or hold only this kind's own files."""
        own = self.own_files(kind)
        for name in names:
            for taken in self._in_the_way(name):
                if taken not in own:
                    raise UserError(
                        f"out={self.path} already has {taken}, which this command did not write, "
                        "or which has changed since. Move it, or name another folder."
                    )

    def publish(self, outdated: Sequence[str] = ()) -> list[str]:
        """Replace the earlier files of each staged kind, and remove those of `outdated` kinds."""
        new = {folder.name: hash_folder(folder) for folder in sorted(self._staged.iterdir())}
        for kind, files in new.items():
            self.check_free(kind, files)
        kept = {kind: files for kind, files in self._listed().items() if kind not in outdated}
        old = {k: v for kind in (*new, *outdated) for k, v in self.own_files(kind).items()}
        write_json(self._staged / _PLAN, {"files": kept | new, "replaced": old})
        sync_folder(self._staged)
        move(self._staged, self._committed)
        self._move_in()
        return [name for files in new.values() for name in files]

    def publish_run(self, run: RunFolder) -> None:
        run.copy_to(self.staging("train"))
        self.publish(_OF_EARLIER_WEIGHTS if (self.path / RECORD).exists() else ())

    def _move_in(self) -> None:
        """Move the committed files into place. It is safe to repeat, wherever it was cut short."""
        if (plan := self._committed / _PLAN).exists():
            replaced = read_json(plan)["replaced"]
            for name in sorted(replaced, key=lambda name: name not in _MARKERS):
                if self._is_as(name, replaced[name]):
                    self._remove(name)
            move(plan, self._listing)
        for folder in self._committed.iterdir():
            for name in sorted(files_in(folder), key=lambda name: name in _MARKERS):
                for taken in self._in_the_way(name):
                    raise UserError(f"{self.path / taken} is in the way of new files. Move it.")
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                move(folder / name, self.path / name)
        shutil.rmtree(self._committed)

    def _remove(self, name: str) -> None:
        (self.path / name).unlink()
        for parent in Path(name).parents[:-1]:
            if not LITTER.issuperset(os.listdir(self.path / parent)):
                return
            shutil.rmtree(self.path / parent)

    def _listed(self) -> Mapping[str, dict[str, str]]:
        return read_json(self._listing)["files"] if self._listing.exists() else {}

    def _in_the_way(self, name: str) -> Iterator[str]:
        """What lies at `name`, below it, or where one of its folders should be."""
        for parent in Path(name).parents[:-1]:
            if (self.path / parent).is_symlink() or (self.path / parent).is_file():
                yield parent.as_posix()
        target = self.path / name
        if target.is_symlink() or target.is_file():
            yield name
        elif target.is_dir():
            for child in sorted(set(os.listdir(target)) - LITTER):
                yield from self._in_the_way(f"{name}/{child}")

    def _is_file(self, name: str) -> bool:
        """Whether it is a plain file in the folder.

        A listing may come from anyone, and lead out of that.
        """
        folder = self.path.resolve()
        parent = (folder / name).parent
        inside = parent.resolve() == parent and parent.is_relative_to(folder)
        return inside and is_plain_file(folder / name)

    def _is_as(self, name: str, hash_: str) -> bool:
        return self._is_file(name) and hash_file(self.path / name) == hash_

    def _interrupted(self) -> bool:
        folders = (self._hidden, self._committed)
        return self._committed.is_dir() and not any(folder.is_symlink() for folder in folders)

    def finish_interrupted(self) -> None:
        """Finish a move that was cut short, before the folder is read."""
        if self._interrupted():
            with suppress(Timeout), FileLock(self._lock, timeout=5):
                if self._interrupted():
                    self._move_in()

    @contextmanager
    def claimed(self) -> Iterator["Output"]:
        """Lock the folder for the one command that writes to it.

        If nothing is published, no trace is left.
        """
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"out={self.path} is a file. Name a folder.")
        if any(place.is_symlink() for place in (self._hidden, self._staged, self._committed)):
            raise UserError(f"{self._hidden} is a link, or holds one. Remove it.")
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        make_hidden_folder(self.path)
        try:
            (lock := FileLock(self._lock, timeout=0)).acquire()
        except Timeout:
            raise UserError(
                f"Another trainer or tidyrl command is writing to {self.path}. "
                "Wait for it, stop it, or name another folder."
            ) from None
        try:
            if self._interrupted():
                self._move_in()
            shutil.rmtree(self._staged, ignore_errors=True)
            yield self
        finally:
            shutil.rmtree(self._staged, ignore_errors=True)
            with suppress(OSError):  # On Windows it is open, and goes when it is released.
                self._lock.unlink()
            lock.release()
            with suppress(OSError):
                if os.listdir(self._hidden) == [".gitignore"]:
                    shutil.rmtree(self._hidden)
                for folder in made:
                    folder.rmdir()
