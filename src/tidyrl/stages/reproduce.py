"""reproduce: retrain a run from its record alone, and compare every checkpoint."""

import os
import shutil
import subprocess
import sys
import tempfile
from enum import IntEnum
from pathlib import Path
from typing import Any

from tidyrl.config.schema import check
from tidyrl.core.console import say
from tidyrl.core.errors import UserError
from tidyrl.core.files import hash_folder, read_json
from tidyrl.core.nested import differences
from tidyrl.models.determinism import torch_settings
from tidyrl.runs import provenance
from tidyrl.runs.checkpoints import Checkpoint, DamagedError, folder_of, latest_whole
from tidyrl.runs.history import Entry, History
from tidyrl.runs.refs import find_run
from tidyrl.runs.run_folder import INPUTS, SUMMARY, RunFolder, RunRecord
from tidyrl.runs.trust import require_trust


class Verdict(IntEnum):
    """Also the exit code."""

    IDENTICAL = 0
    DIFFERENT = 1
    NOT_COMPARABLE = 3


def reproduce(ref: str, step: int | None = None, trust: bool = False) -> Verdict:
    run = find_run(ref, "REF")
    record = run.record()
    finished = (run.path / SUMMARY).exists()
    if not finished and (latest := latest_whole(run.shelf)):
        record.checkpoints = latest.history().checkpoints
    if not record.checkpoints:
        raise UserError(f"{run.path} records no checkpoint, so there is nothing to compare.")
    if "factory" in record.fingerprint:
        say(f"not comparable: the run cannot be retrained, because {record.unprovable}.")
        return Verdict.NOT_COMPARABLE
    if altered := _altered(run, record, finished):
        say(f"different: {altered}")
        return Verdict.DIFFERENT

    config = check(record.config)
    with torch_settings(config.device, config.train.threads):
        libraries = provenance.installed(record.fingerprint.get("libraries", {}))
        here = provenance.fingerprint(config.device, config.train.threads, libraries)
    steps = [entry["step"] for entry in record.checkpoints]
    last_step = next((each for each in steps if step is not None and each >= step), steps[-1])
    recorded = [entry for entry in record.checkpoints if entry["step"] <= last_step]
    result = _retrain(run, record, last_step, trust)

    first = _first_difference(recorded, result["checkpoints"])
    if first is None and finished and last_step == steps[-1] and not result["finished"]:
        first = last_step  # The record has lost its last checkpoints.
    if first is None:
        say(f"identical: {len(recorded)} of {len(recorded)} checkpoints, up to step {last_step:,}.")
        return Verdict.IDENTICAL
    # Which arithmetic runs follows from the record's own config and source, and so is the same.
    changes = differences(record.fingerprint, record.fingerprint | here)
    if not changes and not record.unprovable:
        say(f"different: the first checkpoint that differs is at step {first}.")
        return Verdict.DIFFERENT
    _explain_not_comparable(record, recorded, result, changes, first)
    return Verdict.NOT_COMPARABLE


def _altered(run: RunFolder, record: RunRecord, finished: bool) -> str | None:
    """Whether the run's files are still the ones that its record describes."""
    for name in INPUTS:
        found = hash_folder(run.path / name)
        for path, expected in record.inputs.get(name, {}).items():
            if found.get(path) != expected:
                return f"{name}/{path} does not match its hash in the record."
    kept = [(folder_of(run.shelf, entry["step"]), entry) for entry in record.checkpoints]
    kept = [(folder, entry) for folder, entry in kept if folder.exists()]
    if finished:
        best, final = History(checkpoints=record.checkpoints).best, record.checkpoints[-1]
        kept += [(run.path / "best", best), (run.path / "final", final)]
        if read_json(run.path / SUMMARY).get("weights_sha256") != final["weights_sha256"]:
            return f"at step {final['step']}, {SUMMARY} and the record give different weights."
    for folder, entry in kept:
        try:
            if Checkpoint.open(folder).weights_sha256 != entry["weights_sha256"]:
                return f"at step {entry['step']}, the weights in {folder} are not the record's."
        except DamagedError as error:
            return f"at step {entry['step']}, {error}"
    return None


def _retrain(run: RunFolder, record: RunRecord, last_step: int, trust: bool) -> dict[str, Any]:
    files = {path: (run.path / "source" / path).read_bytes() for path in record.inputs["source"]}
    changed = require_trust(files, trust, "--trust")
    say(f"Retraining to step {last_step:,} from the {'recorded source' if changed else 'record'}.")
    with tempfile.TemporaryDirectory(prefix="tidyrl-reproduce-") as name:
        clean = RunFolder(Path(name))
        for folder in INPUTS:
            for path in record.inputs.get(folder, {}):
                (clean.path / folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(run.path / folder / path, clean.path / folder / path)
        clean.write_record(record)
        # Unchanged code is run where it is, which spares compiling it again.
        places = [str(clean.path / "source")] if changed else sys.path
        command = [sys.executable, "-P", "-m", "tidyrl.stages.retrain", name, str(last_step)]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(places)})
        if done.returncode:
            raise UserError("Retraining failed, as shown above, so nothing was compared.")
        return read_json(clean.path / "retrained.json")


def _first_difference(recorded: list[Entry], retrained: list[Entry]) -> int | None:
    ours, theirs = ({entry["step"]: entry for entry in each} for each in (recorded, retrained))
    return min((step for step in ours | theirs if ours.get(step) != theirs.get(step)), default=None)


def _explain_not_comparable(
    record: RunRecord,
    recorded: list[Entry],
    result: dict[str, Any],
    changes: dict[str, tuple[Any, Any]],
    first: int,
) -> None:
    reason = "the fingerprint differs too" if changes else record.unprovable
    say(f"not comparable: the bytes differ from step {first} on, but {reason}.")
    for label, entries in (("recorded", recorded), ("retrained", result["checkpoints"])):
        for entry in [each for each in entries if "validation" in each][-1:]:
            score = entry["validation"][result["score"]]
            say(f"  {label} validation {result['score']}: {score:.6g} at step {entry['step']:,}")
    for key, (old, new) in changes.items():
        say(f"  {key}: recorded {old}, here {new}")
    if changes:
        say("These requirements would match:")
        for name, version in record.fingerprint.get("libraries", {}).items():
            say(f"  {name}=={version}")
