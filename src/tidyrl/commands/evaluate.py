"""evaluate: test a checkpoint, a function, or every run of a sweep."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tidyrl.config.overrides import as_tree
from tidyrl.core.errors import UserError
from tidyrl.loading.stage_files import checkpoint_config
from tidyrl.runs.run_folder import RunFolder, runs_in
from tidyrl.runs.sweep_folder import SweepFolder
from tidyrl.support.project import out_folder
from tidyrl.tracking.refs import is_run_id

if TYPE_CHECKING:
    from tidyrl.evaluation.report import Evaluation


def evaluate(arguments: Sequence[str], resolved: Path | None) -> None:
    cli_overrides = as_tree(arguments)
    if (jobs := _jobs_of(ref := str(cli_overrides.get("checkpoint")))) is None:
        _evaluate(cli_overrides, resolved)
        return
    out = out_folder(cli_overrides.get("out"), "evaluate")
    for run_id, run in jobs.items():
        # The id in a folder's record may be anyone's text, so it never becomes a path.
        name = run.path.name if run and not is_run_id(ref) else run_id
        own = {"checkpoint": str(run.path) if run else run_id, "out": str(out / name)}
        evaluation = _evaluate(cli_overrides | own, resolved)
        if run and evaluation.is_test_score:
            SweepFolder(run.path.parent).keep_test(run.path.name, run_id, evaluation.metrics)


def _evaluate(cli_overrides: dict[str, Any], resolved: Path | None) -> "Evaluation":
    config = checkpoint_config("evaluate", cli_overrides, resolved)
    from tidyrl.evaluation.testing import evaluate

    return evaluate(config)


def _jobs_of(ref: str) -> dict[str, RunFolder | None] | None:
    """A sweep's finished runs by id, each with its folder if that is there.

    None if `ref` is no sweep.
    """
    if not is_run_id(ref):
        return {run.run_spec().run_id: run for run in runs_in(Path(ref))} or None
    from tidyrl.tracking.sweeps import jobs_of

    if (sweep := jobs_of(ref)) is None:
        return None
    run_ids, folder = sweep
    if not run_ids:
        raise UserError(f"checkpoint: no job of the sweep {ref} has finished.")
    there = {run.run_spec().run_id: run for run in (runs_in(folder) if folder else ())}
    return {run_id: there.get(run_id) for run_id in run_ids}
