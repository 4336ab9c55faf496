"""reproduce: retrain a run from its record alone, and compare all that its folder says."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tidyrl.checkpoints.checkpoint import habits_in
from tidyrl.checkpoints.run_folder import SPEC, Provenance, RunFolder
from tidyrl.config.references import references
from tidyrl.config.run import check_run
from tidyrl.core.errors import TidyError, UserError
from tidyrl.provenance import machine
from tidyrl.provenance.audit import AlteredError, Audit
from tidyrl.provenance.data import explain_changes
from tidyrl.provenance.stretches import Stretch, drawn, joined, limits_of_sample, stretches_of
from tidyrl.stages.recheck import Outcome, Rechecker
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

    def __str__(self) -> str:
        unchecked = ["\n  ".join(["Not checked:", *self.unchecked])] * bool(self.unchecked)
        return "\n".join([f"{self.verdict}: {self.reason}", *self.hints, *unchecked])


def reproduce(
    ref: str, step: int | None = None, trust: bool = False, sample: int | None = None, jobs: int = 1
) -> Reproduction:
    run = find_run(ref, "REF")
    record = run.record()
    result = check_run_folder(run, record, step, trust, sample, jobs)
    if result and (is_run_id(ref) or is_registered(ref)):
        shown = "the metrics and tags that MLflow shows"
        result = replace(result, unchecked=[*result.unchecked, shown])
    say(str(result))
    _log(run, record, result, {"ref": ref, "step": step, "sample": sample, "jobs": jobs})
    return result


def check_run_folder(
    run: RunFolder, record: Provenance, step: int | None, trust: bool, sample: int | None, jobs: int
) -> Reproduction:
    if "factory" in record.fingerprint:
        return Reproduction(
            "not comparable", f"the run cannot be retrained, because {record.unprovable}."
        )
    try:
        audit = Audit(run, record)
    except AlteredError as error:
        return Reproduction("different", str(error))
    if not (steps := [entry["step"] for entry in audit.completed]):
        raise UserError(f"{run.path} records no checkpoint, so there is nothing to compare.")
    config = check_run({key: record.settings[key] for key in ("device", "train")}, plugins=())
    if config.device == "cuda" and not torch.cuda.is_available():
        return Reproduction(
            "not comparable", f"it needs a GPU ({record.fingerprint.get('gpu')}), and none is here."
        )
    if changed := explain_changes(record.all_data):
        return Reproduction("not comparable", f"{changed[0]}.", hints=changed[1:])

    stretches = stretches_of(audit, next((s for s in steps if step and s >= step), steps[-1]))
    if len(stretches) == 1 and (sample or jobs > 1):
        say("The run has no states that it could be retrained from, so it is one stretch.")
    elif jobs > 1 and _is_alone(audit):
        jobs = 1
        say("No second copy of this env may be alive, so its stretches go one after another.")
    is_sample = sample is not None and sample < len(stretches)
    chosen = drawn(stretches, sample) if sample and is_sample else joined(stretches, jobs)
    checker = Rechecker(audit, trust)
    source = "recorded source" if checker.code else "record"
    say(f"Retraining {'; '.join(map(str, chosen))} from the {source}.")
    outcomes = checker.check(chosen, jobs)
    failed = next((each for each in outcomes if each.difference), None)
    if failed and failed.stretch.start and _outside_code_may_be_why(record, failed):
        say(
            f"In {failed.stretch}, {failed.difference}. The env or a plug-in may be the cause, so "
            "retraining from the start decides."
        )
        is_sample, outcomes = False, checker.check(joined(stretches, 1), 1)
        failed = outcomes[0] if outcomes[0].difference else None
    if failed:
        return _not_identical(checker, failed, config.device, config.train.torch_threads)
    return _identical(audit, outcomes, stretches if is_sample else ())


def _is_alone(audit: Audit) -> bool:
    habits = habits_in(read_json(audit.run.path / SPEC))
    return habits.only_one or audit.record.settings["env"]["num_envs"] == 1


def _outside_code_may_be_why(record: Provenance, outcome: Outcome) -> bool:
    """tidyrl answers for its own learner, but not for the env or for a plug-in that trains."""
    keys = {each.key.partition(".")[0] for each in references(record.settings)}
    return outcome.env_differed_first or not outcome.traced or bool(keys - {"task", "env"})


def _identical(
    audit: Audit, outcomes: list[Outcome], drawn_from: Sequence[Stretch]
) -> Reproduction:
    record, checked = audit.record, [each.stretch for each in outcomes]
    last_step = (drawn_from or checked)[-1].last_step
    unchecked = list(limits_of_sample(checked, drawn_from)) if drawn_from else []
    unchecked += audit.unchecked(last_step, {step for each in outcomes for step in each.twins})
    if not all(each.result.get("stopped_alike", True) for each in outcomes):
        unchecked.append("where the run was stopped: its callbacks chose otherwise this time")
    unchecked += [f"that the record is whole: {record.unprovable}"] if record.unprovable else []
    count = sum(entry["step"] <= last_step for entry in audit.completed)
    extent, shows = f"{count} of {count} checkpoints, up to step {last_step:,}", []
    if drawn_from:
        extent = f"a sample of {len(checked)} of {len(drawn_from)} stretches"
        shows = [
            f"Training {each} leads from the recorded start to the recorded end."
            for each in checked
        ]
    covered = [(each.first_step, each.last_step) for each in checked]
    return Reproduction("identical", f"{extent}, in {audit.run.path}", unchecked, shows, covered)


def _not_identical(checker: Rechecker, failed: Outcome, device: str, threads: int) -> Reproduction:
    audit, first = checker.audit, failed.first_to_differ()
    record = audit.record
    libraries = machine.installed(record.fingerprint.get("libraries", {}))
    here = machine.fingerprint(device, threads, record.portable) | {"libraries": libraries}
    # Which arithmetic runs follows from the record's own config and source, and so is the same.
    changes = differences(record.fingerprint, record.fingerprint | here)
    reason = "the fingerprint differs too" if changes else record.unprovable
    if record.portable and _outside_code_may_be_why(record, failed):
        for each in record.machines:
            changes |= differences(each, machine.description(device))
        whose = "the env" if failed.env_differed_first else "the env or a plug-in"
        reason = reason or (changes and f"{whose} may round differently on this machine") or None
    if failed.env_differed_first:
        reason, first = reason or "the env gave other output", [*first, _CAUSES_IN_ENV]
    elif not reason and _outside_code_may_be_why(record, failed) and not checker.repeats(failed):
        reason, first = "no two retrainings agree either", [*first, _CAUSES_IN_PLUGIN]
    if not reason:
        return Reproduction("different", f"{failed.difference}.", hints=first)
    hints = [*first, *_scores(audit, failed), *_differing(record, changes)]
    return Reproduction("not comparable", f"{failed.difference}, but {reason}.", hints=hints)


def _scores(audit: Audit, failed: Outcome) -> Iterator[str]:
    retrained, name = failed.result["checkpoints"], failed.result["score"]
    recorded = [each for each in audit.completed if each["step"] <= retrained[-1]["step"]]
    for label, entries in (("recorded", recorded), ("retrained", retrained)):
        for entry in [each for each in entries if "validation" in each][-1:]:
            score = readable(entry["validation"].get(name, math.nan), 6)
            yield f"  {label} validation {name}: {score} at step {entry['step']:,}"


def _differing(record: Provenance, changes: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    for key, (old, new) in changes.items():
        yield f"  {key}: recorded {old}, here {new}"
    if any(key.startswith("libraries.") for key in changes):
        yield "These requirements would match:"
        libraries = record.machines[-1].get("libraries", {}) if record.machines else {}
        for name, version in (libraries | record.fingerprint.get("libraries", {})).items():
            yield f"  {name}=={version}"


def _log(run: RunFolder, record: Provenance, result: Reproduction, asked: dict[str, Any]) -> None:
    """The verdict stands, whatever becomes of this."""
    if not store_exists() and project_root().is_relative_to(run.path):
        say("The verdict is not logged, since MLflow's store would be made in the run's folder.")
        return
    checker = machine.description("cpu")
    try:
        log_reproduction(record, result.verdict, str(result), result.covered, asked, checker)
    except TidyError as error:
        warn(f"The verdict is not logged. {str(error).splitlines()[0]}")
