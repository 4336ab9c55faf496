"""Retraining from a record, in a process of its own that `reproduce` starts.

A later release runs a record's own copy of this file, so its interface is part of the format:
`python -m tidyrl.stages.retrain FOLDER LAST_STEP` writes the checkpoints' entries to
FOLDER/retrained.json, and leaves the checkpoints that a run keeps in FOLDER/checkpoints. From
format 2 on, it begins at the checkpoint FOLDER/start if there is one, and compares its traces with
those in FOLDER/traces.
"""

import sys
from pathlib import Path
from typing import Any

from tidyrl.config.checking import check_run, phase_envs
from tidyrl.core.errors import TidyError
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.history import Entry
from tidyrl.runs.history_log import trace_name
from tidyrl.runs.run_folder import RunFolder
from tidyrl.support.files import write_json
from tidyrl.support.startup import collect_garbage_rarely
from tidyrl.training.assembly import assemble
from tidyrl.training.callbacks import ProgressBar
from tidyrl.training.loop import Training, train_again
from tidyrl.user_code import numba_cache  # noqa: F401  A record holds only what is imported up here.
from tidyrl.user_code.watch import watch_own_code

START, TRACES, RESULT = "start", "traces", "retrained.json"


def retrain(run: RunFolder, last_step: int) -> None:
    """Retrain up to `last_step`, and write the result.

    After a difference it goes on only to a validation, so that there are scores to compare.
    """
    run_spec = run.run_spec()
    config, recorded = check_run(run_spec.settings), {e["step"]: e for e in run_spec.checkpoints}
    start = Checkpoint.open(run.path / START) if (run.path / START).exists() else None
    progress, first, differs = ProgressBar(last_step), None, False
    with assemble(config, phase_envs(config), run, run_spec, progress, start) as training:
        if training.learner.diverged:
            first = _blame(True, training.learner.steps, "as it replayed its running episodes")
        for entry in train_again(training, run_spec.checkpoints, last_step):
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
    """Find what differed first.

    They happen in this order: the steps, the updates, the validation.
    """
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
    collect_garbage_rarely()
    try:
        retrain(RunFolder(Path(sys.argv[1])), int(sys.argv[2]))
    except TidyError as error:
        sys.exit(str(error))
