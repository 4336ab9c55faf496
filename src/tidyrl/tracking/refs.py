"""What users mean by REF: a run's folder, a checkpoint's, an MLflow run id or a registered model.

MLflow is imported only for the last two.
"""

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tidyrl.core.errors import UserError
from tidyrl.runs.checkpoint import MANIFEST, Checkpoint
from tidyrl.runs.output import Output
from tidyrl.runs.run_folder import RECORD, RunFolder, homes_of, run_around


class Found(NamedTuple):
    checkpoint: Checkpoint
    run: RunFolder | None  # None if the checkpoint has been taken out of its run's folder


def is_run_id(ref: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", ref)) and not Path(ref).exists()


def is_registered(ref: str) -> bool:
    return ref.startswith("models:")


def find_checkpoint(ref: str, key: str, which: str = "best") -> Found:
    """Open the checkpoint that `ref` names.

    `which` is the checkpoint that a whole run stands for; `key` is for error messages.
    """
    folder = _folder(ref, key)
    run = run_around(folder)
    if run and run.path == folder:
        return Found(run.checkpoint(which), run)
    return Found(Checkpoint.open(folder), run)


def find_run(ref: str, key: str) -> RunFolder:
    run = run_around(_folder(ref, key))
    if run is None:
        raise UserError(f"{key}: {ref} is apart from its run's {RECORD}. Give the train folder.")
    return run


def _folder(ref: str, key: str) -> Path:
    if is_run_id(ref) or is_registered(ref):
        from tidyrl.tracking.downloads import registered_checkpoint, run_folder

        folder = (run_folder if is_run_id(ref) else registered_checkpoint)(ref, key)
    else:
        folder = Path(os.path.expanduser(ref)).resolve()
    _refuse_foreign_model(folder, key)
    for place in homes_of(folder):
        Output(place).finish_interrupted()
    if not any((folder / name).exists() for name in (RECORD, MANIFEST)):
        raise UserError(
            f"{key}: there is no run or checkpoint at {ref}. "
            "Give a train folder, a checkpoint folder, an MLflow run id or models:/NAME@ALIAS."
        )
    return folder


def _refuse_foreign_model(path: Path, key: str) -> None:
    """Refuse a model of Stable-Baselines3.

    Loading one would run its pickles. Stable-Baselines3 lets its users leave .zip out.
    """
    file = path if path.exists() else Path(f"{path}.zip")
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        if "_stable_baselines3_version" in archive.namelist():
            raise UserError(
                f"{key}: {file.name} is a model of Stable-Baselines3. Call its predict in a "
                "function of your own. Then evaluate policy=my_module:act, or train with "
                "train.clone=my_module:act. docs/stable-baselines3.md shows both."
            )
