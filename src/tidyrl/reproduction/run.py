"""Retraining a run from its record alone, and comparing all that its folder says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tidyrl.config.checking import check_run
from tidyrl.config.references import references
from tidyrl.core.errors import TidyError, UserError
from tidyrl.provenance import machine
from tidyrl.provenance.data import explain_changes
from tidyrl.reproduction.audit import AlteredError, Audit
from tidyrl.reproduction.segments import (
    Outcome,
    Segment,
    SegmentChecker,
    drawn,
    joined,
    limits_of_sample,
    segments_of,
)
from tidyrl.runs.checkpoint import traits_in
from tidyrl.runs.run_folder import SPEC, RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.support.console import readable, say, warn
from tidyrl.support.files import read_json
from tidyrl.support.nested import differences
from tidyrl.support.project import project_root
from tidyrl.tracking.attachments import log_reproduction
from tidyrl.tracking.refs import find_run, is_registered, is_run_id
from tidyrl.tracking.store import store_exists

EXIT_CODES = {"identical": 0, "different": 1, "not comparable": 3}
_CAUSES_IN_ENV = (
    "Likely causes: a file that it reads has changed; it keeps state over reset, or goes by the "
    "clock or the network; a library or this machine rounds differently; or the record was altered."
)
_CAUSES_IN_PLUGIN = "Likely cause: a plug-in draws numbers without a seed, or goes by the clock."


@dataclass(frozen=True)
class Reproduction:
    verdict: str  # one of EXIT_CODES
    reason: str
    unchecked: Sequence[str] = ()  # what "identical" does not vouch for
    hints: Sequence[str] = ()  # what was first to differ, and why it is "not comparable"
    covered: Sequence[tuple[int, int]] = ()  # the first and last step of what was found the same

    def __bool__(self) -> bool:
        return self.verdict == "identical"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}", *self.hints]
        if self.unchecked:
            lines += ["Not checked:", *(f"  {item}" for item in self.unchecked)]
        return "\n".join(lines)


def reproduce(
    ref: str, step: int | None = None, trust: bool = False, sample: int | None = None, jobs: int = 1
) -> Reproduction:
    run = find_run(ref, "REF")
    run_spec = run.run_spec()
    result = check_run_folder(run, run_spec, step, trust, sample, jobs)
    if result and (is_run_id(ref) or is_registered(ref)):
        shown = "the metrics and tags that MLflow shows"
        result = replace(result, unchecked=[*result.unchecked, shown])
    say(str(result))
    _log(run, run_spec, result, {"ref": ref, "step": step, "sample": sample, "jobs": jobs})
    return result


def check_run_folder(
    run: RunFolder, run_spec: RunSpec, step: int | None, trust: bool, sample: int | None, jobs: int
) -> Reproduction:
    if "factory" in run_spec.fingerprint:
        return Reproduction(
            "not comparable", f"the run cannot be retrained, because {run_spec.unprovable}."
        )
    try:
        audit = Audit(run, run_spec)
    except AlteredError as error:
        return Reproduction("different", str(error))
    if not (steps := [entry["step"] for entry in audit.completed]):
        raise UserError(f"{run.path} records no checkpoint, so there is nothing to compare.")
    config = check_run({key: run_spec.settings[key] for key in ("device", "train")}, plugins=())
    if config.device == "cuda" and not torch.cuda.is_available():
        return Reproduction(
            "not comparable",
            f"it needs a GPU ({run_spec.fingerprint.get('gpu')}), and none is here.",
        )
    if changed := explain_changes(run_spec.all_data):
        return Reproduction("not comparable", f"{changed[0]}.", hints=changed[1:])

    segments = segments_of(audit, next((s for s in steps if step and s >= step), steps[-1]))
    if len(segments) == 1 and (sample or jobs > 1):
        say("The run has no states that it could be retrained from, so it is one segment.")
    elif jobs > 1 and _is_alone(audit):
        jobs = 1
        say("No second copy of this env may be alive, so its segments go one after another.")
    is_sample = sample is not None and sample < len(segments)
    chosen = drawn(segments, sample) if sample and is_sample else joined(segments, jobs)
    checker = SegmentChecker(audit, trust)
    source = "recorded source" if checker.code else "record"
    say(f"Retraining {'; '.join(map(str, chosen))} from the {source}.")
    outcomes = checker.check(chosen, jobs)
    failed = next((outcome for outcome in outcomes if outcome.difference), None)
    if failed and failed.segment.start and _outside_code_may_be_why(run_spec, failed):
        say(
            f"In {failed.segment}, {failed.difference}. The env or a plug-in may be the cause, so "
            "retraining from the start decides."
        )
        is_sample, outcomes = False, checker.check(joined(segments, 1), 1)
        failed = outcomes[0] if outcomes[0].difference else None
    if failed:
        return _not_identical(checker, failed, config.device, config.train.torch_threads)
    return _identical(audit, outcomes, segments if is_sample else ())


def _is_alone(audit: Audit) -> bool:
    traits = traits_in(read_json(audit.run.path / SPEC))
    return traits.only_one or audit.run_spec.settings["env"]["num_envs"] == 1


def _outside_code_may_be_why(run_spec: RunSpec, outcome: Outcome) -> bool:
    """Whether the env or a plug-in may have caused the difference.

    tidyrl answers for its own learner, but not for the env or for a plug-in that trains.
    """
    keys = {reference.key.partition(".")[0] for reference in references(run_spec.settings)}
    return outcome.env_differed_first or not outcome.traced or bool(keys - {"task", "env"})


def _identical(
    audit: Audit, outcomes: list[Outcome], drawn_from: Sequence[Segment]
) -> Reproduction:
    run_spec, checked = audit.run_spec, [outcome.segment for outcome in outcomes]
    last_step = (drawn_from or checked)[-1].last_step
    unchecked = list(limits_of_sample(checked, drawn_from)) if drawn_from else []
    unchecked += audit.unchecked(
        last_step, {step for outcome in outcomes for step in outcome.retrained_steps}
    )
    if not all(outcome.result.get("stopped_alike", True) for outcome in outcomes):
        unchecked.append("where the run was stopped: its callbacks chose otherwise this time")
    unchecked += [f"that the record is whole: {run_spec.unprovable}"] if run_spec.unprovable else []
    count = sum(entry["step"] <= last_step for entry in audit.completed)
    extent, shows = f"{count} of {count} checkpoints, up to step {last_step:,}", []
    if drawn_from:
        extent = f"a sample of {len(checked)} of {len(drawn_from)} segments"
        shows = [
            f"Training {segment} leads from the recorded start to the recorded end."
            for segment in checked
        ]
    covered = [(segment.first_step, segment.last_step) for segment in checked]
    return Reproduction("identical", f"{extent}, in {audit.run.path}", unchecked, shows, covered)


def _not_identical(
    checker: SegmentChecker, failed: Outcome, device: str, threads: int
) -> Reproduction:
    audit, first = checker.audit, failed.first_to_differ()
    run_spec = audit.run_spec
    libraries = machine.installed(run_spec.fingerprint.get("libraries", {}))
    here = machine.fingerprint(device, threads, run_spec.portable) | {"libraries": libraries}
    # Which arithmetic runs follows from the record's own config and source, and so is the same.
    changes = differences(run_spec.fingerprint, run_spec.fingerprint | here)
    reason = "the fingerprint differs too" if changes else run_spec.unprovable
    if run_spec.portable and _outside_code_may_be_why(run_spec, failed):
        for recorded in run_spec.machines:
            changes |= differences(recorded, machine.description(device))
        whose = "the env" if failed.env_differed_first else "the env or a plug-in"
        reason = reason or (changes and f"{whose} may round differently on this machine") or None
    if failed.env_differed_first:
        reason, first = reason or "the env gave other output", [*first, _CAUSES_IN_ENV]
    elif not reason and _outside_code_may_be_why(run_spec, failed) and not checker.repeats(failed):
        reason, first = "no two retrainings agree either", [*first, _CAUSES_IN_PLUGIN]
    if not reason:
        return Reproduction("different", f"{failed.difference}.", hints=first)
    hints = [*first, *_scores(audit, failed), *_differing(run_spec, changes)]
    return Reproduction("not comparable", f"{failed.difference}, but {reason}.", hints=hints)


def _scores(audit: Audit, failed: Outcome) -> Iterator[str]:
    retrained, name = failed.result["checkpoints"], failed.result["score"]
    recorded = [
        candidate for candidate in audit.completed if candidate["step"] <= retrained[-1]["step"]
    ]
    for label, entries in (("recorded", recorded), ("retrained", retrained)):
        for entry in [candidate for candidate in entries if "validation" in candidate][-1:]:
            score = readable(entry["validation"].get(name, math.nan), 6)
            yield f"  {label} validation {name}: {score} at step {entry['step']:,}"


def _differing(run_spec: RunSpec, changes: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    for key, (old, new) in changes.items():
        yield f"  {key}: recorded {old}, here {new}"
    if any(key.startswith("libraries.") for key in changes):
        yield "These requirements would match:"
        libraries = run_spec.machines[-1].get("libraries", {}) if run_spec.machines else {}
        for name, version in (libraries | run_spec.fingerprint.get("libraries", {})).items():
            yield f"  {name}=={version}"


def _log(run: RunFolder, run_spec: RunSpec, result: Reproduction, asked: dict[str, Any]) -> None:
    """Log the verdict in MLflow. The verdict stands if that fails."""
    if not store_exists() and project_root().is_relative_to(run.path):
        say("The verdict is not logged, since MLflow's store would be made in the run's folder.")
        return
    checker = machine.description("cpu")
    try:
        log_reproduction(run_spec, result.verdict, str(result), result.covered, asked, checker)
    except TidyError as error:
        warn(f"The verdict is not logged. {str(error).splitlines()[0]}")
