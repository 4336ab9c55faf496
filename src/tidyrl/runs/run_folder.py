"""A run's folder, which holds all that it takes to use the run or to retrain it.

record.json   config, provenance and the hash of every checkpoint
source/  env/  parent/   what it was trained from
checkpoints/  best/  final/
chain/        earlier states, the log of its history, and the chunks of a replay buffer
plots/        the points that `dvc plots` draws
logged/       what callbacks logged
summary.json  curves.csv  validation.csv
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from tidyrl.core.errors import UserError
from tidyrl.runs.checkpoint import (
    CHAIN,
    CHECKPOINTS,
    Checkpoint,
    DamagedError,
    check_format,
)
from tidyrl.runs.history import Entry, History
from tidyrl.runs.run_spec import DataSet, RunSpec, after_event
from tidyrl.runs.store import folder_of, folders_in, is_whole, latest_whole
from tidyrl.support.files import (
    atomic_folder,
    copy_files,
    files_in,
    hash_folder,
    read_json,
    remove_folder,
    write_csv,
    write_json,
)

RECORD = "record.json"
SUMMARY = "summary.json"
EVENTS = "events.json"  # only while the run is unfinished
INPUTS = ("source", "env", "parent")
SPEC, PREVIEW = "env/spec.json", "env/preview.png"
PLOTS = "plots"
FOLDERS = (*INPUTS, CHECKPOINTS, CHAIN, "best", "final", PLOTS)
LOGGED = "logged"  # only where callbacks log files
FILES = (RECORD, "curves.csv", "validation.csv", SUMMARY)


_RUN_SPEC = TypeAdapter(RunSpec)


def tables_of(history: History) -> dict[str, list[dict[str, Any]]]:
    """The rows of each CSV file."""
    validation: list[dict[str, Any]] = []
    for entry in history.validated:
        row = {"step": entry["step"], "objective": entry["objective"]}
        results = entry["validation"].items()
        validation.append(row | {f"validation/{k}" if k in row else k: v for k, v in results})
    return {
        "curves.csv": history.curves,
        "validation.csv": validation,
        f"{PLOTS}/validation.csv": _points(validation, "objective"),
        f"{PLOTS}/training.csv": _points(history.curves, "episode/return"),
    }


def _points(rows: Sequence[Mapping[str, Any]], name: str) -> list[dict[str, Any]]:
    """The points of one curve: only the rows that have it, since DVC draws a blank cell as 0."""
    return [{"step": row["step"], name: row[name]} for row in rows if row.get(name) is not None]


def results_of(history: History, run_spec: RunSpec) -> dict[str, Any]:
    """The part of summary.json that follows from the checkpoints and the record."""
    final = history.checkpoints[-1]
    return {
        "steps": final["step"],
        "weights_sha256": final["weights_sha256"],
        "best": history.best,
        "adaptations": final.get("adaptations", {}),
        "unprovable": run_spec.unprovable,
    }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints, self.chain = path / CHECKPOINTS, path / CHAIN

    def run_spec(self) -> RunSpec:
        """The run's record, with all its events so far."""
        document = read_json(self.path / RECORD)
        check_format(document, self.path / RECORD)
        if not self.is_finished:
            document = reduce(after_event, self.events(), document)
        try:
            return _RUN_SPEC.validate_python(document)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise UserError(f"{self.path / RECORD} is damaged at {where}. Restore it.") from None

    def events(self) -> list[dict[str, Any]]:
        path = self.path / EVENTS
        return list(read_json(path).get("events", ())) if path.exists() else []

    @property
    def is_finished(self) -> bool:
        return (self.path / SUMMARY).exists()

    def stored(self) -> list[Path]:
        """The folders in chain/ and checkpoints/."""
        return [*folders_in(self.chain), *folders_in(self.checkpoints)]

    def source(self, run_spec: RunSpec) -> dict[str, bytes]:
        return {
            path: (self.path / "source" / path).read_bytes() for path in run_spec.inputs["source"]
        }

    def write_run_spec(self, run_spec: RunSpec) -> None:
        write_json(self.path / RECORD, asdict(run_spec))

    def checkpoint(self, which: str) -> Checkpoint:
        """The `best` or the `final` one; of an unfinished run, the best or the latest so far."""
        if self.is_finished:
            checkpoint = Checkpoint.open(self.path / which)
            entries = self.run_spec().checkpoints
            if checkpoint.weights_sha256 not in _hash_of(which, entries):
                raise DamagedError(
                    f"The weights in {checkpoint.folder} are not those in {RECORD}. Restore it."
                )
            return checkpoint
        latest = latest_whole(self.checkpoints)
        if latest is None:
            raise UserError(
                f"{self.path} has no checkpoint yet. Let the run go on, or name another."
            )
        if which == "final":
            return latest
        return Checkpoint.open(folder_of(self.checkpoints, latest.history().best["step"]))

    def altered_input(self, run_spec: RunSpec, name: str) -> str | None:
        """A file in one of the INPUTS that is not as the record has it."""
        found = hash_folder(self.path / name)
        listed = run_spec.inputs.get(name, {}).items()
        return next((f"{name}/{path}" for path, hash_ in listed if found.get(path) != hash_), None)

    def log_file(self, step: int, name: str, data: bytes) -> Path:
        """Write a callback's file. a.txt becomes logged/a/step-N.txt, so that a series lies
        together.
        """
        path = (
            self.path / LOGGED / Path(name).with_suffix("") / f"step-{step:012d}{Path(name).suffix}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def complete(self, run_spec: RunSpec, history: History, summary: dict[str, Any]) -> None:
        """Write the results. record.json takes in the events, so a finished run needs no log."""
        for name, entry in (("best", history.best), ("final", history.checkpoints[-1])):
            with atomic_folder(self.path / name) as copy:
                checkpoint = Checkpoint.open(folder_of(self.checkpoints, entry["step"]))
                checkpoint.copy_whole_to(copy, history)
        for folder in self.stored():
            if not is_whole(folder, with_history=True):
                remove_folder(folder)
        (self.path / PLOTS).mkdir(exist_ok=True)
        for name, rows in tables_of(history).items():
            write_csv(self.path / name, rows)
        self.write_run_spec(replace(run_spec, checkpoints=history.checkpoints))
        write_json(self.path / SUMMARY, summary)

    def copy_to(self, folder: Path) -> None:
        inside = [
            f"{name}/{path}" for name in (*FOLDERS, LOGGED) for path in files_in(self.path / name)
        ]
        copy_files(self.path, folder, [*inside, *FILES])


class EventLog:
    """What becomes known of an unfinished run, kept in order beside its record."""

    def __init__(self, run: RunFolder) -> None:
        self.path, self.events = run.path / EVENTS, run.events()
        # With all the events so far.
        self.run_spec = run.run_spec()

    def add(self, **facts: Any) -> None:
        """Log these values of the record's fields, unless they change nothing."""
        event = to_jsonable_python(
            {key: value for key, value in facts.items() if value is not None}
        )
        if not event:
            return
        before = to_jsonable_python(self.run_spec)
        if (after := after_event(before, event)) != before:
            self.events.append(event)
            write_json(self.path, {"events": self.events})
            self.run_spec = _RUN_SPEC.validate_python(after)


def _hash_of(which: str, entries: list[Entry]) -> list[str]:
    chosen = [History(checkpoints=entries).best] if entries and which == "best" else entries[-1:]
    return [entry["weights_sha256"] for entry in chosen]


def homes_of(folder: Path) -> list[Path]:
    """`folder`, and the one whose best/, final/, checkpoints/ or chain/ it is in."""
    places = [folder]
    if folder.name in ("best", "final"):
        places.append(folder.parent)
    if folder.parent.name in (CHECKPOINTS, CHAIN):
        places.append(folder.parent.parent)
    return places


def run_around(folder: Path) -> RunFolder | None:
    return next((RunFolder(place) for place in homes_of(folder) if (place / RECORD).exists()), None)


def run_of(checkpoint: Checkpoint) -> RunFolder | None:
    """The run that it lies in, unless it was copied in from another."""
    run = run_around(checkpoint.folder)
    return run if run and run.run_spec().config == checkpoint.manifest["config"] else None


def data_of(checkpoint: Checkpoint) -> dict[str, DataSet]:
    """The data that a checkpoint's run read. Apart from its run, it knows only the hashes."""
    run, found = run_of(checkpoint), checkpoint.manifest.get("found_data", ())
    if run and (run_spec := run.run_spec()).data_hashes.items() >= checkpoint.data.items():
        return run_spec.all_data
    return {name: DataSet(hash_, found=name in found) for name, hash_ in checkpoint.data.items()}


def runs_in(folder: Path) -> list[RunFolder]:
    """The finished runs directly below a folder that is no run itself, such as a sweep's."""
    if run_around(folder := folder.expanduser()):
        return []
    runs = (RunFolder(path.parent) for path in sorted(folder.glob(f"*/{RECORD}")))
    return [run for run in runs if run.is_finished]
