"""What a run keeps of its past, and what that costs."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_EVAL, curves, toy

from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.history import History
from tidyrl.runs.store import MOST_STATES, CheckpointStore, folders_in, latest_whole


def size_of(*folders):
    return sum(path.stat().st_size for each in folders for path in each.rglob("*.*"))


def saving(folder, count, keep_mb, weights=1000):
    """Yields the store and the history after each of `count` checkpoints."""
    store, history = CheckpointStore(folder, 1, keep_mb, {}, {}), History()
    for step in range(1, count + 1):
        history.curves.append({"step": step, "episode/return": 0.5})
        entry = {"step": step, "scheduled": True}
        store.save({"w": np.zeros(weights, np.float32)}, {}, history, entry, {"training": b"ab"})
        yield store, history


def test_a_checkpoint_costs_the_same_however_many_came_before(tmp_path):
    sizes, logged = [], []
    for store, _ in saving(tmp_path, 60, keep_mb=0, weights=1):
        sizes.append(size_of(store.folder))
        logged.append(store.log.path.stat().st_size)
    assert sizes[-1] - sizes[9] < 5
    assert len(set(np.diff(logged[9:]))) == 1
    history = latest_whole(store.folder).history()
    assert [row["step"] for row in history.curves] == list(range(1, 61))
    assert [entry["step"] for entry in history.checkpoints] == list(range(1, 61))


@pytest.mark.parametrize(("keep_mb", "count"), [(0, 5), (0.03, 45), (64, MOST_STATES + 7)])
def test_earlier_states_are_evenly_spaced_and_within_the_budget(tmp_path, keep_mb, count):
    for store, _ in saving(tmp_path, count, keep_mb):
        assert size_of(*folders_in(store.chain)) <= keep_mb * 1e6
    steps = [Checkpoint.open(each).step for each in folders_in(store.chain)]
    room = min(keep_mb * 1e6 // size_of(store.folder), MOST_STATES)
    assert room / 2 <= len(steps) <= room
    assert len({b - a for a, b in pairwise([0, *steps])}) <= 1


def test_a_damaged_log_costs_only_the_checkpoints_after_the_damage(project):
    whole = project.train(*toy("Guess"), out="whole")
    project.crash()
    (log,) = Path(".tidyrl").glob("*/chain/history.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    summary = project.train(*toy("Guess"))
    assert (summary["resumed_from"], "history.jsonl" in project.printed) == (128, True)
    assert (summary["best"], curves("run")) == (whole["best"], curves("whole"))
    Path("run/chain/history.jsonl").write_text("{}")
    assert "history.jsonl is missing or does not" in project.run("reproduce", "run", code=1)


@pytest.mark.whole
def test_a_checkpoint_acts_apart_from_its_run_and_final_keeps_its_curves(project):
    project.train(*toy("Guess"))
    for name in ("final", "checkpoints/step-000000000384"):
        shutil.copytree(f"run/{name}", alone := f"alone/{Path(name).name}")
        project.run("evaluate", f"checkpoint={alone}", *QUICK_EVAL, "out=eval")
        assert Path("eval/pictures/learning.png").exists() == (name == "final")
