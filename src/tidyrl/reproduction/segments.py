"""A run as a chain of segments, each from one stored state to the next, and retraining them."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tidyrl.config.references import references
from tidyrl.core.errors import UserError
from tidyrl.loading.parent import with_buffer
from tidyrl.provenance.allowlist import check_allowlist
from tidyrl.provenance.trust import source_to_run
from tidyrl.reproduction.audit import Audit, first_difference
from tidyrl.reproduction.recorded_library import prepare_recorded_library
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import INPUTS, RunFolder
from tidyrl.runs.store import folders_in
from tidyrl.stages.retrain import RESULT, START, TRACES
from tidyrl.support.console import say
from tidyrl.support.cores import cores_at_hand
from tidyrl.support.files import copy_files, read_json, write_files
from tidyrl.user_code.imports import RECORDED_SOURCE


class Segment(NamedTuple):
    start: Checkpoint | None  # None at the run's beginning
    first_step: int
    last_step: int

    @property
    def steps(self) -> int:
        return self.last_step - self.first_step

    def __str__(self) -> str:
        return f"steps {self.first_step:,} to {self.last_step:,}"


def segments_of(audit: Audit, last_step: int) -> list[Segment]:
    """Cut a run at its stored states.

    One that cannot be proved, or has no hashed states, is one segment.
    """
    hashed = {e["step"] for e in audit.entries if "state_sha256" in e and "validation_due" not in e}
    starts = () if audit.run_spec.unprovable else audit.checkpoints.values()
    stored = {checkpoint.step: checkpoint for checkpoint in starts if checkpoint.has_chunks}
    steps = sorted(step for step in hashed & stored.keys() if step < last_step)
    ends = zip([audit.history.first_step, *steps], [*steps, last_step], strict=True)
    return [Segment(stored[a] if a in steps else None, a, b) for a, b in ends]


def drawn(segments: Sequence[Segment], count: int) -> list[Segment]:
    """Draw segments by the checker's own entropy, which whoever made the run could not foresee."""
    chosen = secrets.SystemRandom().sample(segments, count)
    return sorted(chosen, key=lambda each: each.first_step)


def joined(segments: Sequence[Segment], count: int) -> list[Segment]:
    """Join the segments into at most `count` longer ones of about equal length."""
    first, steps = segments[0].first_step, max(sum(segment.steps for segment in segments), 1)

    def share(segment: Segment) -> int:
        return int((segment.first_step - first + segment.steps / 2) * count / steps)

    groups = (list(group) for _, group in groupby(segments, share))
    return [group[0]._replace(last_step=group[-1].last_step) for group in groups]


def limits_of_sample(sample: Sequence[Segment], segments: Sequence[Segment]) -> Iterator[str]:
    left, count = len(segments) - len(sample), len(segments)
    share = 1 - sum(segment.steps for segment in sample) / sum(
        segment.steps for segment in segments
    )
    yield (
        f"the other {left} of the {count} segments, with {share:.0%} of the steps. A run with one "
        f"forged segment passes such a sample {left} times in {count}"
    )
    yield "that training led to the start of each drawn segment, or to the run's results"


class Outcome(NamedTuple):
    segment: Segment
    # What `retrain` wrote, and the steps of the checkpoints whose files it kept.
    result: dict[str, Any]
    retrained_steps: set[int]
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
        where = f"at step {first['step']:,}, {how}" if how else f"at step {first['step']:,}"
        return [f"{who} was first to differ, {where}."]


class SegmentChecker:
    def __init__(self, audit: Audit, trust: bool) -> None:
        self.audit, run_spec = audit, audit.run_spec
        # Unchanged code is run where it is, which spares compiling it again.
        self.code = source_to_run(audit.run.source(run_spec), run_spec.places, trust, "--trust")
        if not trust:
            checkpoint = next(iter(audit.checkpoints.values()))  # Its config is the record's.
            check_allowlist(checkpoint, references(run_spec.settings), option="--trust")

    def check(self, segments: Sequence[Segment], jobs: int) -> list[Outcome]:
        """Retrain the segments. Of those that run side by side, one shows its progress."""
        jobs = min(jobs, len(segments))
        with tempfile.TemporaryDirectory(prefix="tidyrl-reproduce-") as name:
            write_files(code := Path(name, "code"), self.code)
            path = os.pathsep.join([str(code), *sys.path])
            variables = os.environ | {"PYTHONPATH": path, RECORDED_SOURCE: str(code)}
            variables |= prepare_recorded_library(code, self.code, self.audit.run_spec.settings)
            if (
                jobs > 1 and self.audit.run_spec.portable
            ):  # Its bytes are those of any thread count.
                share = str(max(cores_at_hand() // jobs, 1))
                variables |= {"NUMBA_NUM_THREADS": share, "OMP_NUM_THREADS": share}

            def check_one(index: int) -> Outcome:
                clean = RunFolder(Path(name, str(index)))
                return self._check(segments[index], clean, variables, shown=index % jobs == 0)

            pool = ThreadPoolExecutor(jobs)
            try:
                return list(pool.map(check_one, range(len(segments))))
            finally:
                pool.shutdown(cancel_futures=True)

    def repeats(self, outcome: Outcome) -> bool:
        """Whether retraining its segment once more gives the same again."""
        say("Retraining once more, to see whether the run's code repeats itself.")
        (again,) = self.check([outcome.segment], 1)
        return again.result.get("checkpoints") == outcome.result.get("checkpoints")

    def _check(
        self, segment: Segment, clean: RunFolder, variables: Mapping[str, str], shown: bool
    ) -> Outcome:
        audit, last = self.audit, segment.last_step
        recorded = [entry for entry in audit.completed if entry["step"] <= last]
        for name in INPUTS:
            copy_files(
                audit.run.path / name, clean.path / name, audit.run_spec.inputs.get(name, {})
            )
        clean.write_run_spec(replace(audit.run_spec, checkpoints=recorded))
        write_files(clean.path / TRACES, traces := audit.traces(segment.first_step, last))
        if segment.start:
            segment.start.copy_whole_to(clean.path / START)
            segment.start.copy_chunks_to(clean.path)
        elif audit.run_spec.settings["train"]["resume"]:
            parent = with_buffer(Checkpoint.open(audit.run.path / "parent"), "REF")
            parent.copy_chunks_to(clean.path)
        command = [sys.executable, "-P", "-m", "tidyrl.stages.retrain", str(clean.path), str(last)]
        output = None if shown else subprocess.DEVNULL
        if subprocess.run(command, env=variables, stdout=output).returncode:
            if segment.start:
                return Outcome(segment, {}, set(), "retraining failed", traced=False)
            raise UserError("Retraining failed, as shown above, so nothing was compared.")

        result, settings = read_json(clean.path / RESULT), audit.run_spec.settings["train"]
        retrained_steps = {
            checkpoint.step: checkpoint
            for checkpoint in map(Checkpoint.open, folders_in(clean.checkpoints))
        }
        first = first_difference(recorded, result["checkpoints"])
        is_end = audit.finished and last == audit.completed[-1]["step"]
        if first is None and is_end and not result["finished"]:
            first = last  # The record has lost its last checkpoints.
        if first is None and not (result.get("stopped_alike", True) or settings.get("callbacks")):
            first = last  # Only a user's callback can have reasons outside the record.
        if first is None:
            difference = audit.compare(retrained_steps, settings.get("best_by") or result["score"])
        else:
            difference = f"the first checkpoint that differs is at step {first}"
        return Outcome(segment, result, set(retrained_steps), difference, bool(traces))
