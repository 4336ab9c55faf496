"""The commands that dvc.yaml runs. Given a resolved file, a stage ignores params.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidyrl.checkpoints.run_folder import RunFolder, runs_in
from tidyrl.checkpoints.sweep_folder import SweepFolder
from tidyrl.config.compose import check_with, for_checkpoint, for_training, settings_to_play
from tidyrl.config.limits import check_trainable
from tidyrl.config.overrides import as_tree
from tidyrl.config.schema import Config
from tidyrl.config.yaml_files import out_of_date, read_yaml
from tidyrl.core.errors import UserError
from tidyrl.support.console import warn
from tidyrl.support.nested import differences, merge
from tidyrl.support.project import out_folder
from tidyrl.tracking.refs import find_checkpoint, is_run_id

if TYPE_CHECKING:
    from tidyrl.stages.evaluate import Evaluation


def build_env(arguments: Sequence[str]) -> None:
    composed = for_training(as_tree(arguments))
    check_trainable(composed.config)
    from tidyrl.stages.build_pipeline import build_run

    build_run(composed)


def _read_resolved(stage: str, path: Path) -> dict[str, Any]:
    """The settings in a stage's file. An edit made during training is no reason to stop."""
    from tidyrl.stages.resolved import resolved, stage_source

    written = read_yaml(path)
    overrides = written.pop("overrides", {})
    try:
        config = for_training(overrides).config
        stale = ", ".join(
            differences(written, resolved(stage, config, stage_source(stage, config)))
        )
    except UserError as error:
        stale = str(error)
    if stale:
        warn(out_of_date(path, stale))
    return {key: value for key, value in written.items() if key != "stamp"}


def checkpoint_config(stage: str, typed: dict[str, Any], resolved: Path | None) -> Config:
    if resolved is None:
        return for_checkpoint(typed, "eval" if stage == "evaluate" else stage).config
    found = find_checkpoint(str(typed.get("checkpoint")), "checkpoint")
    checkpoint = found.checkpoint.for_acting()
    settings = settings_to_play(checkpoint) | _read_resolved(stage, resolved)
    return check_with(checkpoint, merge(settings, typed), typed, plugins=["task"])


def evaluate(arguments: Sequence[str], resolved: Path | None) -> None:
    typed = as_tree(arguments)
    if (jobs := _jobs_of(ref := str(typed.get("checkpoint")))) is None:
        _evaluate(typed, resolved)
        return
    out = out_folder(typed.get("out"), "evaluate")
    for run_id, run in jobs.items():
        # The id in a folder's record may be anyone's text, so it never becomes a path.
        name = run.path.name if run and not is_run_id(ref) else run_id
        own = {"checkpoint": str(run.path) if run else run_id, "out": str(out / name)}
        evaluation = _evaluate(typed | own, resolved)
        if run and evaluation.is_test_score:
            SweepFolder(run.path.parent).keep_test(run.path.name, run_id, evaluation.metrics)


def _evaluate(typed: dict[str, Any], resolved: Path | None) -> "Evaluation":
    config = checkpoint_config("evaluate", typed, resolved)
    from tidyrl.stages.evaluate import evaluate

    return evaluate(config)


def _jobs_of(ref: str) -> dict[str, RunFolder | None] | None:
    """If `ref` is a sweep's id or folder: its finished runs by id, each with any folder there."""
    if not is_run_id(ref):
        return {run.record().run_id: run for run in runs_in(Path(ref))} or None
    from tidyrl.tracking.sweeps import jobs_of

    if (sweep := jobs_of(ref)) is None:
        return None
    run_ids, folder = sweep
    if not run_ids:
        raise UserError(f"checkpoint: no job of the sweep {ref} has finished.")
    there = {run.record().run_id: run for run in (runs_in(folder) if folder else ())}
    return {run_id: there.get(run_id) for run_id in run_ids}


def export(arguments: Sequence[str], resolved: Path | None) -> None:
    config = checkpoint_config("export", as_tree(arguments), resolved)
    from tidyrl.stages.export import export

    export(config)
