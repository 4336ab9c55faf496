"""Checking a sweep or a study: its runs, their tests and its table, with one verdict."""

import os
import random
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from tidyrl.config.references import references
from tidyrl.config.schema import check
from tidyrl.core.errors import UserError
from tidyrl.evaluation.testing import replay_test
from tidyrl.loading.configs import check_with, settings_to_play
from tidyrl.provenance import machine
from tidyrl.provenance.allowlist import check_named
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.late_data import STAMP
from tidyrl.reproduction.run import Reproduction, check_run_folder
from tidyrl.runs.result import Result
from tidyrl.runs.run_folder import RunFolder
from tidyrl.runs.run_spec import RunSpec
from tidyrl.studies.claims import Claim, Claims
from tidyrl.studies.evidence import drawn_metrics, statistics_version
from tidyrl.studies.matrix import Cell
from tidyrl.studies.table_check import table_differences
from tidyrl.support.console import say, silenced
from tidyrl.support.nested import differences
from tidyrl.support.startup import (
    environment_variable,
    import_from_working_folder,
    library_settings,
)
from tidyrl.tracking.refs import find_run
from tidyrl.tracking.results import result_in, with_test
from tidyrl.training.job import Job
from tidyrl.training.session import train
from tidyrl.user_code.watch import watch_own_code

SHOWN = 10


def check_study(claims: Claims, trust: bool, sample: int | None, jobs: int) -> Reproduction:
    """Check a study's table and its runs.

    The quick checks come first, and spare the retraining if they fail.
    """
    if claims.report and not claims.faults:
        _check_table(claims)
    for verdict, reasons in (("different", claims.faults), ("not comparable", claims.absent)):
        if reasons:
            return _failed(verdict, reasons)
    if not claims.runs:
        raise UserError(f"{claims.path} has no finished run, so there is nothing to compare.")
    chosen = claims.runs
    if sample and sample < len(chosen):
        chosen = random.SystemRandom().sample(chosen, sample)
    drawn = drawn_metrics(claims.report[1].study()) if claims.report else ()
    chosen = [replace(claim, drawn=drawn) for claim in sorted(chosen, key=lambda claim: claim.name)]
    outcomes = Parallel(min(jobs, len(chosen)), return_as="generator")(
        delayed(_check_run)(claim, trust) for claim in chosen
    )
    results = []  # A sweep that was run again after an edit has runs of the same name.
    for number, (claim, result) in enumerate(zip(chosen, outcomes, strict=True), start=1):
        say(f"Run {number} of {len(chosen)}, {claim.name}: {result.verdict}")
        results.append((claim.name, result))
    for verdict in ("different", "not comparable"):
        if failed := [(name, result) for name, result in results if result.verdict == verdict]:
            reasons = [f"{name}: {result.reason.rstrip('.')}" for name, result in failed]
            return _failed(verdict, reasons, failed[0][1].hints)
    return _identical(claims, chosen, [result for _, result in results])


def _check_table(claims: Claims) -> None:
    assert claims.report
    folder, evidence = claims.report
    found, figures = table_differences(folder, evidence)
    if found and evidence.version != statistics_version():
        claims.absent.append(f"{found[0]}, but another version of tidyrl wrote the report")
    else:
        claims.faults += found
    claims.unchecked += [f"{path}, which is drawn differently here" for path in figures]


def _failed(verdict: str, reasons: Sequence[str], hints: Sequence[str] = ()) -> Reproduction:
    more = [f"Also, {reason}." for reason in reasons[1:SHOWN]]
    if len(reasons) > SHOWN:
        more.append(f"And {len(reasons) - SHOWN} more.")
    return Reproduction(verdict, f"{reasons[0]}.", hints=[*hints, *more])


def _identical(
    claims: Claims, chosen: Sequence[Claim], results: Sequence[Reproduction]
) -> Reproduction:
    tested = sum(any(run.test for run in claim.results) for claim in chosen)
    extent = f"{len(chosen)} of {len(claims.runs)} runs, {tested} tests"
    if claims.report:
        extent += f" and the tables in {claims.report[0]}"
    unchecked = [*claims.unchecked, *dict.fromkeys(line for r in results for line in r.unchecked)]
    if others := len(claims.runs) - len(chosen):
        unchecked.insert(0, f"the scores of the {others} runs outside the sample")
    return Reproduction("identical", extent, unchecked)


def _check_run(claim: Claim, trust: bool) -> Reproduction:
    """Retrain and retest one run, perhaps in another process."""
    import_from_working_folder()
    watch_own_code()
    with library_settings():
        if isinstance(claim.ref, Cell):
            with _trained_anew(claim.ref, trust) as folder:
                excuse = _excuse_for_cell(claim.ref, folder.run_spec())
                return _check_scores(claim, folder, True, excuse)
        folder = find_run(claim.ref, "REF")
        if not (result := check_run_folder(folder, folder.run_spec(), None, trust, None, 1)):
            return result
        scores = _check_scores(claim, folder, trust, None)
        return result if scores else scores


@contextmanager
def _trained_anew(cell: Cell, trust: bool) -> Iterator[RunFolder]:
    """Train a cell with the code at hand, in a folder and an MLflow store that are then thrown
    away.
    """
    settings = cell.settings()
    if not trust:
        check_named(list(references(settings)), "--trust")
    with (
        tempfile.TemporaryDirectory(prefix="tidyrl-reproduce-") as folder,
        environment_variable("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db"),
        environment_variable("MLFLOW_EXPERIMENT_ID", ""),
        environment_variable("DVC_ROOT", folder),
    ):
        out = os.path.join(folder, "run")
        settings["train"]["threads"] = cell.resolved("train")["stamp"].get("threads")
        settings["train"]["diagnose"] = False
        say(f"Training {cell.name} anew, since its folder is not here.")
        with silenced():
            train(check(settings | {"out": out, "trust": trust}), Job(cell.name, log_model=False))
        yield RunFolder(Path(out))


def _excuse_for_cell(cell: Cell, run_spec: RunSpec) -> str | None:
    """Why an honest run might differ from one that was trained without its record."""
    stamp = {key: value for key, value in cell.resolved("train")["stamp"].items() if key != STAMP}
    if changes := differences(stamp, identity_of(run_spec).stamp()):
        return f"it was trained with other {', '.join(changes)}. `dvc pull` brings its record"
    if not run_spec.portable:
        return "it may have been trained on other hardware. `dvc pull` brings its record"
    return run_spec.unprovable


def _check_scores(claim: Claim, folder: RunFolder, trust: bool, excuse: str | None) -> Reproduction:
    """Check the claimed scores against `folder`, which has been proved or trained anew."""
    true = result_in(folder)
    for run in claim.results:
        if fault := _first_difference(run, true, claim.drawn):
            return _unless(excuse, fault)
    run_spec, replays = folder.run_spec(), {}
    if machine.description("cpu") not in run_spec.machines:
        excuse = excuse or "this machine may round the policy's or the env's numbers differently"
    for run in claim.results:
        if (episodes := run.test_episodes) and episodes not in replays:
            replays[episodes] = _replay(claim, folder, trust, episodes)
        if episodes and (
            pairs := differences(run.test, with_test(true, replays[episodes].get).test)
        ):
            name, (claimed, found) = next(iter(pairs.items()))
            return _unless(excuse, f"its test {name} is given as {claimed}, and replays as {found}")
    return Reproduction("identical", claim.name)


def _first_difference(claimed: Result, true: Result, drawn: Collection[str]) -> str | None:
    if claimed.weights != true.weights:
        return "the report has other weights"
    for name, (given, found) in differences(claimed.validation, true.validation).items():
        return f"its validation {name} is given as {given}, and is {found}"
    for name in true.validation:
        # A report keeps only the curves that it draws.
        if (name in drawn or claimed.curve(name)) and claimed.curve(name) != true.curve(name):
            return f"the report has another curve of its {name}"
    if (claimed.score, claimed.scored_by_wrappers) != (true.score, true.scored_by_wrappers):
        return "the report ranks it by another score"
    return None


def _replay(claim: Claim, folder: RunFolder, trust: bool, episodes: int) -> dict[str, Any]:
    checkpoint = folder.checkpoint("best").for_acting()
    own = {"checkpoint": str(folder.path), "trust": trust}
    values = settings_to_play(checkpoint) | own
    values["eval"] = {**claim.test_settings, "episodes": episodes, "baselines": False}
    if not trust:
        check_named(list(references({"eval": values["eval"]})), "--trust")
    return replay_test(check_with(checkpoint, values, own, plugins=["task"]))


def _unless(excuse: str | None, fault: str) -> Reproduction:
    if excuse:
        return Reproduction("not comparable", f"{fault}, but {excuse}.")
    return Reproduction("different", f"{fault}.")
