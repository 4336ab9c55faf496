"""The data that only training shows: files that are first read, or first written, after the probe.

It is no part of a run's identity, which is fixed before the first step. So whatever would reuse a
run asks here too.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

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
from tidyrl.runs.run_folder import RECORD, SPEC, EventLog, RunFolder
from tidyrl.runs.run_spec import DataSet, RunSpec
from tidyrl.support.files import digest
from tidyrl.support.project import HIDDEN, project_root
from tidyrl.user_code.opened import Opened, modified_at, read_log
from tidyrl.user_code.source import module_of

# Its key in build-env's stamp.
STAMP = "late_data"


class LateData:
    """Turns the log of what a run has opened into events of its record."""

    def __init__(self, run: RunFolder, events: EventLog, env: EnvConfig) -> None:
        self.log, self.events, self.env = run.path / OPENED_LOG, events, env
        self.began, self.size = modified_at(run.path / SPEC), 0

    def update(self) -> None:
        if (size := self.log.stat().st_size) != self.size:
            opened, self.size = read_log(self.log), size
            self.events.add(late_data=self._without_logs(opened))
            self._add_reads(opened)
            self.events.add(late_data=self._now_needed_to_play(opened))

    def _without_logs(self, opened: Opened) -> dict[str, DataSet | None]:
        """Each data set that the env has written to, less the files that it wrote."""
        changed: dict[str, DataSet | None] = {}
        for name, then in self.events.run_spec.all_data.items():
            keys = {path: key_in(name, path) for path in opened.written - opened.read.keys()}
            logs = {path: key for path, key in keys.items() if key is not None}
            if not logs or ("" in logs.values() and name in declared_paths(self.env)):
                continue
            for path in {kind_of(key): path for path, key in logs.items()}.values():
                remember_written(path)
            files = {key: hash_ for key, hash_ in then.files.items() if key not in logs.values()}
            kinds = sorted({*then.logs, *map(kind_of, logs.values())})
            rest = replace(then, sha256=digest(files), files=files, logs=kinds)
            changed[name] = rest if files else None
        return changed

    def _add_reads(self, opened: Opened) -> None:
        run_spec = self.events.run_spec
        covered = {
            path for name, data in run_spec.all_data.items() for path in _paths_in(name, data)
        }
        names = unrecorded_reads(opened.read.keys() - opened.written, covered, self.env)
        found, reasons = {}, []
        if len(run_spec.late_data) + len(names) > MOST_FILES:
            names, reasons = [], [f"it reads over {MOST_FILES:,} further files"]
        for name in names:
            when_read = opened.read[str(place_of(name))]
            if modified_at(name) == when_read:
                for_learning = self._only_learning_read(place_of(name), opened)
                found[name] = replace(described(name, found=True), training_only=for_learning)
            elif when_read < self.began:  # Otherwise it is one that a simulator keeps rewriting.
                reasons.append(f"{name} has changed since it was read")
        self.events.add(late_data=found, unprovable=next(iter(reasons), None))

    def _now_needed_to_play(self, opened: Opened) -> dict[str, DataSet]:
        """Each file that was found for the learning alone, and that other code has since read."""
        return {
            name: replace(data, training_only=False)
            for name, data in self.events.run_spec.all_data.items()
            if data.found and data.training_only
            if not self._only_learning_read(place_of(name), opened)
        }

    def _only_learning_read(self, path: Path, opened: Opened) -> bool:
        """Whether no module of the env or the policy had a part in reading this file."""
        learning = {module_of(file) for file in self.events.run_spec.training_only}
        return opened.readers.get(str(path), set()) <= learning


def _paths_in(name: str, data: DataSet) -> list[Path]:
    folder = Path() if is_glob(name) else place_of(name)
    return [place_of(folder / key) for key in data.files] or [folder]


def late_changes(run_spec: RunSpec) -> dict[str, str]:
    """What has happened to the files that it first read in training, where anything has."""
    late = {name: data for name, data in run_spec.all_data.items() if name not in run_spec.data}
    return changed_data(late)


def late_stamp(runs: Sequence[RunFolder]) -> str:
    """The stamp that a pipeline's last runs had, or a new one if their late data has changed.

    To put the files' hashes in at once would train again after every first run.
    """
    run_specs = [run.run_spec() for run in runs] or _unfinished_records()
    changed = sorted({name for run_spec in run_specs for name in late_changes(run_spec)})
    earlier = max((run_spec.late_stamp for run_spec in run_specs), default="")
    if not changed:
        return earlier
    hashes = {name: hash_data(name).sha256 for name in changed if files_of(name)}
    return digest([earlier, hashes])[:16]


def _unfinished_records() -> list[RunSpec]:
    """The latest unfinished run that has a late stamp.

    DVC deletes a stage's last run before the next, which may then have been stopped.
    """
    run_specs = []
    for path in sorted((project_root() / HIDDEN).glob(f"*/{RECORD}"), key=modified_at):
        with suppress(UserError):
            run_specs.append(RunFolder(path.parent).run_spec())
    return [run_spec for run_spec in run_specs if run_spec.late_stamp][-1:]
