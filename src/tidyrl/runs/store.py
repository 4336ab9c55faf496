"""The checkpoints of one run: writing them, and finding the one to carry on from."""

from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tidyrl.core.protocols import State
from tidyrl.core.step import Array
from tidyrl.runs.checkpoint import (
    CHAIN,
    CHECKPOINTS,
    CHUNKS,
    FORMAT,
    HISTORY,
    LOG,
    MANIFEST,
    NEEDS_CHUNKS,
    NEEDS_POLICIES,
    NEEDS_PRECISE,
    Checkpoint,
    DamagedError,
    sealed,
    state_hash,
)
from tidyrl.runs.history import Entry, History
from tidyrl.runs.history_log import HistoryLog
from tidyrl.support.console import warn
from tidyrl.support.files import (
    atomic_folder,
    files_in,
    hash_file,
    hash_folder,
    move,
    remove_folder,
    write_files,
    write_json,
)
from tidyrl.support.state import WEIGHTS_FILE, chunk_file, chunks_named, save_state, store_chunks

# However small they are, the chain keeps no more states than this.
MOST_STATES = 64


class CheckpointStore:
    """Writes and prunes a run's checkpoints.

    The best and the latest are in checkpoints/. Earlier ones, evenly spaced, are in chain/.
    """

    def __init__(
        self,
        run: Path,
        keep_last: int,
        keep_mb: float,
        about: Mapping[str, Any],
        source: Mapping[str, bytes],
    ) -> None:
        """`about` and `source` go into every checkpoint, so that each can stand alone."""
        self.folder, self.chain, self.log = run / CHECKPOINTS, run / CHAIN, HistoryLog(run / LOG)
        self.keep_last, self.keep_mb, self.about, self.source = keep_last, keep_mb, about, source
        self.chunks, self.parent = run / CHUNKS, run / "parent"
        self._sizes: dict[str, int] = {}  # in bytes, by the folder's name

    def continue_from(self, checkpoint: Checkpoint) -> History:
        history = checkpoint.history()
        if checkpoint.log == self.log.path and (mark := checkpoint.log_mark):
            self.log.continue_from(mark, history)
        return history

    def save(
        self,
        weights: dict[str, Array],
        state: State,
        history: History,
        entry: Entry,
        traces: Mapping[str, bytes],
    ) -> None:
        """Write a checkpoint, and add `entry` to the history with its hashes."""
        with atomic_folder(folder_of(self.folder, entry["step"])) as folder:
            save_state(folder, weights, state, self.chunks)
            files = hash_folder(folder)
            entry["weights_sha256"] = files[WEIGHTS_FILE]
            entry["state_sha256"] = state_hash(files, history.pending)
            history.checkpoints.append(entry)
            own = {key: getattr(history, key) for key in ("first_step", "pending", "seconds")}
            write_json(folder / HISTORY, own | {"log": self.log.append(history, traces)})
            write_files(folder / "source", self.source)
            needs = [NEEDS_CHUNKS] if chunks_named(folder) else []
            if any(name.startswith("policies.") for name in weights):
                needs.append(NEEDS_POLICIES)
            if self._has_precise_observation():
                needs.append(NEEDS_PRECISE)
            manifest = {"format": FORMAT, "needs": needs, "step": entry["step"], **self.about}
            files = {n: files.get(n) or hash_file(folder / n) for n in files_in(folder)}
            write_json(folder / MANIFEST, sealed(manifest | {"files": files}))
        self._prune(history.checkpoints)
        if self.chunks.exists():
            self._prune_chunks()

    def _has_precise_observation(self) -> bool:
        arrays = self.about.get("env", {}).get("spec", {}).get("observations", {})
        return any(array.get("precise") for array in arrays.values())

    def repair_chunks(self, state: State) -> None:
        """Remove each chunk that is damaged, and write those of `state` again."""
        for name, hash_ in hash_folder(self.chunks).items():
            if name != chunk_file(self.chunks, hash_).name:
                (self.chunks / name).unlink()
        store_chunks(self.chunks, state)

    def _prune(self, entries: list[Entry]) -> None:
        """Move or remove the checkpoints that are neither the best nor the latest.

        The chain has every stride-th checkpoint, and the stride doubles when room runs out.
        """
        numbers = {}  # of the run's checkpoints that have a folder, from 1 on
        for folder in (*folders_in(self.chain), *folders_in(self.folder)):
            step = int(folder.name.removeprefix("step-"))
            at = bisect_left(entries, step, key=lambda entry: entry["step"])
            if at < len(entries) and entries[at]["step"] == step:
                numbers[folder] = at + 1
        best = History(checkpoints=[entries[n - 1] for n in sorted(numbers.values())]).best
        kept = {
            folder_of(self.folder, entry["step"]) for entry in (best, *entries[-self.keep_last :])
        }
        largest = max(map(self._size_of, numbers))
        room, stride = min(self.keep_mb * 1e6 // largest, MOST_STATES), 1
        while len(entries) // stride > room:
            stride *= 2
        others = (*self.chain.glob("step-*"), *(set(self.folder.iterdir()) - kept))
        for folder in others:
            is_outdated = folder.parent == self.chain and self.folder / folder.name in numbers
            if folder not in numbers or numbers[folder] % stride or is_outdated:
                remove_folder(folder)
                self._sizes.pop(folder.name, None)
            elif folder.parent == self.folder:
                move(folder, self.chain / folder.name)

    def _prune_chunks(self) -> None:
        states = (self.parent, *folders_in(self.chain), *folders_in(self.folder))
        named = {path for folder in states for path in self._chunks_of(folder)}
        for path in set(self.chunks.iterdir()) - named:
            path.unlink()

    def _chunks_of(self, folder: Path) -> list[Path]:
        return [chunk_file(self.chunks, name) for name in chunks_named(folder)]

    def _size_of(self, folder: Path) -> int:
        """A checkpoint's size in bytes, as if it shared none of its chunks."""
        if folder.name not in self._sizes:
            paths = [*(folder / name for name in files_in(folder)), *self._chunks_of(folder)]
            self._sizes[folder.name] = sum(path.stat().st_size for path in paths if path.exists())
        return self._sizes[folder.name]


def folder_of(folder: Path, step: int) -> Path:
    return folder / f"step-{step:012d}"


def is_whole(folder: Path, with_history: bool = False) -> bool:
    try:
        checkpoint = Checkpoint.open(folder)
        if with_history:
            checkpoint.log_lines()
    except DamagedError:
        return False
    return True


def folders_in(folder: Path) -> list[Path]:
    """The checkpoints' folders, oldest first."""
    return [] if folder.is_symlink() else sorted(folder.glob("step-" + "[0-9]" * 12))


def latest_whole(folder: Path, before: int | None = None) -> Checkpoint | None:
    """The newest checkpoint to carry on from."""
    for candidate in reversed(folders_in(folder)):
        try:
            if before is None or candidate < folder_of(folder, before):
                (checkpoint := Checkpoint.open(candidate)).log_lines()
                checkpoint.check_chunks()
                return checkpoint
        except DamagedError as error:
            warn(f"{str(error).partition('. Restore')[0]}. Falling back to the checkpoint before.")
    return None
