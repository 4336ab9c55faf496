"""Retraining from a record: for `reproduce`, in a process of its own, and to mend a checkpoint.

A later release runs a record's own copy of this file, so its interface is part of the format:
`python -m tidyrl.stages.retrain FOLDER LAST_STEP` writes the checkpoints' entries to
FOLDER/retrained.json, and leaves the checkpoints that a run keeps in FOLDER/checkpoints. From
format 2 on, it begins at the checkpoint FOLDER/start if there is one, and compares its traces with
those in FOLDER/traces.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.history import Entry
from tidyrl.checkpoints.history_log import trace_name
from tidyrl.checkpoints.run_folder import RunFolder
from tidyrl.config.run import check_run, phase_envs
from tidyrl.core.errors import TidyError
from tidyrl.support import numba_cache  # noqa: F401  A record holds only what is imported up here.
from tidyrl.support.command import watch_own_code
from tidyrl.support.files import write_json
from tidyrl.training.assembly import assemble
from tidyrl.training.loop import Training
from tidyrl.training.progress import ProgressBar

START, TRACES, RESULT = "start", "traces", "retrained.json"


class _Nowhere:
    def write(self, step: int, values: dict[str, float]) -> None:
        pass

    def write_file(self, step: int, name: str, data: bytes) -> None:
        pass


def train_again(training: Training, entries: Sequence[Entry], last_step: int) -> Iterator[Entry]:
    """Yields each new checkpoint. `entries` are the run's, to which a signal may have added."""
    steps = {each["step"] for each in entries}
    training.recorded_stops = {e["step"]: e["stopped_by"] for e in entries if "stopped_by" in e}
    for step in training.run(_Nowhere()):
        if step in steps:
            training.checkpoint_now()
        yield from (each for each in training.history.checkpoints[-1:] if each["step"] == step)
        if step >= last_step:
            break


def retrain(run: RunFolder, last_step: int) -> None:
    """After a difference it goes on only to a validation, so that there are scores to compare."""
    record = run.record()
    config, recorded = check_run(record.settings), {e["step"]: e for e in record.checkpoints}
    start = Checkpoint.open(run.path / START) if (run.path / START).exists() else None
    progress, first, differs = ProgressBar(last_step), None, False
    with assemble(config, phase_envs(config), run, record, progress, start) as training:
        if training.learner.diverged:
            first = _blame(True, training.learner.steps, "as it replayed its running episodes")
        for entry in train_again(training, record.checkpoints, last_step):
            theirs = recorded.get(entry["step"])
            first = first or _first_to_differ(training, run.path / TRACES, entry, theirs)
            differs = differs or (bool(recorded) and entry != theirs)
            if differs and "validation" in entry:
                break
        result = {
            "checkpoints": training.history.checkpoints,
            "finished": training.finished,
            "score": training.score,
            "stopped_alike": set(training.asked_to_stop) == set(training.recorded_stops or ()),
            "first_to_differ": first,
        }
    write_json(run.path / RESULT, result)


def _first_to_differ(
    training: Training, folder: Path, ours: Entry, theirs: Entry | None
) -> dict[str, Any] | None:
    """In the order in which they happened: the steps, the updates, and then the validation."""
    step, found = ours["step"], {}
    for activity, turns in training.last_turns.items():
        if (path := folder / trace_name(activity, step)).exists():
            found[activity] = turns.first_difference(path.read_bytes())
    if turn := found.get("training"):
        return _blame(*turn, "" if turn[0] else "in its actions")
    if theirs and ours["weights_sha256"] != theirs["weights_sha256"]:
        return _blame(False, step, "in its weights") if found else None
    if turn := found.get("validation"):
        return _blame(turn[0], step, f"after {turn[1]:,} steps of that validation")
    return _blame(False, step, "in its state or results") if found and ours != theirs else None


def _blame(env: bool, step: int, how: str) -> dict[str, Any]:
    return {"env": env, "step": step, "how": how}


if __name__ == "__main__":
    watch_own_code()
    try:
        retrain(RunFolder(Path(sys.argv[1])), int(sys.argv[2]))
    except TidyError as error:
        sys.exit(str(error))
