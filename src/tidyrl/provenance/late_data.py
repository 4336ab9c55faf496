"""The data that only training shows: files that are first read, or first written, after the probe.

It is no part of a run's identity, which is fixed before the first step. So whatever would reuse a
run asks here too.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tidyrl.checkpoints.run_folder import RECORD, SPEC, DataSet, Provenance, RunFolder
from tidyrl.core.errors import UserError
from tidyrl.envs.config import EnvConfig
from tidyrl.provenance.data import (
    changed_data,
    declared_paths,
    described,
    key_in,
    kind_of,
    unrecorded_reads,
)
from tidyrl.provenance.data_hashes import MOST_FILES, files_of, hash_data
from tidyrl.provenance.data_names import is_glob, place_of
from tidyrl.provenance.file_use import OPENED_LOG, remember_written
from tidyrl.support.files import digest
from tidyrl.support.opened import Opened, modified_at, read_log
from tidyrl.support.project import HIDDEN, project_root

# Its key in build-env's stamp.
STAMP = "late_data"


class LateData:
    """Brings a record up to date with the log of what its run has opened."""

    def __init__(self, run: RunFolder, record: Provenance, env: EnvConfig) -> None:
        self.log, self.record, self.env = run.path / OPENED_LOG, record, env
        self.began, self.size = modified_at(run.path / SPEC), 0

    def update(self) -> bool:
        """Returns whether the record has changed."""
        if (size := self.log.stat().st_size) == self.size:
            return False
        record, opened, self.size = self.record, read_log(self.log), size
        before = (dict(record.late_data), record.unprovable)
        self._leave_out_logs(opened)
        self._add_reads(opened)
        return before != (record.late_data, record.unprovable)

    def _leave_out_logs(self, opened: Opened) -> None:
        for name, then in self.record.all_data.items():
            keys = {path: key_in(name, path) for path in opened.written - opened.read.keys()}
            logs = {path: key for path, key in keys.items() if key is not None}
            if not logs or ("" in logs.values() and name in declared_paths(self.env)):
                continue
            for path in {kind_of(key): path for path, key in logs.items()}.values():
                remember_written(path)
            files = {key: hash_ for key, hash_ in then.files.items() if key not in logs.values()}
            kinds = sorted({*then.logs, *map(kind_of, logs.values())})
            rest = replace(then, sha256=digest(files), files=files, logs=kinds)
            self.record.late_data[name] = rest if files else None

    def _add_reads(self, opened: Opened) -> None:
        record = self.record
        covered = {path for each in record.all_data.items() for path in _paths_in(*each)}
        names = unrecorded_reads(opened.read.keys() - opened.written, covered, self.env)
        if len(record.late_data) + len(names) > MOST_FILES:
            record.unprovable = record.unprovable or f"it reads over {MOST_FILES:,} further files"
            return
        for name in names:
            when_read = opened.read[str(place_of(name))]
            if modified_at(name) == when_read:
                record.late_data[name] = described(name, found=True)
            elif when_read < self.began:  # Otherwise it is one that a simulator keeps rewriting.
                record.unprovable = record.unprovable or f"{name} has changed since it was read"


def _paths_in(name: str, data: DataSet) -> list[Path]:
    folder = Path() if is_glob(name) else place_of(name)
    return [place_of(folder / key) for key in data.files] or [folder]


def late_changes(record: Provenance) -> dict[str, str]:
    """What has happened to the files that it first read in training, where anything has."""
    late = {name: each for name, each in record.all_data.items() if name not in record.data}
    return changed_data(late)


def late_stamp(runs: Sequence[RunFolder]) -> str:
    """The stamp that a pipeline's last runs had, or a new one if their late data has changed.

    To put the files' hashes in at once would train again after every first run.
    """
    records = [run.record() for run in runs] or _unfinished_records()
    changed = sorted({name for record in records for name in late_changes(record)})
    earlier = max((record.late_stamp for record in records), default="")
    if not changed:
        return earlier
    return digest([earlier, {name: hash_data(name).sha256 for name in changed if files_of(name)}])[
        :16
    ]


def _unfinished_records() -> list[Provenance]:
    """DVC deletes a stage's last run before the next, which may then have been stopped."""
    records = []
    for path in sorted((project_root() / HIDDEN).glob(f"*/{RECORD}"), key=modified_at):
        with suppress(UserError):
            records.append(RunFolder(path.parent).record())
    return [record for record in records if record.late_stamp][-1:]
