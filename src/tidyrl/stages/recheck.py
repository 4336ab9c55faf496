"""Retraining stretches of a run, each in a process and a folder of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tidyrl.checkpoints.checkpoint import Checkpoint
from tidyrl.checkpoints.run_folder import INPUTS, RunFolder
from tidyrl.checkpoints.store import folders_in
from tidyrl.config.parent import with_buffer
from tidyrl.config.references import references
from tidyrl.core.errors import UserError
from tidyrl.provenance.audit import Audit, first_difference
from tidyrl.provenance.received import check_received
from tidyrl.provenance.recorded_library import prepare_recorded_library
from tidyrl.provenance.stretches import Stretch
from tidyrl.provenance.trust import source_to_run
from tidyrl.stages.retrain import RESULT, START, TRACES
from tidyrl.support.console import say
from tidyrl.support.cores import cores_at_hand
from tidyrl.support.files import copy_files, read_json, write_files
from tidyrl.support.imports import RECORDED_SOURCE


class Outcome(NamedTuple):
    stretch: Stretch
    # What `retrain` wrote, and the steps of the checkpoints whose files it kept.
    result: dict[str, Any]
    twins: set[int]
    difference: str | None
    # Whether the env's output was compared.
    traced: bool

    @property
    def env_differed_first(self) -> bool:
        return bool((self.result.get("first_to_differ") or {}).get("env"))

    def first_to_differ(self) -> list[str]:
        if not (first := self.result.get("first_to_differ")):
            return []
        who, how = "The env's output" if first["env"] else "The learner", first["how"]
        return [f"{who} was first to differ, at step {first['step']:,}{', ' * bool(how)}{how}."]


class Rechecker:
    def __init__(self, audit: Audit, trust: bool) -> None:
        self.audit, record = audit, audit.record
        # Unchanged code is run where it is, which spares compiling it again.
        self.code = source_to_run(audit.run.source(record), record.places, trust, "--trust")
        if not trust:
            checkpoint = next(iter(audit.checkpoints.values()))  # Its config is the record's.
            check_received(checkpoint, references(record.settings), option="--trust")

    def check(self, stretches: Sequence[Stretch], jobs: int) -> list[Outcome]:
        """Of those that run side by side, one shows its progress."""
        jobs = min(jobs, len(stretches))
        with tempfile.TemporaryDirectory(prefix="tidyrl-reproduce-") as name:
            write_files(code := Path(name, "code"), self.code)
            path = os.pathsep.join([str(code), *sys.path])
            variables = os.environ | {"PYTHONPATH": path, RECORDED_SOURCE: str(code)}
            variables |= prepare_recorded_library(code, self.code, self.audit.record.settings)
            if jobs > 1 and self.audit.record.portable:  # Its bytes are those of any thread count.
                share = str(max(cores_at_hand() // jobs, 1))
                variables |= {"NUMBA_NUM_THREADS": share, "OMP_NUM_THREADS": share}

            def check_one(index: int) -> Outcome:
                clean = RunFolder(Path(name, str(index)))
                return self._check(stretches[index], clean, variables, shown=index % jobs == 0)

            pool = ThreadPoolExecutor(jobs)
            try:
                return list(pool.map(check_one, range(len(stretches))))
            finally:
                pool.shutdown(cancel_futures=True)

    def repeats(self, outcome: Outcome) -> bool:
        """Whether retraining its stretch once more gives the same again."""
        say("Retraining once more, to see whether the run's code repeats itself.")
        (again,) = self.check([outcome.stretch], 1)
        return again.result.get("checkpoints") == outcome.result.get("checkpoints")

    def _check(
        self, stretch: Stretch, clean: RunFolder, variables: Mapping[str, str], shown: bool
    ) -> Outcome:
        audit, last = self.audit, stretch.last_step
        recorded = [entry for entry in audit.completed if entry["step"] <= last]
        for name in INPUTS:
            copy_files(audit.run.path / name, clean.path / name, audit.record.inputs.get(name, {}))
        clean.write_record(replace(audit.record, checkpoints=recorded))
        write_files(clean.path / TRACES, traces := audit.traces(stretch.first_step, last))
        if stretch.start:
            stretch.start.copy_whole_to(clean.path / START)
            stretch.start.copy_pieces_to(clean.path)
        elif audit.record.settings["train"]["resume"]:
            parent = with_buffer(Checkpoint.open(audit.run.path / "parent"), "REF")
            parent.copy_pieces_to(clean.path)
        command = [sys.executable, "-P", "-m", "tidyrl.stages.retrain", str(clean.path), str(last)]
        output = None if shown else subprocess.DEVNULL
        if subprocess.run(command, env=variables, stdout=output).returncode:
            if stretch.start:
                return Outcome(stretch, {}, set(), "retraining failed", traced=False)
            raise UserError("Retraining failed, as shown above, so nothing was compared.")

        result, settings = read_json(clean.path / RESULT), audit.record.settings["train"]
        twins = {each.step: each for each in map(Checkpoint.open, folders_in(clean.checkpoints))}
        first = first_difference(recorded, result["checkpoints"])
        is_end = audit.finished and last == audit.completed[-1]["step"]
        if first is None and is_end and not result["finished"]:
            first = last  # The record has lost its last checkpoints.
        if first is None and not (result.get("stopped_alike", True) or settings.get("callbacks")):
            first = last  # Only a user's callback can have reasons outside the record.
        if first is None:
            difference = audit.compare(twins, settings.get("best_by") or result["score"])
        else:
            difference = f"the first checkpoint that differs is at step {first}"
        return Outcome(stretch, result, set(twins), difference, bool(traces))
