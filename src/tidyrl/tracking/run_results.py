"""What MLflow is told of a training run, beside its params, tags and curves."""

import json
import time
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from tidyrl.runs.checkpoint import CHUNKS
from tidyrl.runs.run_spec import RunSpec
from tidyrl.tracking.store import Store, safe_name

MOST_DATASETS = 100


def log_datasets(store: Store, run_id: str, run_spec: RunSpec) -> None:
    inputs = [
        DatasetInput(
            Dataset(name[-500:], data_set.sha256[:12], "local", json.dumps({"uri": name})),
            [InputTag(f"dvc.{key}", value[:500]) for key, value in (data_set.dvc or {}).items()],
        )
        for name, data_set in islice(run_spec.data.items(), MOST_DATASETS)
    ]
    if inputs:
        store.client.log_inputs(run_id, inputs)


def log_results(store: Store, run_id: str, summary: Mapping[str, Any]) -> None:
    """Log a finished run's results.

    The run table shows a curve's last point, so the best one gets a name of its own.
    """
    best, now = summary["best"], int(time.time() * 1000)
    logged = store.client.get_run(run_id).data.metrics
    values = {safe_name(f"best/{name}"): value for name, value in best["validation"].items()}
    metrics = [Metric(k, v, now, best["step"]) for k, v in values.items() if k not in logged]
    store.client.log_batch(run_id, metrics)
    tags = {
        "tidyrl.best_by": summary["best_by"],
        "tidyrl.best": json.dumps(best),
        "tidyrl.unprovable": summary["unprovable"],
        "tidyrl.weights_sha256": summary["weights_sha256"],  # last, for it says that all is there
    }
    for key, value in tags.items():
        if value:
            store.client.set_tag(run_id, key, value)


def log_model_scores(store: Store, run_id: str) -> None:
    """Give the logged models of a run's best checkpoint that run's `best/` and `test/` metrics."""
    run = store.client.get_run(run_id)
    weights = json.loads(run.data.tags.get("tidyrl.best", "{}")).get("weights_sha256", "")
    if not weights.isalnum():
        return
    query = f"tags.`tidyrl.weights_sha256` = '{weights}'"
    # With the run's own time and step, so that its history gets no second point.
    scores = [
        metric
        for metric in run.data.to_proto().metrics
        if metric.key.startswith(("best/", "test/"))
    ]
    for model in store.client.search_logged_models([run.info.experiment_id], query):
        points = [
            Metric(point.key, point.value, point.timestamp, point.step, model_id=model.model_id)
            for point in scores
        ]
        store.client.log_batch(run_id, points)


def log_run_folder(store: Store, run_id: str, folder: Path, with_buffer: bool | None) -> None:
    """Log a run's folder as the artifact train/."""
    if with_buffer or not (chunks := folder / CHUNKS).exists():
        store.client.log_artifacts(run_id, str(folder), "train")
        return
    for path in sorted({*folder.iterdir(), *chunks.parent.iterdir()} - {chunks, chunks.parent}):
        place = Path("train", path.relative_to(folder))
        if path.is_dir():
            store.client.log_artifacts(run_id, str(path), place.as_posix())
        else:
            store.client.log_artifact(run_id, str(path), place.parent.as_posix())
