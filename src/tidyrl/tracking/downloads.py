"""A run's files from MLflow: where they lie in a local store, or else in a copy."""

from pathlib import Path

from filelock import FileLock
from mlflow.entities import Run

from tidyrl.core.errors import UserError
from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.store import folders_in
from tidyrl.support.files import atomic_folder, hash_file
from tidyrl.support.project import make_hidden_folder, project_root
from tidyrl.support.state import WEIGHTS_FILE
from tidyrl.tracking.errors import tracking_errors
from tidyrl.tracking.registry import WEIGHTS_TAG, artifact_of, find_version
from tidyrl.tracking.store import Store


def run_folder(run_id: str, key: str) -> Path:
    store = Store()
    with tracking_errors():
        run = store.find(run_id)
        if run is None:
            raise UserError(f"{key}: MLflow has no run {run_id}. Check MLFLOW_TRACKING_URI.")
        if WEIGHTS_TAG not in run.data.tags:
            raise UserError(
                f"{key}: {run_id} is no finished training run. "
                "Name one, or the folder of an unfinished one below .tidyrl/."
            )
        return _artifact(store, run, "train")


def registered_checkpoint(ref: str, key: str) -> Path:
    """Fetch a registered model's checkpoint.

    A version outlives its run's deletion in the UI, until `mlflow gc` removes the files.
    """
    store = Store()
    with tracking_errors():
        version = find_version(store, ref, key)
        run, weights = store.client.get_run(version.run_id), version.weights_sha256
        if WEIGHTS_TAG in run.data.tags:
            folder = _artifact(store, run, "train")
            for candidate in (folder / "best", *folders_in(folder / "checkpoints")):
                if (candidate / WEIGHTS_FILE).is_file() and hash_file(
                    candidate / WEIGHTS_FILE
                ) == weights:
                    return candidate
        if store.client.list_artifacts(run.info.run_id, artifact_of(weights)):
            folder = _artifact(store, run, artifact_of(weights))
            if Checkpoint.open(folder).weights_sha256 == weights:
                return folder
    raise UserError(f"{key}: the run of {ref} does not have its checkpoint. Give a train folder.")


def _artifact(store: Store, run: Run, name: str) -> Path:
    if (local := Path(run.info.artifact_uri, name)).is_dir():
        return local
    run_id = run.info.run_id
    own = run_id if name == "train" else f"{run_id}-{Path(name).name}"
    folder = make_hidden_folder(project_root()) / "downloads" / own
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with atomic_folder(folder) as partial:
                store.client.download_artifacts(run_id, name, str(partial))
    return folder / name
