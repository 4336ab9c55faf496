"""The MLflow run of a checkpoint. One that was trained elsewhere is rebuilt from its folder."""

import tempfile
import time
from pathlib import Path

from mlflow.entities import Metric

from tidyrl.runs.checkpoint import Checkpoint
from tidyrl.runs.run_folder import SUMMARY, RunFolder, results_of, run_of
from tidyrl.support.console import say
from tidyrl.support.files import read_json
from tidyrl.tracking.run_results import log_datasets, log_results, log_run_folder
from tidyrl.tracking.run_tags import name_of, record_tags
from tidyrl.tracking.store import Store, safe_name


def mlflow_run_for(store: Store, checkpoint: Checkpoint) -> str:
    """The run to attach results to. Apart from its folder, a checkpoint gets an empty stand-in."""
    run_id, config = checkpoint.run_id, checkpoint.config
    found = store.find(run_id)
    if found and "tidyrl.token" in found.data.tags:  # It was trained here.
        return str(found.info.run_id)
    name = f"{name_of(config, {})}, trained elsewhere"
    home: str = found.info.run_id if found else store.create(name, {"tidyrl.stands_for": run_id})
    if not (found and "tidyrl.weights_sha256" in found.data.tags):
        store.describe(home, config, {})
        run = run_of(checkpoint)
        if run and run.is_finished and (not found or found.info.run_id != run_id):
            _rebuild(store, home, run)
        store.client.set_terminated(home)
    return home


def _rebuild(store: Store, home: str, run: RunFolder) -> None:
    """Rebuild an MLflow run from its folder. It is safe to repeat, if it was cut short."""
    run_spec, history = run.run_spec(), run.checkpoint("final").history()
    store.describe(home, {}, record_tags(run, run_spec) | {"tidyrl.kind": "train"})
    log_datasets(store, home, run_spec)
    began = store.client.get_run(home).info.start_time or int(time.time() * 1000)
    points = [
        Metric(safe_name(name), value, began, int(row["step"]))
        for row in history.curves
        for name, value in row.items()
        if name != "step"
    ]
    store.client.log_batch(home, points)
    with tempfile.TemporaryDirectory(prefix="tidyrl-run-") as folder:
        run.copy_to(Path(folder))
        log_run_folder(store, home, Path(folder), run_spec.config["train"].get("upload_buffer"))
    best_by = read_json(run.path / SUMMARY).get("best_by", "return")
    log_results(store, home, results_of(history, run_spec) | {"best_by": best_by})
    say(f"Rebuilt the run in {run.path} as MLflow run {home}.")
