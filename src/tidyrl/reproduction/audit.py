"""Holding everything in a run's folder to its record, and to the same run trained again."""

import csv
import io
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from tidyrl.provenance.identity import library_hashes
from tidyrl.runs import migrations
from tidyrl.runs.checkpoint import (
    CHAIN,
    CHECKPOINTS,
    CHUNKS,
    HISTORY,
    LOG,
    MANIFEST,
    Checkpoint,
    DamagedError,
)
from tidyrl.runs.history import TIMINGS, Entry, History
from tidyrl.runs.history_log import traces_in
from tidyrl.runs.run_folder import FILES, INPUTS, RECORD, SUMMARY, RunFolder, results_of, tables_of
from tidyrl.runs.run_spec import RunSpec
from tidyrl.runs.store import folder_of
from tidyrl.support.files import LITTER, csv_text, digest, hash_folder, is_plain_file, read_json
from tidyrl.support.project import HIDDEN

_TIMINGS_AND_IDS = {"run_id", "steps_per_s", "seconds", "resumed_from"}


class AlteredError(Exception):
    """The folder contradicts itself, so no training can have left it as it is."""


class Audit:
    """What a run's folder claims, read once, because an unfinished run may go on meanwhile."""

    def __init__(self, run: RunFolder, run_spec: RunSpec) -> None:
        self.run, self.run_spec = run, run_spec
        results = ("best", "final", *FILES[1:])
        self.finished = bool(run_spec.checkpoints) or any((run.path / n).exists() for n in results)
        self._check_inputs()
        self.checkpoints = {name: self._open(name) for name in self._checkpoint_folders()}
        self.contents = {
            name: _contents(checkpoint) for name, checkpoint in self.checkpoints.items()
        }
        latest = max(self.checkpoints.values(), key=lambda each: each.step, default=None)
        latest = self.checkpoints.get("final", latest)
        self.history = latest.history() if latest else History()
        self.entries = run_spec.checkpoints if self.finished else self.history.checkpoints
        # Less one whose validation a signal has put off.
        self.completed = [entry for entry in self.entries if "validation_due" not in entry]
        logged = [checkpoint for checkpoint in self.checkpoints.values() if checkpoint.log_mark]
        self._traces = traces_in(max(logged, key=lambda c: c.step).log_lines()) if logged else {}
        if any(a["step"] >= b["step"] for a, b in pairwise(self.entries)):
            raise AlteredError("its checkpoints are not in the order of their steps.")
        self.summary: dict[str, Any] = {}
        entries = {name: self._check_weights(name) for name in self.checkpoints}
        for name, entry in entries.items():
            self._check_checkpoint(name, entry)
        if self.finished:
            self._check_chunks()
            self._check_results()

    def _check_inputs(self) -> None:
        run, run_spec = self.run, self.run_spec
        for key in read_json(run.path / RECORD).keys() - {field.name for field in fields(run_spec)}:
            raise AlteredError(f"{RECORD} has {key}, which tidyrl does not write.")
        for name in INPUTS:
            if altered := run.altered_input(run_spec, name):
                raise AlteredError(f"{altered} does not match its hash in the record.")
        if run_spec.code and run_spec.code != library_hashes(run.source(run_spec)):
            raise AlteredError(f"the code in {RECORD} is not that of its source.")
        for path in set(run_spec.bound_source) - run_spec.inputs.get("source", {}).keys():
            raise AlteredError(f"{RECORD} names {path}, which is not in its source.")
        if run_spec.parent or run_spec.inputs.get("parent"):
            parent, claimed = self._open("parent", with_history=False), run_spec.parent or {}
            relation = "resume" if run_spec.config["train"]["resume"] else "init_from"
            found = {
                "relation": relation,
                "step": parent.step,
                "weights_sha256": parent.weights_sha256,
            }
            if claimed != claimed | found:
                raise AlteredError(f"parent/ is not the parent that {RECORD} describes.")

    def _checkpoint_folders(self) -> list[str]:
        """The folders that pass for a checkpoint of this run."""
        names = []
        for place in (CHAIN, CHECKPOINTS):
            if (self.run.path / place).is_symlink():
                raise AlteredError(f"{place}/ is a link, which tidyrl does not follow.")
            found = sorted((self.run.path / place).glob(f"*/{MANIFEST}"))
            names += [f"{place}/{path.parent.name}" for path in found]
        names = [
            name for name in names if self.finished or not name.endswith((".partial", ".removed"))
        ]
        return [*names, "best", "final"] if self.finished else names

    def _open(self, name: str, with_history: bool = True) -> Checkpoint:
        try:
            checkpoint = Checkpoint.open(self.run.path / name)
            if with_history:
                checkpoint.log_lines()
            return checkpoint
        except DamagedError as error:
            raise AlteredError(self._at_step_of(name) + str(error)) from None

    def _at_step_of(self, name: str) -> str:
        entry = self._entry_for(name, self.run_spec.checkpoints)
        return f"at step {entry['step']}, " if entry else ""

    def _entry_for(self, name: str, entries: list[Entry]) -> Entry | None:
        by_name = {
            folder_of(Path(place), other["step"]).as_posix(): other
            for other in entries
            for place in (CHAIN, CHECKPOINTS)
        }
        if entries:
            by_name |= {"best": History(checkpoints=entries).best, "final": entries[-1]}
        return by_name.get(name)

    def _check_weights(self, name: str) -> Entry:
        checkpoint, entry = self.checkpoints[name], self._entry_for(name, self.entries)
        if entry is None:
            raise AlteredError(f"{name} is no checkpoint of this run.")
        at = f"at step {entry['step']}, "
        if (checkpoint.step, checkpoint.weights_sha256) != (entry["step"], entry["weights_sha256"]):
            raise AlteredError(f"{at}the weights in {name} are not the record's.")
        return entry

    def _check_checkpoint(self, name: str, entry: Entry) -> None:
        checkpoint, at = self.checkpoints[name], f"at step {entry['step']}, "
        recorded = {
            "config": self.run_spec.config,
            "env": read_json(self.run.path / "env/spec.json"),
        }
        for key, value in recorded.items():
            if digest(checkpoint.manifest.get(key)) != digest(value):
                raise AlteredError(f"{at}the {key} in {name} is not the record's.")
        if entry.get("state_sha256") not in (None, checkpoint.state_sha256):
            raise AlteredError(f"{at}the state in {name} is not the record's.")
        history = checkpoint.history()
        if history.first_step != self._first_step():
            raise AlteredError(f"{at}the history in {name} does not begin where the run did.")
        so_far = [other for other in self.entries if other["step"] <= entry["step"]]
        if (first := first_difference(history.checkpoints, so_far)) is not None:
            raise AlteredError(f"the first checkpoint that differs is at step {first}.")
        if "validation_due" not in entry and not self._has_curves(history, entry["step"]):
            raise AlteredError(f"{at}the curves in {name} are not those of the last checkpoint.")

    def _first_step(self) -> int:
        parent = self.run_spec.parent or {}
        return int(parent["step"]) if parent.get("relation") == "resume" else 0

    def _has_curves(self, history: History, step: int) -> bool:
        ours = [row for row in self.history.curves if row["step"] <= step]
        return _untimed(ours) == _untimed(history.curves)

    def _check_chunks(self) -> None:
        """Check each buffer chunk against its hash.

        A copy may go without them, since each state names them.
        """
        for name, hash_ in hash_folder(self.run.path / CHUNKS).items():
            if name != f"{hash_}.safetensors":
                raise AlteredError(f"{CHUNKS}/{name} does not match its hash.")

    def _check_results(self) -> None:
        for name in FILES:
            if not is_plain_file(self.run.path / name):
                raise AlteredError(f"{name} is missing.")
        self.summary = read_json(self.run.path / SUMMARY)
        expected = results_of(self.history, self.run_spec)
        for key in sorted(self.summary.keys() - _TIMINGS_AND_IDS - {"best_by"}):
            if key not in expected or digest(self.summary[key]) != digest(expected[key]):
                raise AlteredError(f"{key} in {SUMMARY} is not what the checkpoints give.")
        for name, rows in tables_of(self.history).items():
            if not (self.run.path / name).exists():  # plots/ may be left out.
                continue
            text = (self.run.path / name).read_text(encoding="utf-8-sig", errors="replace")
            allowed = (
                _untimed_cells(csv_text(written))
                for written in (rows, migrations.in_ten_digits(rows))
            )
            if _untimed_cells(text) not in allowed:
                raise AlteredError(f"{name} is not what the checkpoints give.")

    def traces(self, after: int, until: int) -> dict[str, bytes]:
        """The traces of the checkpoints between these steps."""
        return {k: v for k, v in self._traces.items() if after < int(k.rpartition("-")[2]) <= until}

    def compare(self, retrained_steps: Mapping[int, Checkpoint], best_by: str) -> str | None:
        """What differs from the retrained checkpoints, if anything does.

        One whose step was not retrained must still have the manifest and the source of any other.
        """
        retrained = {step: _contents(copy) for step, copy in retrained_steps.items()}
        for name, checkpoint in self.checkpoints.items():
            ours, step = self.contents[name], checkpoint.step
            theirs = retrained.get(step, retrained[max(retrained_steps)])
            for file in (file for file in ours | theirs if ours.get(file) != theirs.get(file)):
                if step in retrained_steps or file == MANIFEST or file.startswith("source/"):
                    return f"at step {step}, {name}/{file} is not what training gives"
        if not self._has_curves(
            retrained_steps[max(retrained_steps)].history(), max(retrained_steps)
        ):
            return "the curves are not what training gives"
        if self.summary.get("best_by", best_by) != best_by:
            return f"best_by in {SUMMARY} is not the config's"
        return None

    def unchecked(self, last_step: int, retrained_steps: Collection[int]) -> Iterator[str]:
        """All that retraining to `last_step` cannot vouch for."""
        yield "timings, ids, resumed_from, and the record's account of git and of the machines"
        yield "that env/ follows from the config: its spec and splits were taken as recorded"
        if self.run_spec.parent:
            yield f"parent/, which is step {self.run_spec.parent['step']:,} of another run"
        if self.entries[-1]["step"] > last_step:
            yield f"everything after step {last_step:,}, and so which checkpoint is the best"
        hashed = {entry["step"] for entry in self.entries if "state_sha256" in entry}
        for name, checkpoint in self.checkpoints.items():
            if checkpoint.step < last_step and checkpoint.step not in {*retrained_steps, *hashed}:
                yield f"the optimiser's state in {name}"
        known = {
            *FILES,
            *(f"{k}/{path}" for k in INPUTS for path in self.run_spec.inputs.get(k, ())),
        }
        known |= {
            f"{name}/{path}" for name, stored in self.checkpoints.items() for path in stored.files
        }
        parent = [self._open("parent", with_history=False)] if self.run_spec.parent else []
        states = (*self.checkpoints.values(), *parent)
        known |= {f"{CHUNKS}/{path.name}" for stored in states for path in stored.chunks}
        known |= tables_of(self.history).keys()
        known |= {LOG} if self._traces else set()
        if others := list(_others(self.run.path, known)):
            yield f"files that training does not vouch for: {', '.join(others)}"


def first_difference(ours: Sequence[Entry], theirs: Sequence[Entry]) -> int | None:
    left, right = ({entry["step"]: entry for entry in entries} for entries in (ours, theirs))
    return min((step for step in left | right if left.get(step) != right.get(step)), default=None)


def _contents(checkpoint: Checkpoint) -> dict[str, str]:
    """A hash of each of its files, less their timings and ids."""
    manifest, history = dict(checkpoint.manifest), asdict(checkpoint.history())
    files = manifest.pop("files")
    del manifest["run_id"], manifest["step"], history["seconds"]
    history["curves"] = _untimed(history["curves"])
    return files | {MANIFEST: digest(manifest), HISTORY: digest(history)}


def _untimed(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{k: v for k, v in row.items() if not str(k).startswith(TIMINGS)} for row in rows]


def _untimed_cells(text: str) -> list[list[str]]:
    rows = list(filter(None, csv.reader(io.StringIO(text))))
    timed = {
        at for header in rows[:1] for at, name in enumerate(header) if name.startswith(TIMINGS)
    }
    return [[cell for at, cell in enumerate(row) if at not in timed] for row in rows]


def _others(folder: Path, known: set[str], prefix: str = "") -> Iterator[str]:
    """The files that are not known, and the folders that hold no known file."""
    for name in sorted(set(os.listdir(folder)) - LITTER - {HIDDEN}):
        if any(path.startswith(f"{prefix}{name}/") for path in known):
            yield from _others(folder / name, known, f"{prefix}{name}/")
        elif prefix + name not in known:
            yield prefix + name
