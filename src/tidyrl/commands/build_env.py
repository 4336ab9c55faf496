"""build-env: DVC's first stage. Write each later stage's file, for one run or for a study."""

import os
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tidyrl.config.compose import Composed
from tidyrl.config.limits import check_trainable, warn_of_unused
from tidyrl.config.overrides import as_tree
from tidyrl.config.schema import Config
from tidyrl.config.yaml_files import write_yaml
from tidyrl.core.errors import UserError
from tidyrl.envs.task import open_task
from tidyrl.evaluation.playing import Baselines
from tidyrl.loading.configs import for_training
from tidyrl.loading.parent import parent_of
from tidyrl.loading.stage_files import SECTIONS, resolved, stage_source, training_settings
from tidyrl.provenance import late_data
from tidyrl.provenance.identity import identity_of
from tidyrl.provenance.trust import recorded_source
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import RunFolder
from tidyrl.studies.matrix import Cell, StudyFolder
from tidyrl.support.console import say, silenced, warn
from tidyrl.support.project import out_folder, project_root
from tidyrl.tracking.pulled import import_pulled_runs, pipeline_runs
from tidyrl.tracking.relocate import relocate_store
from tidyrl.training.snapshot import describe_run, policy_specs

# By stage: what its file holds.
Files = dict[str, dict[str, Any]]


def build_env(arguments: Sequence[str], study: bool) -> None:
    if not study:
        check_trainable((composed := for_training(as_tree(arguments))).config)
        build_run(composed)
    elif arguments:
        raise UserError("--study takes its settings from dvc.yaml and params.yaml alone.")
    else:
        build_study()


def build_run(composed: Composed) -> None:
    config = composed.config
    out = out_folder(config.out, "build-env")
    _check_parent(config, out / "train")
    with Output(out).claimed() as output:
        output.check_free("build-env", ["env"])
        files = _stage_files(composed, staging := output.staging("build-env"), list(SECTIONS))
        _write(staging / "config", files, pipeline_runs(out))
        output.publish()
    _update_store(out)
    say(f"Built {config.task} in {out / 'env'}")


def build_study() -> None:
    """Write the stage files of every cell in the study.

    Cells that differ only in their seed share the work, since the seed bears on no stamp.
    """
    study = StudyFolder(Path())
    all_cells = study.cells()
    by_method: dict[tuple[str, str], list[Cell]] = {}
    for cell in all_cells:
        by_method.setdefault((cell.overrides["task"], cell.overrides["experiment"]), []).append(
            cell
        )
    with Output(study.artifacts).claimed() as output:
        for (task, experiment), cells in by_method.items():
            try:
                _build_cells(cells, output.staging("build-env") / "config")
            except UserError as error:
                raise UserError(f"task={task} experiment={experiment}: {error}") from None
        output.publish()
    _update_store(study.artifacts)
    say(f"Built {len(all_cells)} runs' settings in {study.artifacts / 'config'}")


def _build_cells(cells: Sequence[Cell], out: Path) -> None:
    composed = for_training(cells[0].overrides)
    check_trainable(composed.config)
    with tempfile.TemporaryDirectory(prefix="tidyrl-env-") as folder:
        shared = _stage_files(composed, Path(folder), ["evaluate"])
    for cell in cells:
        with silenced():
            config = for_training(cell.overrides).config
        _check_parent(config, cell.run.path)
        files = shared | {"train": shared["train"] | training_settings(config)}
        files = {stage: {"overrides": cell.overrides, **values} for stage, values in files.items()}
        _write(out / cell.name, files, [cell.run] if cell.run.is_finished else [])


def _check_parent(config: Config, train_out: Path) -> None:
    for key in ("resume", "init_from"):
        ref = getattr(config.train, key)
        if ref and Path(os.path.expanduser(ref)).resolve().is_relative_to(train_out.resolve()):
            raise UserError(
                f"train.{key}={ref}: DVC deletes that before training. Give its run id."
            )


def _stage_files(composed: Composed, folder: Path, later_stages: Sequence[str]) -> Files:
    """Write `folder`/env, and return the contents of each stage's file."""
    config = composed.config
    files = {stage: resolved(stage, config, stage_source(stage, config)) for stage in later_stages}
    with recorded_source(parent := parent_of(config.train), config.trust):
        run_spec, _ = describe_run(config, folder, parent)
        if not isinstance(config.eval.baselines, bool):  # A wrong name fails before training.
            Baselines(config.eval).check(open_task(config.env))
        warn_of_unused(config, composed.overrides, policy_specs(config, folder))
    if run_spec.unprovable:
        warn(f"Its runs cannot be proved: {run_spec.unprovable}.")
    return files | {"train": training_settings(config) | {"stamp": identity_of(run_spec).stamp()}}


def _write(folder: Path, files: Files, last_runs: Sequence[RunFolder]) -> None:
    if late := late_data.late_stamp(last_runs):
        stamp = files["train"]["stamp"] | {late_data.STAMP: late}
        files = files | {"train": files["train"] | {"stamp": stamp}}
    folder.mkdir(parents=True)
    for stage, values in files.items():
        write_yaml(folder / f"{stage}.yaml", values)


def _update_store(artifacts: Path) -> None:
    with suppress(sqlite3.Error):  # The first stage to need the store says what is wrong with it.
        relocate_store(project_root() / "mlflow.db")
    import_pulled_runs(artifacts)
